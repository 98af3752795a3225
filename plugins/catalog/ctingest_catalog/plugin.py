"""The `catalog` plugin: its options, its commands, and the catalog that it offers."""

import ctingest
from ctingest import Command, Option
from ctingest.values import count, seconds
from ctingest_catalog.db.url import CatalogUrl

_COMMANDS = {
    "status": ("Show how far each table's _delta_log is behind", ("--max-lag",)),
    "reconcile": (
        "Mirror all pending versions now",
        ("reconciling", "--metrics", "--mirror-attempts"),
    ),
    "retry": ("Requeue versions that failed to mirror", ("--mirror-attempts",)),
    "verify": ("Compare _delta_log with the catalog's checksums", ()),
    "import": ("Move a plain Delta table into the catalog", ("--mirror-attempts",)),
    "detach": (
        "Turn a table back into a plain Delta table",
        ("detaching", "--mirror-attempts"),
    ),
}


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        Option(
            "catalog",
            "the SQL catalog of the tables: sqlite:///FILE, duckdb:///FILE or postgresql://...",
            "URL",
            CatalogUrl.parse,
            is_secret=True,
        ),
        Option(
            "checkpoint-every",
            "with a catalog, versions between checkpoints (default: the table's own, or by size)",
            "N",
            count,
            help_topic="writing",
        ),
        Option(
            "mirror-attempts",
            "with a catalog, attempts to mirror a version before it is given up",
            "N",
            count,
            default=16,
            help_topic="writing",
        ),
        Option(
            "drain",
            "with a catalog, how long to wait for the mirror before exiting",
            "SECONDS",
            seconds,
            default=5.0,
            help_topic="writing",
        ),
        Option(
            "max-lag",
            "exit with 1 if a version has waited longer than this to be mirrored",
            "SECONDS",
            seconds,
            default=60.0,
            topic="lag",
        ),
        Option("watch", "keep running until stopped", topic="reconciling"),
        Option("rebuild", "also restore lost files of _delta_log", topic="reconciling"),
        Option(
            "force",
            "detach even if the catalog is lost or the mirror is incomplete",
            topic="detaching",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[Command]:
    return [
        Command(
            f"catalog {name}",
            text,
            f"ctingest_catalog.commands.cli:run_{name}",
            ("storage", "--staging-path", "--retry-for", *topics),
            ("--sink", "--ledger"),
        )
        for name, (text, topics) in _COMMANDS.items()
    ]


@ctingest.hookimpl
def ctingest_catalog(settings: ctingest.Settings) -> object | None:
    if not settings["catalog"]:
        return None
    from ctingest_catalog.transaction_log import SqlCatalog

    return SqlCatalog(settings)
