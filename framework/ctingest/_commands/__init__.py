"""The core's subcommands."""

from ctingest._plugin.command import Command

_PLANNING = ("logs", "lists", "range", "ceiling", "storage", "thinning", "fetching", "scaling")

CORE = (
    Command("run", "Fetch what is missing, then exit", f"{__name__}.run", _PLANNING),
    Command("gaps", "Print what run would fetch", f"{__name__}.gaps", (*_PLANNING, "checking")),
    Command(
        "merge", "Move staged rows into the main table", f"{__name__}.merge", ("storage", "merging")
    ),
    Command(
        "follow",
        "Tail the logs until stopped",
        f"{__name__}.follow",
        ("logs", "lists", "range", "following", "upkeep", "storage", "thinning", "fetching"),
    ),
    Command(
        "status",
        "Show each log's size, rows, holes and lag",
        f"{__name__}.status",
        ("logs", "lists", "storage", "fetching"),
    ),
    Command(
        "optimize",
        "Compact small files",
        f"{__name__}.optimize",
        ("storage", "optimizing", "upkeep"),
    ),
    Command(
        "export",
        "Copy to a sink what it lacks of the table",
        f"{__name__}.export",
        ("storage", "thinning", "logs", "--from", "--to", "--retry-for"),
    ),
    Command("plugins", "List the plugins and their roles", f"{__name__}.plugins"),
)
