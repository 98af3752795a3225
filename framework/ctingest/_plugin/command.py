"""Subcommands: how one is declared, what it receives, and what it returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ctingest._base.errors import Error
from ctingest._config.settings import Settings
from ctingest._plugin.manager import Plugins


@dataclass(frozen=True)
class Context:
    """What a command receives."""

    settings: Settings
    """The value of every option."""
    plugins: Plugins
    """For asking other plugins, as in `plugins.require("source", settings=settings).value`."""
    has_projection: bool = False
    """Whether the command lets the user choose the rows and columns that a sink receives."""

    def with_core_settings(self) -> "Context":
        """As the framework sees it, since a plugin's option may have the name of one of ours."""
        return replace(self, settings=self.plugins.settings_for(None, self.settings))


@dataclass(frozen=True)
class Report:
    """What a command returns. The command line prints it, and a `Client` makes a result of it."""

    data: Mapping[str, object]
    """Printed under `--json`. A dataclass becomes an object, and an iterator a streamed array."""
    lines: Iterable[str] = ()
    """Printed without `--json`."""
    failure: Error | str | None = None
    """If set, it is printed as an error after the output, or raised by a `Client`."""
    as_json: bool = False
    """Whether to print `data` even without `--json`."""
    make_result: Callable[[], object] | None = None
    """Builds what a `Client` returns. By default, that has the keys of `data` as attributes."""
    binary: bytes | None = None
    """If set, it is written in place of `lines`, unchanged."""
    on_output: Callable[[], None] = lambda: None
    """Called once all the output has been written, or a `Client` has its result."""

    @classmethod
    def of(
        cls,
        result_type: Callable[..., object],
        data: Mapping[str, object],
        lines: Iterable[str] = (),
        failure: Error | None = None,
    ) -> "Report":
        """A report for which a `Client` returns `result_type(**data)`, with iterators as lists."""
        return cls(data, lines, failure, make_result=lambda: result_type(**materialize(data)))


@dataclass(frozen=True)
class Command:
    """A subcommand, which is also a method of `Client`."""

    name: str
    """A name of two words, such as "catalog status", puts the command in a group."""
    help: str
    """One line for `--help`."""
    run: Callable[[Context], Report] | str
    """The function, or the name of a module with a function `run`, imported only when needed."""
    topics: tuple[str, ...] = ()
    """The topics whose options it takes. An item such as "--since" stands for that one option."""
    hidden: tuple[str, ...] = ()
    """Topics and options, written as in `topics`, that it accepts and omits from its help."""
    cli_only: bool = False
    """Whether `Client` has no method for it."""


def materialize(data: Mapping[str, object]) -> dict[str, Any]:
    return {key: list(item) if isinstance(item, Iterator) else item for key, item in data.items()}
