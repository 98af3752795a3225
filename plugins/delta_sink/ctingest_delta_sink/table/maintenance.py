"""Keeping a table tidy: few files, all in our layout, no key twice, and no dead files."""

import logging
import math
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ctingest import Progress, canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink.table import commits, data_files
from ctingest_delta_sink.table.data_files import DataFile, keys_in
from ctingest_delta_sink.table.rows import write_unclaimed
from ctingest_delta_sink.table.snapshot import WRITERS, Table

logger = logging.getLogger("ctingest.delta")

_FILE_ROWS = 1 << 16
_FILE_BYTES = 64 << 20
# A follower joins files only once it has this many of a size, so that a row is rewritten few times.
_FAN_IN = 8
_JOINS_PER_COMMIT = 64
# A file that no commit names may be one that a writer is about to commit.
_STRAY_AGE = 3600.0
_RETENTIONS = ("delta.deletedFileRetentionDuration", "delta.logRetentionDuration")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_FOREIGN_NAME = re.compile(r"part-[0-9]+-[0-9a-f-]{36}[\w.-]*\.parquet(#\d+)?")


@dataclass
class Maintenance:
    """One round of it. The caller holds the upkeep lock, and has refreshed the table."""

    table: Table
    progress: Progress
    check_cancelled: Callable[[], None]
    counts: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("removed", "added", "repeats", "vacuumed"), 0)
    )

    def rewrite_foreign(self, *, incremental: bool) -> None:
        """Bring other programs' files into our layout, and drop the keys that repeat."""
        claimed: dict[str, IndexSet] = defaultdict(IndexSet.spanning)
        untidy = list(self._untidy(claimed))
        # A follower tidies up after MERGE INTO. Rewriting a whole table is for its owner to ask.
        if incremental and not (self.table.is_ours and len(untidy) >= _FAN_IN):
            return
        self.progress.total = (self.progress.total or 0) + sum(file.rows for file in untidy)
        for group in _bins(untidy):
            new = list(write_unclaimed(self.table, self._read(group), claimed))
            if not self._swap(new, group):
                return  # what has been claimed is no longer true; the next round starts afresh

    def compact(self, *, incremental: bool) -> None:
        """Join the small files of each log and partition."""
        groups = [group for group in self._joinable(incremental) if len(group) > 1]
        self.progress.total = (self.progress.total or 0) + sum(f.rows for g in groups for f in g)
        for start in range(0, len(groups), _JOINS_PER_COMMIT):
            some = groups[start : start + _JOINS_PER_COMMIT]
            self._swap(
                [f for group in some for f in self._join(group)], [f for g in some for f in g]
            )

    def vacuum(self, retention: float, *, incremental: bool) -> None:
        """Delete the files that no version of the last `retention` seconds has."""
        table = self.table
        if not table.txlog.wait_for_mirror():
            logger.warning(
                "nothing is deleted from %s: its mirror is not in step; "
                "see `ctingest catalog verify`",
                table,
            )
            return
        # Unasked, we clear up nothing that is another program's, and keep to the table's own rules.
        all_ours = table.is_ours or not incremental
        now = time.time()
        if incremental:
            retention = max(retention, *map(_seconds, map(table.properties.get, _RETENTIONS)))
        with table.store.lock(WRITERS, wait=False) as alone:
            # Listed before the table is read, so that a file committed meanwhile counts as live.
            found = [
                (folder, name, stat.modified)
                for folder in table.partition_folders()
                for name, stat in table.store.stats(folder).items()
                if data_files.NAME.fullmatch(name) or (all_ours and _FOREIGN_NAME.fullmatch(name))
            ]
            table.refresh()
        grace = retention if alone else max(retention, _STRAY_AGE)
        # By name alone, since a log may spell a path in many ways, absolute ones too.
        live = set(map(posixpath.basename, table.files))
        removals = sorted(table.txlog.removed_since(now - grace).items(), key=lambda item: item[1])
        removed = {posixpath.basename(path): moment for path, moment in removals}
        dead = [
            posixpath.join(folder, name)
            for folder, name, written in found
            if name not in live
            and (removed[name] <= now - retention if name in removed else written <= now - grace)
        ]
        table.store.delete(dead)
        if all_ours:
            table.txlog.expire(now - max(retention, _STRAY_AGE))
        self.counts["vacuumed"] += len(dead)

    def _untidy(self, claimed: dict[str, IndexSet]) -> Iterator[DataFile]:
        """The files to rewrite. The keys of the others, which win over theirs, go in `claimed`."""
        by_log: dict[str, list[DataFile]] = defaultdict(list)
        foreign: list[DataFile] = []
        spellings = self.table.spellings
        for file in self.table.files.values():
            is_tidy = file.is_ours and spellings[canonical_url(file.url)] == file.url
            (by_log[canonical_url(file.url)] if is_tidy else foreign).append(file)
        for log, ours in by_log.items():
            claimed[log] = IndexSet.union(file.keys[file.url] for file in ours)
            if len(claimed[log]) < sum(file.rows for file in ours):
                claimed[log] = IndexSet.spanning()
                for file in ours:
                    if claimed[log].overlaps(file.keys[file.url]):
                        yield file
                    else:
                        claimed[log] |= file.keys[file.url]
        yield from sorted(foreign, key=lambda file: file.path)

    def _joinable(self, incremental: bool) -> Iterator[list[DataFile]]:
        small: dict[tuple[str, str], list[DataFile]] = defaultdict(list)
        latest: dict[str, str] = {}
        for file in self.table.files.values():
            if file.is_ours:
                folder = posixpath.dirname(file.path)
                latest[file.url] = max(folder, latest.get(file.url, ""))
                if file.rows <= _FILE_ROWS // 2 and file.size <= _FILE_BYTES // 2:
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
            return list(write_unclaimed(table, self._read(group), {}))
        rows = pa.concat_tables(self._read(group, compactly=True))
        return data_files.write(table.store, rows, table.partition_by)

    def _read(self, group: Sequence[DataFile], *, compactly: bool = False) -> Iterator[pa.Table]:
        for file in group:
            self.check_cancelled()
            with self.table.reading(file.path):
                yield from data_files.read(
                    self.table.store, file, self.table.schema, compactly=compactly
                )
            self.progress.done += file.rows

    def _swap(self, new: Sequence[DataFile], old: Sequence[DataFile]) -> bool:
        """Commit, unless that would lose a key or bring one back. Else throw the new files away."""
        table, repeats = self.table, sum(f.rows for f in old) - sum(f.rows for f in new)
        for _ in commits.attempts(table):
            if any(file.path not in table.files for file in old) or (
                repeats and self._loses(new, old)
            ):
                table.store.delete(file.path for file in new)
                return False
            if commits.commit(table, new, old, changes_rows=repeats > 0):
                break
        for name, count in (("removed", len(old)), ("added", len(new)), ("repeats", repeats)):
            self.counts[name] += count
        table.refresh()
        return True

    def _loses(self, new: Sequence[DataFile], old: Sequence[DataFile]) -> bool:
        going = {file.path for file in old}
        after = keys_in(
            [*new, *(file for file in self.table.files.values() if file.path not in going)]
        )
        return any(keys - after.get(log, IndexSet.spanning()) for log, keys in keys_in(old).items())


def _seconds(interval: str | None) -> float:
    """Of a table property such as `interval 30 days`. One that we cannot read keeps everything."""
    found = re.fullmatch(
        r"(?:interval +)?([0-9]+) +([a-z]+?)s?", (interval or "0 second").strip().lower()
    )
    return int(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else math.inf


def _bins(some: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    """Consecutive files that together make no more than one full file."""
    group: list[DataFile] = []
    rows = size = 0
    for file in some:
        if group and (rows + file.rows > _FILE_ROWS or size + file.size > _FILE_BYTES):
            yield group
            group, rows, size = [], 0, 0
        group.append(file)
        rows, size = rows + file.rows, size + file.size
    if group:
        yield group
