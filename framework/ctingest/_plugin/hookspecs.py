"""The hooks. They are synchronous and only hand out objects.

An implementation takes just the arguments that it needs. For a role, it returns None to make no
offer; the core needs exactly one offer, and one from a plugin named by `--plugin` wins.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import pyarrow as pa

    from ctingest._config.settings import Option, Settings
    from ctingest._plugin.command import Command
    from ctingest._plugin.protocols import (
        Executor,
        Filter,
        Merger,
        Planner,
        Route,
        Sink,
        Source,
        TwoPhaseSink,
    )

hookspec = pluggy.HookspecMarker("ctingest")
hookimpl = pluggy.HookimplMarker("ctingest")


@hookspec
def ctingest_options() -> Sequence[Option] | None:
    """Add settings. Called before the command line is parsed, so import nothing heavy."""


@hookspec
def ctingest_commands() -> Sequence[Command] | None:
    """Add subcommands. Called before the command line is parsed, so import nothing heavy."""


@hookspec
def ctingest_route(route: Route, settings: Settings) -> Route | None:
    """Change where rows go. Called before any sink is opened; with no offer, `route` stands."""


@hookspec
def ctingest_source(settings: Settings) -> Source | None:
    """Offer a source. Called once by each command that needs entries or their schema."""


@hookspec
def ctingest_planner(settings: Settings) -> Planner | None:
    """Offer a gap planner. Called once the coverage and the ceilings are known."""


@hookspec
def ctingest_filter(settings: Settings) -> Filter | None:
    """Offer a choice of rows for a `--sink`. Called before it is opened; with no offer, all go."""


@hookspec
def ctingest_sink(
    url: str, schema: pa.Schema, staging_for: str | None, settings: Settings
) -> Sink | TwoPhaseSink | None:
    """Offer a sink for `url`. Called on the thread that the sink will live on, so it may connect.

    `staging_for` is the main sink's URL when this one is its staging. `gaps` calls this hook too,
    only to learn the coverage.
    """


@hookspec
def ctingest_merger(route: Route, schema: pa.Schema, settings: Settings) -> Merger | None:
    """Offer a merger for a route with staging. Called before any of its sinks is opened."""


@hookspec
def ctingest_executor(settings: Settings) -> Executor | None:
    """Offer workers. Called by `run` if it has anything to fetch; with no offer, it works alone."""
