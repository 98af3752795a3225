"""Wiring: from settings and plugins to a source and the sinks that a command works on."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from ctingest._command import Context
from ctingest._roles import Connection, Merger, Route, Source
from ctingest._sinks import OpenSink, open_sink

# `--table X` is short for `--sink delta:X`.
_TABLE_KIND = "delta:"


@dataclass(frozen=True)
class Job:
    context: Context
    source: Source
    connection: Connection
    sinks: list[OpenSink]
    """The one to write comes first. Any other only counts as coverage."""


def find_source(context: Context) -> Source:
    source: Source = context.plugins.require("source", settings=context.settings).value
    return source


def find_route(context: Context) -> Route:
    settings = context.settings
    main = settings["sink"] or _TABLE_KIND + settings["table"]
    route = Route(main, main_is_named=bool(settings.given & {"sink", "table"}))
    offer = context.plugins.offer("route", route=route, settings=settings)
    return offer.value if offer else route


def find_merger(context: Context, route: Route, source: Source) -> Merger:
    purpose = f" from {route.staging} into {route.main}"
    merger: Merger = context.plugins.require(
        "merger", purpose, route=route, schema=source.schema, settings=context.settings
    ).value
    return merger


@asynccontextmanager
async def open_job(context: Context) -> AsyncIterator[Job]:
    route, source = find_route(context), find_source(context)
    if route.staging:
        route = find_merger(context, route, source).pair()
    async with AsyncExitStack() as stack:
        sinks = []
        # Staging is read first. A merge adds rows to main before it takes them from staging, so in
        # this order a row on the move is seen at least once.
        if route.staging:
            staging = open_sink(route.staging, context, source.schema, staging_for=route.main)
            sinks.append(await stack.enter_async_context(staging))
        sinks.append(await stack.enter_async_context(open_sink(route.main, context, source.schema)))
        yield Job(context, source, await stack.enter_async_context(source.connect()), sinks)
