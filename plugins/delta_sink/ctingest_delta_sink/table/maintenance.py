"""Compaction and vacuum: join small files, rewrite other programs' files, delete unused ones."""

import logging
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ctingest import Progress, canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink.table import commits, data_files
from ctingest_delta_sink.table.data_files import DataFile, keys_in
from ctingest_delta_sink.table.rows import write_new_keys
from ctingest_delta_sink.table.snapshot import WRITERS, Table

logger = logging.getLogger("ctingest.delta")

_MAX_FILE_ROWS = 1 << 16
_MAX_FILE_BYTES = 64 << 20
# A follower joins files only once this many have a similar size, to rewrite each row few times.
_FAN_IN = 8
_JOINS_PER_COMMIT = 64
# A file that no commit names may be one that a writer is about to commit.
_UNCOMMITTED_GRACE = 3600.0
_RETENTIONS = ("delta.deletedFileRetentionDuration", "delta.logRetentionDuration")
_UNITS = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1}
_UNITS |= {"minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_FOREIGN_NAME = re.compile(r"part-[0-9]+-[0-9a-f-]{36}[\w.-]*\.parquet(#\d+)?")


@dataclass
class Maintenance:
    """One round. The caller holds the maintenance lock, and has refreshed the table."""

    table: Table
    progress: Progress
    check_cancelled: Callable[[], None]
    counts: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("removed", "added", "repeats", "vacuumed"), 0)
    )

    def rewrite_foreign(self, *, incremental: bool) -> None:
        """Bring other programs' files into our layout, and drop the keys that repeat."""
        known: dict[str, IndexSet] = defaultdict(IndexSet.empty)
        to_rewrite = list(self._files_to_rewrite(known))
        # A follower only cleans up after MERGE INTO. It never rewrites another program's table.
        if incremental and not (self.table.is_ours and len(to_rewrite) >= _FAN_IN):
            return
        self.progress.total = (self.progress.total or 0) + sum(file.rows for file in to_rewrite)
        for group in _bins(to_rewrite):
            new = list(write_new_keys(self.table, self._read(group), known))
            if not self._replace_files(new, group):
                return  # the table has changed, so `known` is out of date

    def compact(self, *, incremental: bool) -> None:
        """Join the small files of each log and partition."""
        groups = [group for group in self._joinable(incremental) if len(group) > 1]
        self.progress.total = (self.progress.total or 0) + sum(f.rows for g in groups for f in g)
        for start in range(0, len(groups), _JOINS_PER_COMMIT):
            batch = groups[start : start + _JOINS_PER_COMMIT]
            self._replace_files(
                [f for group in batch for f in self._join(group)], [f for g in batch for f in g]
            )

    def vacuum(self, retention: float, *, incremental: bool) -> None:
        """Delete the files that no version of the last `retention` seconds has."""
        table = self.table
        if not table.txlog.wait_for_mirror():
            logger.warning(
                "nothing is deleted from %s: its mirror is not in sync; "
                "see `ctingest catalog verify`",
                table,
            )
            return
        # A follower deletes no other program's files, and respects the table's own retention.
        may_delete_foreign = table.is_ours or not incremental
        now = table.store.now()
        if incremental:
            retention = max(retention, *map(_seconds, map(table.properties.get, _RETENTIONS)))
        with table.store.lock(WRITERS, wait=False) as has_no_writers:
            # Listed before the table is read, so that a file committed meanwhile counts as live.
            found = [
                (folder, name, stat.modified)
                for folder in table.partition_folders()
                for name, stat in table.store.stats(folder).items()
                if data_files.NAME.fullmatch(name)
                or (may_delete_foreign and _FOREIGN_NAME.fullmatch(name))
            ]
            table.refresh()
        grace = retention if has_no_writers else max(retention, _UNCOMMITTED_GRACE)
        # Compared by file name, since a commit may write a path in several ways.
        live = set(map(posixpath.basename, table.files))
        removals = sorted(table.txlog.removed_since(now - grace).items(), key=lambda item: item[1])
        removed = {posixpath.basename(path): moment for path, moment in removals}
        unused = [
            posixpath.join(folder, name)
            for folder, name, written in found
            if name not in live
            and (removed[name] <= now - retention if name in removed else written <= now - grace)
        ]
        table.store.delete(unused)
        if may_delete_foreign:
            table.txlog.expire(now - max(retention, _UNCOMMITTED_GRACE))
        self.counts["vacuumed"] += len(unused)

    def _files_to_rewrite(self, known: dict[str, IndexSet]) -> Iterator[DataFile]:
        """The files to rewrite. The keys of the other files take priority, and go in `known`."""
        by_log: dict[str, list[DataFile]] = defaultdict(list)
        foreign: list[DataFile] = []
        spellings = self.table.spellings
        for file in self.table.files.values():
            can_stay = file.is_ours and spellings[canonical_url(file.url)] == file.url
            (by_log[canonical_url(file.url)] if can_stay else foreign).append(file)
        for log, ours in by_log.items():
            known[log] = IndexSet.union(file.keys[file.url] for file in ours)
            if len(known[log]) < sum(file.rows for file in ours):
                known[log] = IndexSet.empty()
                for file in ours:
                    if known[log].overlaps(file.keys[file.url]):
                        yield file
                    else:
                        known[log] |= file.keys[file.url]
        yield from sorted(foreign, key=lambda file: file.path)

    def _joinable(self, incremental: bool) -> Iterator[list[DataFile]]:
        small: dict[tuple[str, str], list[DataFile]] = defaultdict(list)
        latest: dict[str, str] = {}
        for file in self.table.files.values():
            if file.is_ours:
                folder = posixpath.dirname(file.path)
                latest[file.url] = max(folder, latest.get(file.url, ""))
                if file.rows <= _MAX_FILE_ROWS // 2 and file.size <= _MAX_FILE_BYTES // 2:
                    small[file.url, folder].append(file)
        for (url, folder), group in small.items():
            group.sort(key=lambda file: file.keys[file.url].bounds)
            tiers: dict[int, list[DataFile]] = defaultdict(list)
            for file in group:
                tiers[file.rows.bit_length() // 3].append(file)
            if not incremental or (folder != latest[url] and len(group) >= _FAN_IN // 2):
                yield from _bins(group)
            else:
                yield from (
                    b for tier in tiers.values() if len(tier) >= _FAN_IN for b in _bins(tier)
                )

    def _join(self, group: Sequence[DataFile]) -> list[DataFile]:
        table = self.table
        if len(IndexSet.union(file.keys[file.url] for file in group)) < sum(f.rows for f in group):
            return list(write_new_keys(table, self._read(group), {}))
        rows = pa.concat_tables(self._read(group, keep_dictionaries=True))
        return data_files.write(table.store, rows, table.partition_by)

    def _read(
        self, group: Sequence[DataFile], *, keep_dictionaries: bool = False
    ) -> Iterator[pa.Table]:
        for file in group:
            self.check_cancelled()
            with self.table.reading(file.path):
                yield from data_files.read(
                    self.table.store, file, self.table.schema, keep_dictionaries=keep_dictionaries
                )
            self.progress.done += file.rows

    def _replace_files(self, new: Sequence[DataFile], old: Sequence[DataFile]) -> bool:
        """Swap `old` for `new`. If that would lose or restore a key, delete `new` instead."""
        table, repeats = self.table, sum(f.rows for f in old) - sum(f.rows for f in new)
        for _ in commits.attempts(table):
            if any(file.path not in table.files for file in old) or (
                repeats and self._would_lose_keys(new, old)
            ):
                table.store.delete(file.path for file in new)
                return False
            if commits.commit(table, new, old, changes_rows=repeats > 0):
                break
        for name, count in (("removed", len(old)), ("added", len(new)), ("repeats", repeats)):
            self.counts[name] += count
        table.refresh()
        return True

    def _would_lose_keys(self, new: Sequence[DataFile], old: Sequence[DataFile]) -> bool:
        removed = {file.path for file in old}
        after = keys_in(
            [*new, *(file for file in self.table.files.values() if file.path not in removed)]
        )
        return any(keys - after.get(log, IndexSet.empty()) for log, keys in keys_in(old).items())


def _seconds(interval: str | None) -> float:
    """Of a table property such as `interval 1 week 2 days`. An unreadable one is infinite."""
    words = (interval or "0 seconds").lower().strip().removeprefix("interval").split()
    try:
        pairs = list(zip(words[::2], words[1::2], strict=True))
        seconds = [float(number) * _UNITS[unit.removesuffix("s")] for number, unit in pairs]
    except (ValueError, KeyError):
        return math.inf
    return sum(seconds) if seconds and all(each >= 0 for each in seconds) else math.inf


def _bins(files: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    """Consecutive files that together make no more than one full file."""
    group: list[DataFile] = []
    rows = size = 0
    for file in files:
        if group and (rows + file.rows > _MAX_FILE_ROWS or size + file.size > _MAX_FILE_BYTES):
            yield group
            group, rows, size = [], 0, 0
        group.append(file)
        rows, size = rows + file.rows, size + file.size
    if group:
        yield group
