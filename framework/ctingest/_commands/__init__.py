"""The core's subcommands."""

from ctingest._command import Command

_PLANNING = ("logs", "lists", "range", "storage", "fetching")

CORE = (
    Command("run", "Fetch what is missing, then exit", f"{__name__}.run", _PLANNING),
    Command("gaps", "Print what run would fetch", f"{__name__}.gaps", (*_PLANNING, "checking")),
    Command(
        "merge", "Move staged rows into the main table", f"{__name__}.merge", ("storage", "merging")
    ),
    Command("plugins", "List the plugins and their roles", f"{__name__}.plugins"),
)
