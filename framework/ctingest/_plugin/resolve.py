"""Asking the plugins for the source, the route and the merger."""

from ctingest._config.settings import Settings
from ctingest._plugin.command import Context
from ctingest._plugin.protocols import Merger, Route, Source

# `--table X` is short for `--sink delta:X`.
_TABLE_KIND = "delta:"


def find_source(context: Context) -> Source:
    source: Source = context.plugins.require("source", settings=context.settings).value
    return source


def table_url(settings: Settings) -> str:
    return _TABLE_KIND + str(settings["table"]).removeprefix(_TABLE_KIND)


def find_route(context: Context, *, to_sink: bool = False) -> Route:
    settings, given = context.settings, context.settings.given
    # A sink stands in place of the table, unless a table is named from nearer at hand.
    is_sink = "sink" in given and (to_sink or given["sink"] <= given.get("table", given["sink"]))
    main = settings["sink"] if is_sink else table_url(settings)
    route = Route(main, main_is_named=bool(given.keys() & {"sink", "table"}))
    offer = context.plugins.offer("route", route=route, settings=settings)
    return offer.value if offer else route


def find_merger(context: Context, route: Route, source: Source) -> Merger:
    purpose = f" from {route.staging} into {route.main}"
    merger: Merger = context.plugins.require(
        "merger", purpose, route=route, schema=source.schema, settings=context.settings
    ).value
    return merger
