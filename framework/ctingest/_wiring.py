"""Asking the plugins for the source, the route and the merger."""

from ctingest._command import Context
from ctingest._roles import Merger, Route, Source

# `--table X` is short for `--sink delta:X`.
_TABLE_KIND = "delta:"


def find_source(context: Context) -> Source:
    source: Source = context.plugins.require("source", settings=context.settings).value
    return source


def find_route(context: Context) -> Route:
    settings = context.settings
    main = settings["sink"] or _TABLE_KIND + settings["table"].removeprefix(_TABLE_KIND)
    route = Route(main, main_is_named=bool(settings.given & {"sink", "table"}))
    offer = context.plugins.offer("route", route=route, settings=settings)
    return offer.value if offer else route


def find_merger(context: Context, route: Route, source: Source) -> Merger:
    purpose = f" from {route.staging} into {route.main}"
    merger: Merger = context.plugins.require(
        "merger", purpose, route=route, schema=source.schema, settings=context.settings
    ).value
    return merger
