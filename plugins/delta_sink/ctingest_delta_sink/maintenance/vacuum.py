"""Vacuum: deleting the data files and the log files that no recent version needs."""

import logging
import math
import posixpath
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from ctingest_delta_sink.files.data_file import NAME, parse_name
from ctingest_delta_sink.table.open_table import WRITERS, OpenTable
from ctingest_delta_sink.txlog.checkpoints import TOMBSTONE_DEFAULT, TOMBSTONE_PROPERTY, seconds_in

logger = logging.getLogger("ctingest.delta")

# A file that no commit names may be one that a writer is about to commit.
_UNCOMMITTED_GRACE = 3600.0
_SECONDS_BETWEEN_LISTINGS = 86_400.0
_FILES_AT_ONCE = 10_000
_CHANGE_DATA = "_change_data"
_FOREIGN_NAME = re.compile(r"(part|cdc)-[0-9]+-[0-9a-f-]{36}[\w.-]*\.parquet(#\d+)?")
_LOG_PROPERTY, _LOG_DEFAULT = "delta.logRetentionDuration", "30 days"
_CLEANUP_PROPERTY = "delta.enableExpiredLogCleanup"


@dataclass(frozen=True)
class Retention:
    """How many seconds vacuum keeps each kind of file. Each may be infinite."""

    data: float
    """For ctingest's data files."""
    foreign_data: float
    """For the data files that other programs wrote."""
    log: float

    @classmethod
    def exactly(cls, seconds: float) -> "Retention":
        return cls(seconds, seconds, seconds)

    @classmethod
    def at_least(cls, seconds: float, table: OpenTable) -> "Retention":
        """Longer where the table asks for it. A program that made it relies on Delta's defaults."""
        stated = table.properties
        defaults = {TOMBSTONE_PROPERTY: TOMBSTONE_DEFAULT, _LOG_PROPERTY: _LOG_DEFAULT}
        assumed = stated if table.is_ours else {**defaults, **stated}
        data = max(seconds, seconds_in(stated.get(TOMBSTONE_PROPERTY)))
        foreign_data = max(seconds, seconds_in(assumed.get(TOMBSTONE_PROPERTY)))
        if stated.get(_CLEANUP_PROPERTY, "true").lower() != "true":
            return cls(data, foreign_data, math.inf)
        # The data files are kept for earlier versions, which cannot be read without their log.
        return cls(data, foreign_data, max(data, seconds_in(assumed.get(_LOG_PROPERTY))))


def vacuum(table: OpenTable, retention: Retention) -> int:
    """Delete the files that no version within the retention has, and count them."""
    if not _may_delete(table):
        return 0
    now = table.store.now()
    count = _delete_unused(table, now, retention, with_foreign=True)
    _expire(table, now, retention)
    return count


@dataclass
class FollowerVacuum:
    """Deletes what old commits removed. Only once a day does it list the table, for the rest."""

    _done_until: float = 0.0
    _listing_due: float = field(default_factory=lambda: time.monotonic() + _UNCOMMITTED_GRACE)

    def run(self, table: OpenTable, seconds: float) -> int:
        """It runs unattended, so it never shortens the table's own retention."""
        if not _may_delete(table):
            return 0
        now = table.store.now()
        table.refresh()
        retention = Retention.at_least(seconds, table)
        until = max(now - retention.data, 0)
        # With a margin, since a commit appears a little after the time that it bears.
        removals = table.txlog.removals(max(self._done_until - 60, 0), until)
        count = delete_removed(table, (path for path, _ in removals if parse_name(path)))
        self._done_until = until
        if time.monotonic() >= self._listing_due:
            self._listing_due = time.monotonic() + _SECONDS_BETWEEN_LISTINGS
            # Another program's table loses that program's files only if --keep deletes rows.
            with_foreign = table.is_ours or bool(table.policy.floors)
            count += _delete_unused(table, now, retention, with_foreign=with_foreign)
        _expire(table, now, retention)
        return count


def _may_delete(table: OpenTable) -> bool:
    if not (is_in_sync := table.txlog.wait_for_mirror()):
        logger.warning(
            "nothing is deleted from %s: its mirror is not in sync; see `ctingest catalog verify`",
            table,
        )
    return is_in_sync


def _expire(table: OpenTable, now: float, retention: Retention) -> None:
    table.txlog.expire(max(now - max(retention.log, _UNCOMMITTED_GRACE), 0))
    table.tracker.prune()


def delete_removed(table: OpenTable, paths: Iterator[str]) -> int:
    """Delete files of ours that a commit has removed, and count them."""
    count = 0
    while some := list(islice(paths, _FILES_AT_ONCE)):
        live = table.live_names(some)  # another program may have restored an earlier version
        unused = table.store.sizes(p for p in some if posixpath.basename(p) not in live)
        table.store.delete(unused)
        count += len(unused)
    return count


def _delete_unused(
    table: OpenTable, now: float, retention: Retention, *, with_foreign: bool
) -> int:
    with table.store.lock(WRITERS, wait=False) as has_no_writers:
        # Listed before the table is read, so that a file committed meanwhile counts as live.
        found = {
            name: (folder, stat.modified)
            for folder in (*table.partition_folders(), *table.partition_folders(_CHANGE_DATA))
            for name, stat in table.store.stats(folder).items()
            if NAME.fullmatch(name) or (with_foreign and _FOREIGN_NAME.fullmatch(name))
        }
        table.refresh()
    # Compared by file name, since a commit may write a path in several ways.
    for file in table.all_files():
        found.pop(posixpath.basename(file.path), None)
    since = max(now - max(retention.data, retention.foreign_data, _UNCOMMITTED_GRACE), 0)
    removed: dict[str, float] = {}
    for path, moment in table.txlog.removals(since, math.inf):
        if (name := posixpath.basename(path)) in found:
            removed[name] = max(moment, removed.get(name, 0))

    def is_due(name: str, written: float) -> bool:
        is_ours = NAME.fullmatch(name)
        seconds = retention.data if is_ours else retention.foreign_data
        if name in removed:
            return removed[name] <= now - seconds
        # Other programs do not take the writers' lock.
        grace = 0 if is_ours and has_no_writers else _UNCOMMITTED_GRACE
        return written <= now - max(seconds, grace)

    unused = [
        posixpath.join(folder, name)
        for name, (folder, written) in found.items()
        if is_due(name, written)
    ]
    table.store.delete(unused)
    return len(unused)
