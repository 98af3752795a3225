"""The `retention` plugin."""

import ctingest
from ctingest import Option, Settings
from ctingest.values import duration, period


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        Option(
            "keep",
            "DELETE the rows that were logged longer ago than this, and never fetch them again; "
            "the table remembers it, and only this flag sets it (for unused files, see "
            "--retention)",
            "90d|forever",
            period,
            topic="keeping",
            is_flag_only=True,
        ),
        Option("vacuum", "also delete files that the table no longer uses", topic="optimizing"),
        Option(
            "retention",
            "how long unused files stay on disk, for readers of older versions; unlike --keep, it "
            "deletes no row (default: 24h, or the table's own retention if that is longer)",
            "TIME",
            duration,
            topic="upkeep",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    return [
        ctingest.Command(
            "optimize",
            "Compact small files, and delete the rows that are older than --keep",
            "ctingest_retention.optimize",
            (
                *("storage", "staging", "optimizing", "upkeep", "writing", "--retry-for"),
                *("keeping", "--dry-run"),
            ),
            hidden=("--ledger",),
        )
    ]


@ctingest.hookimpl
def ctingest_consumers(settings: Settings, command: str) -> list[ctingest.Consumer]:
    if command != "follow":
        return []
    from ctingest_retention.compaction import CompactionConsumer, retention_of
    from ctingest_retention.keep_consumer import KeepConsumer

    return [KeepConsumer(), CompactionConsumer(retention_of(settings))]
