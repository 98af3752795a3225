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


def _command(
    name: str, text: str, *topics: str, hidden: tuple[str, ...] = (), added_in: str | None = None
) -> Command:
    return Command(name, text, f"{__name__}.{name}", topics, hidden, added_in=added_in)


CORE = (
    _command(
        "run",
        "Fetch the missing entries, then exit",
        *(*_PLANNING, "ctingest-writing", "ctingest-replicas", "scaling", "--give-up"),
    ),
    _command(
        "gaps", "List the entries that run would fetch", *_PLANNING, "checking", hidden=("scaling",)
    ),
    _command(
        "merge",
        "Move staged rows into the main table",
        *("storage", "ctingest-staging", "merging", "ctingest-writing", "--retry-for"),
        "ctingest-replicas",
        hidden=("--ledger",),
    ),
    _command(
        "follow",
        "Fetch new entries continuously",
        *("logs", "lists", "range", "following", "upkeep", "storage", "ctingest-staging"),
        *("thinning", "fetching", "ctingest-writing", "ctingest-keeping", "ctingest-replicas"),
        "ctingest-watching",
    ),
    _command(
        "status",
        "Show each log's size, stored rows, gaps and lag",
        *("logs", "lists", "storage", "ctingest-staging", "fetching", "ctingest-counting"),
    ),
    _command(
        "optimize",
        "Compact small files, and delete the rows that are older than --keep",
        *("storage", "ctingest-staging", "optimizing", "upkeep", "ctingest-writing", "--retry-for"),
        *("ctingest-keeping", "--dry-run"),
        hidden=("--ledger",),
    ),
    _command(
        "export",
        "Copy the table's rows to a sink, skipping those already there",
        *("storage", "thinning", "logs", "--from", "--to", "--retry-for", "ctingest-writing"),
        *("ctingest-exporting", "--poll", "--metrics"),
    ),
    _command(
        "replicas",
        "List the table's replicas, or remove one",
        *("storage", "ctingest-removing", "--retry-for"),
        hidden=("--ledger",),
        added_in="0.2",
    ),
    _command("plugins", "List the plugins and their roles"),
)
