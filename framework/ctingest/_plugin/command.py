"""What a subcommand is given, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ctingest._config.settings import Settings
from ctingest._plugin.manager import Plugins


@dataclass(frozen=True)
class Context:
    settings: Settings
    plugins: Plugins
    thins: bool = False
    """Whether the command takes `--columns` and `--match`."""


@dataclass(frozen=True)
class Report:
    """A command's result. Standard output gets `data` under `--json`, and `lines` otherwise.

    A value of `data` may be an iterator, which is written as an array without being held whole.
    With a `failure`, that line goes to standard error and the exit code is 1.
    """

    data: Mapping[str, object]
    lines: Iterable[str] = ()
    failure: str | None = None
    as_json: bool = False


@dataclass(frozen=True)
class Command:
    """A subcommand. It takes the options whose topic is among `topics`, and the general ones.

    A topic such as `--since` stands for that one option. A name of two words, such as
    `catalog status`, puts the command in a group.

    `run` may be the name of a module with a function `run`, which is imported only when needed.
    """

    name: str
    help: str
    run: Callable[[Context], Report] | str
    topics: tuple[str, ...] = ()
