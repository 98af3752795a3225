"""The hooks. They are synchronous, and only return objects.

An implementation declares only the arguments that it needs. A hook for a role returns None to make
no offer. The framework needs exactly one offer, and prefers a plugin that `--plugin` names.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import pyarrow as pa

    from ctingest._config.settings import Option, Settings
    from ctingest._contracts.columns import DerivedColumn
    from ctingest._contracts.consumer import Channel, Consumer
    from ctingest._contracts.executor import Executor
    from ctingest._contracts.merger import Merger, Route
    from ctingest._contracts.planner import Planner
    from ctingest._contracts.sink import Filter, Sink, TwoPhaseSink
    from ctingest._contracts.source import Source
    from ctingest._plugin.command import Command
    from ctingest._plugin.manager import Plugins

hookspec = pluggy.HookspecMarker("ctingest")
hookimpl = pluggy.HookimplMarker("ctingest")
"""The decorator that marks a function as the implementation of the hook of the same name."""


@hookspec
def ctingest_source(settings: Settings) -> Source | None:
    """Offer a source. Called once by each command that needs entries or their schema."""


@hookspec
def ctingest_planner(settings: Settings) -> Planner | None:
    """Offer a gap planner. Called once the coverage and the ceilings are known."""


@hookspec
def ctingest_sink(
    url: str,
    schema: pa.Schema,
    staging_for: str | None,
    settings: Settings,
    plugins: Plugins,
    source_schema: pa.Schema,
) -> Sink | TwoPhaseSink | None:
    """Offer a sink for `url`. Called on the thread that will use the sink, so it may connect.

    If the sink is for staging, `staging_for` is the main sink's URL. Commands that only read, such
    as `gaps`, call this hook too. `schema` has the chosen columns, and `source_schema` all the
    standard ones. If `settings.is_flag("dry-run")`, as in `doctor`, it should create nothing.
    """


@hookspec
def ctingest_merger(
    route: Route, schema: pa.Schema, settings: Settings, plugins: Plugins
) -> Merger | None:
    """Offer a merger for a route that has staging. Called before its sinks are opened."""


@hookspec
def ctingest_options() -> Sequence[Option] | None:
    """Add options. Called before the command line is parsed, so import nothing slow."""


@hookspec
def ctingest_commands() -> Sequence[Command] | None:
    """Add subcommands. Called before the command line is parsed, so import nothing slow."""


@hookspec
def ctingest_columns() -> Sequence[DerivedColumn] | None:
    """Add derived columns. Called by a command that is given `--columns`, or that meets one."""


@hookspec
def ctingest_consumers(settings: Settings, command: str) -> Sequence[Consumer] | None:
    """Add consumers of the table. Called by `follow`, `run`, `merge` and `optimize`.

    `command` is the name of the caller. `follow` runs them until it is stopped. `run` and `merge`
    also wait for them at the end. `optimize` has them catch up before and after its work.
    `doctor` asks for those of `follow` and for its own, and runs only their checks.
    """


@hookspec
def ctingest_channel(url: str, settings: Settings) -> Channel | None:
    """Offer a channel for a URL of `--notify`, whose scheme is in lower case.

    Called once as a watcher starts. Raise `UsageError` for a bad URL, without quoting it.
    """


@hookspec
def ctingest_table(location: str) -> str | None:
    """Offer the sink URL that `--table LOCATION` stands for. Called before the route is chosen."""


@hookspec
def ctingest_route(route: Route, settings: Settings) -> Route | None:
    """Change where rows go. Called before any sink is opened. With no offer, `route` is used."""


@hookspec
def ctingest_filter(settings: Settings) -> Filter | None:
    """Offer a filter for the rows that a `--sink` receives. Called before the sink is opened."""


@hookspec
def ctingest_catalog(settings: Settings) -> object | None:
    """Offer a catalog, which keeps a table's transaction log outside the table.

    Called by a sink or a merger that can use one, and which defines the catalog's protocol.
    """


@hookspec
def ctingest_executor(settings: Settings) -> Executor | None:
    """Offer workers. Called by `verify`, and by `run` if it has anything to fetch.

    With no offer, they use none.
    """
