"""The `catalog` plugin: its settings, through which the Delta sink finds it, and its commands."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

import ctingest
from ctingest import Command, Context, Option, Report
from ctingest.values import count, seconds
from ctingest_catalog.db.url import CatalogUrl

_COMMANDS = {
    "status": ("Show how far each table's _delta_log is behind", ("--max-lag",)),
    "reconcile": ("Mirror all that is pending, now", ("reconciling", "--metrics")),
    "retry": ("Put dead letters and conflicts back in the queue", ()),
    "verify": ("Compare _delta_log with the catalog's checksums", ()),
    "import": ("Take over a plain Delta table", ()),
    "detach": ("Drain a table's mirror, and go back to plain files", ()),
}


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        Option(
            "catalog",
            "commit through SQL: sqlite:///FILE, duckdb:///FILE or postgresql://...",
            "URL",
            CatalogUrl.parse,
            is_secret=True,
        ),
        Option(
            "checkpoint-every",
            "with a catalog, versions between checkpoints (default: the table's own, or 100)",
            "N",
            count,
        ),
        Option(
            "mirror-attempts",
            "with a catalog, failures after which a version is a dead letter",
            "N",
            count,
            default=16,
        ),
        Option(
            "drain",
            "with a catalog, how long a command waits for the mirror at its end",
            "SECONDS",
            seconds,
            default=5.0,
        ),
        Option(
            "max-lag",
            "exit with 1 if a version has waited longer than this",
            "SECONDS",
            seconds,
            default=60.0,
            topic="lag",
        ),
        Option("watch", "go on until stopped", topic="reconciling"),
        Option("rebuild", "also restore the files that are lost", topic="reconciling"),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[Command]:
    return [
        Command(f"catalog {name}", text, _runner(name), ("storage", *topics))
        for name, (text, topics) in _COMMANDS.items()
    ]


def _runner(name: str) -> Callable[[Context], Report]:
    def run(context: Context) -> Report:
        report: Report = getattr(import_module("ctingest_catalog.commands.cli"), f"run_{name}")(
            context
        )
        return report

    return run
