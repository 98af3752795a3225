"""Asking the plugins for the source, the route and the merger."""

import logging
from typing import cast

import pyarrow as pa

from ctingest._base.console import logger
from ctingest._base.errors import FatalError
from ctingest._contracts.merger import Merger, Route
from ctingest._contracts.source import Source
from ctingest._plugin.command import Context
from ctingest._plugin.guard import Guard

KEY_COLUMNS = ("source_url", "cert_index")


def find_source(context: Context) -> tuple[Source, Guard]:
    offer = context.plugins.require("source", settings=context.settings)
    schema = offer.guard.expect(offer.value.schema, pa.Schema, "the source's schema")
    if missing := [name for name in KEY_COLUMNS if name not in schema.names]:
        cause = f"the schema of plugin {offer.plugin} lacks {' and '.join(missing)}"
        raise FatalError(cause, remedy="add source_url (string) and cert_index (int64)")
    return offer.value, offer.guard


def table_url(context: Context) -> str:
    offer = context.plugins.require("table", location=str(context.settings["table"]))
    return offer.guard.expect(offer.value, str, "ctingest_table")


def find_route(context: Context, *, to_sink: bool = False) -> Route:
    settings, given = context.settings, context.settings.given
    # If both are set, the one from the nearer source wins, and the sink wins a tie.
    nearest = settings.nearest("sink", "table")
    is_sink = "sink" in (given if to_sink else nearest)
    main = settings["sink"] if is_sink else table_url(context)
    if is_sink and "table" in given and not to_sink:
        level = logging.WARNING if "table" in nearest else logging.INFO
        logger.log(
            level,
            "--sink replaces --table, so %s is not used; for both, use --also in place of --sink",
            settings["table"],
        )
    route = Route(main, main_is_named=bool(given.keys() & {"sink", "table"}))
    offer = context.plugins.offer("route", route=route, settings=settings)
    if offer is None:
        return route
    offer.guard.expect(offer.value.main, str, "`main` from ctingest_route")
    offer.guard.expect(offer.value.staging or "", str, "`staging` from ctingest_route")
    return cast(Route, offer.value)


def find_merger(context: Context, route: Route, source: Source) -> tuple[Merger, Route, Guard]:
    """The merger, and the route that it has checked."""
    purpose = f" from {route.staging} into {route.main}"
    offer = context.plugins.require(
        "merger", purpose, route=route, schema=source.schema, settings=context.settings
    )
    merger: Merger = offer.guard.proxy(offer.value)
    return merger, offer.guard.expect(merger.pair(), Route, "pair()"), offer.guard
