"""The core's subcommands. Each is a module, imported only when it runs."""

from collections.abc import Callable
from importlib import import_module

from ctingest._command import Command, Context, Report

_PLANNING = ("logs", "range", "storage", "fetching")


def _lazy(name: str) -> Callable[[Context], Report]:
    return lambda context: import_module(f"{__name__}.{name}").run(context)


CORE = (
    Command("run", "Fetch what is missing, then exit", _lazy("run"), _PLANNING),
    Command("gaps", "Print what run would fetch", _lazy("gaps"), (*_PLANNING, "checking")),
    Command(
        "merge", "Move staged rows into the main table", _lazy("merge"), ("storage", "merging")
    ),
    Command("plugins", "List the plugins and their roles", _lazy("plugins")),
)
