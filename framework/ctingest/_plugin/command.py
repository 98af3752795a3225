"""Subcommands: how one is declared, what it receives, and what it returns.

A command is a function that returns a `Report` of its result:

    async def status(context: Context, *, daily: bool) -> Report[StatusResult]: ...

The command line and `Client` pass each keyword-only parameter the value of the option with that
name. Other code calls the function directly.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ctingest._base.errors import Error
from ctingest._config.settings import FLAG_RANK, Settings
from ctingest._plugin.manager import Plugins

T = TypeVar("T")
if TYPE_CHECKING:
    import typing_extensions

    Data = typing_extensions.TypeVar("Data", default=Any)
else:
    Data = TypeVar("Data")


@dataclass(frozen=True)
class Context:
    """What a command receives."""

    settings: Settings
    """The value of every option."""
    plugins: Plugins
    """For asking other plugins, as in `plugins.require("source", settings=settings).value`."""
    has_projection: bool = False
    """Whether the command lets the user choose the rows and columns that a sink receives."""
    is_follower: bool = False
    """Whether the command is `follow`, which resumes even when it writes to standard output."""
    is_command_line: bool = False
    """Whether the report will be printed. A `Client` never reads its `lines`."""

    def with_core_settings(self) -> "Context":
        """As the framework sees it, since a plugin's option may have the name of one of ours."""
        return replace(self, settings=self.plugins.settings_for(None, self.settings))

    def with_settings(self, values: Mapping[str, object]) -> "Context":
        """A copy in which these options have these values, which are not parsed or checked."""
        given = {name: FLAG_RANK for name, value in values.items() if value is not None}
        return replace(self, settings=self.settings.overlaid(Settings(values, given)))


@dataclass(frozen=True)
class Report(Generic[Data]):
    """A command's result, with its text for people and any failure."""

    data: Data
    """The result: a dataclass or a dict. `--json` prints its fields, and a `Client` returns it."""
    lines: Iterable[str] = ()
    """Printed without `--json`."""
    failure: Error | str | None = None
    """If set, it is printed as an error after the output, or raised by a `Client`."""
    as_json: bool = False
    """Whether to print `data` even without `--json`."""
    make_result: Callable[[], object] | None = None
    """Builds what a `Client` returns in place of `data`, such as the rows as an Arrow table."""
    binary: bytes | None = None
    """If set, it is written in place of `lines`, unchanged."""
    on_output: Callable[[], None] = lambda: None
    """Called once all the output has been written, or a `Client` has its result."""
    omit: Collection[str] = ()
    """The fields of `data` that do not apply to this call, and that the JSON leaves out."""
    close: Callable[[], None] = lambda: None
    """Frees what the iterators read from. It is called last, even if the output has failed."""

    def fields(self) -> dict[str, Any]:
        """The members of the JSON object. An iterator among them can be read only once."""
        data: Any = self.data
        if not isinstance(data, Mapping):
            data = {each.name: getattr(data, each.name) for each in fields(data)}
        return {name: value for name, value in data.items() if name not in self.omit}

    def result(self) -> Any:
        """What a `Client` returns: `data`, with iterators as lists. A dict becomes an object."""
        if self.make_result:
            return self.make_result()
        values = self.fields()
        lists = {name: list(value) for name, value in values.items() if isinstance(value, Iterator)}
        if isinstance(self.data, Mapping):
            return SimpleNamespace(**{str(name): item for name, item in (values | lists).items()})
        return replace(cast(Any, self.data), **lists) if lists else self.data


def streamed(items: Iterable[T]) -> list[T]:
    """Stands for a long list in a result, so that the command line prints it in bounded memory.

    It is an iterator until `Report.result` makes a list of it.
    """
    return cast(list[T], iter(items))


@dataclass(frozen=True)
class Command:
    """A subcommand, which is also a method of `Client`."""

    name: str
    """A name of two words, such as "catalog status", puts the command in a group."""
    help: str
    """One line for `--help`."""
    run: Callable[..., Report | Awaitable[Report]] | str
    """The function, or "module:function" to import it only when needed. "module" means its `run`.

    It receives a `Context`. Each keyword-only parameter that has no default receives the option of
    its name, such as `dry_run`. An `async def` function runs under trio.
    """
    topics: tuple[str, ...] = ()
    """The topics whose options it takes. An item such as "--since" stands for that one option."""
    hidden: tuple[str, ...] = ()
    """Topics and options, written as in `topics`, that it accepts and omits from its help."""
    cli_only: bool = False
    """Whether `Client` has no method for it."""
    like: str | None = field(default=None, kw_only=True)
    """Another command, whose options it also takes, and whose config section follows its own."""
    owner: str | None = field(default=None, kw_only=True)
    """The outside plugin that adds it. ctingest sets this."""
    yielding: tuple[str, ...] = field(default=(), kw_only=True)
    """Those of its topics whose options give way to an outside plugin's of the same name."""
