"""The framework's own commands. Each module has a function `run`, and is imported when needed."""

from ctingest._plugin.command import Command

_PLANNING = (
    "logs",
    "lists",
    "range",
    "ceiling",
    "storage",
    "ctingest-staging",
    "thinning",
    "fetching",
)


def _command(name: str, text: str, *topics: str, hidden: tuple[str, ...] = ()) -> Command:
    return Command(name, text, f"{__name__}.{name}", topics, hidden)


CORE = (
    _command(
        "run", "Fetch the missing entries, then exit", *_PLANNING, "ctingest-writing", "scaling"
    ),
    _command(
        "gaps", "List the entries that run would fetch", *_PLANNING, "checking", hidden=("scaling",)
    ),
    _command(
        "merge",
        "Move staged rows into the main table",
        *("storage", "ctingest-staging", "merging", "ctingest-writing", "--retry-for"),
        hidden=("--ledger",),
    ),
    _command(
        "follow",
        "Fetch new entries continuously",
        *("logs", "lists", "range", "following", "upkeep", "storage", "ctingest-staging"),
        *("thinning", "fetching", "ctingest-writing"),
    ),
    _command(
        "status",
        "Show each log's size, stored rows, gaps and lag",
        *("logs", "lists", "storage", "ctingest-staging", "fetching"),
    ),
    _command(
        "optimize",
        "Compact small files",
        *("storage", "ctingest-staging", "optimizing", "upkeep", "ctingest-writing", "--retry-for"),
        hidden=("--ledger",),
    ),
    _command(
        "export",
        "Copy the table's rows to a sink, skipping those already there",
        *("storage", "thinning", "logs", "--from", "--to", "--retry-for", "ctingest-writing"),
    ),
    _command("plugins", "List the plugins and their roles"),
)
