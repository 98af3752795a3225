"""Compaction: joining small files, and rewriting other programs' files in our layout."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from ctingest import Progress
from ctingest.coverage import IndexSet, Keys, count_keys, intersect, subtract, unite
from ctingest_delta_sink.files import reading
from ctingest_delta_sink.files.data_file import (
    DataFile,
    count_bytes,
    count_rows,
    has_any,
    keys_in,
    log_of,
    united,
)
from ctingest_delta_sink.maintenance.bins import Bin, all_bins, needs_clustering
from ctingest_delta_sink.maintenance.follower_bins import FollowerBins
from ctingest_delta_sink.maintenance.joining import FileJoiner
from ctingest_delta_sink.maintenance.timeline import Timeline
from ctingest_delta_sink.maintenance.vacuum import delete_removed
from ctingest_delta_sink.table import commits
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_delta_sink.table.rewriting import (
    all_or_none,
    has_other_rows,
    rewrite_by_url,
    split,
    write_new_keys,
)

_BYTES_PER_COMMIT, _FILES_PER_COMMIT = 256 << 20, 1024
_FOREIGN_FILES_FOR_A_FOLLOWER = 8


@dataclass
class Compaction:
    """One round. The caller holds the maintenance lock, and has refreshed the table."""

    table: OpenTable
    progress: Progress
    check_cancelled: Callable[[], None]
    counts: Counter[str] = field(default_factory=Counter)
    deletes_at_once: bool = False
    """Whether no earlier version is kept, so that each commit can free room for the next."""

    def run(self) -> None:
        """Compact the whole table."""
        self.progress.total = (self.progress.total or 0) + count_rows(self._irregular_files())
        self._rewrite(self._irregular_files())
        self._join(all_bins(self.table.all_files(), self.progress, self._sample))

    def run_for_follower(self, bins: FollowerBins) -> None:
        """Do the cheap work, on the table's recent files."""
        table = self.table
        # It only cleans up after MERGE INTO, and never rewrites another program's table.
        foreign = [file for file in table.recent_files if not file.is_ours]
        if table.is_ours and len(foreign) >= _FOREIGN_FILES_FOR_A_FOLLOWER:
            self._rewrite(foreign)
        bins.record(self._join(bins.choose(table.recent_files, self._sample)))

    def _irregular_files(self) -> Iterator[DataFile]:
        """Those that are foreign, spell their log in a rare way, or repeat an earlier one's key."""
        table, spellings = self.table, self.table.spellings
        earlier = {log: IndexSet.empty() for log in spellings if table.repeats_keys(log)}
        for file in table.all_files():
            if not _is_regular(file, spellings) or has_any(file.keys, earlier):
                yield file
            elif earlier:
                own = keys_in([file])
                earlier |= {log: earlier[log] | own[log] for log in own.keys() & earlier.keys()}

    def _rewrite(self, files: Iterable[DataFile]) -> None:
        """Bring files into our layout. Of a key's rows, one in a regular file is the one kept."""
        table, spellings = self.table, self.table.spellings
        for bins in _per_commit(Bin([file], []) for file in files):
            old = _files_of(bins)
            kept = [file for file in self._others_with_keys_of(old) if _is_regular(file, spellings)]
            for file in kept:
                table.inspector.verify(file)
            self._keep_first_rows(old, keys_in(kept))

    def _keep_first_rows(self, old: Sequence[DataFile], known: Keys) -> list[DataFile]:
        """Rewrite files with one row of each key that is not `known`. Returns the files added."""
        table, spellings, unchanged = self.table, self.table.spellings, list[DataFile]()
        if table.has_change_feed:
            changing: list[DataFile] = []
            if not (parts := self._replace(old, self._set_apart(old, known, changing))):
                return []
            unchanged = [file for file in parts if file not in changing]
            old, known = changing, unite(known, keys_in(unchanged))
        batches = (rows for file in old for rows in self._read(file, table.schema))
        written = write_new_keys(table, batches, known, spellings)
        return unchanged + self._replace(old, written, changes_rows=table.has_change_feed)

    def _set_apart(
        self, old: Sequence[DataFile], known: Keys, changing: list[DataFile]
    ) -> Iterator[DataFile]:
        """Write every row again. The files of repeats and of rare spellings join `changing`."""
        table, spellings = self.table, self.table.spellings
        for file in old:
            # Each part has one spelling, and no key twice.
            for part in rewrite_by_url(table, file, {}):
                self.check_cancelled()
                if not _is_regular(part, spellings):
                    changing.append(part)
                    yield part
                    continue
                keys = keys_in([part])
                is_mixed = intersect(keys, known) and subtract(keys, known)
                for piece in split(table, part, known) if is_mixed else [part]:
                    if not has_other_rows(piece, known):
                        changing.append(piece)
                    yield piece
                if is_mixed:
                    table.store.delete([part.path])
                known = unite(known, keys)
            self.progress.done += file.rows

    def _join(self, bins: Iterable[Bin]) -> list[DataFile]:
        """Returns the new files."""
        made: list[DataFile] = []
        for some in _per_commit(bins):
            distinct = [each for each in some if not _repeats_keys(each)]
            made += self._replace(
                _files_of(distinct), chain.from_iterable(map(self._joined, distinct))
            )
            for each in filter(_repeats_keys, some):
                made += self._keep_first_rows(each.files, {})
        return made

    def _joined(self, bin_: Bin) -> Iterator[DataFile]:
        is_clustered, previous = needs_clustering(bin_.files), None
        for keys in bin_.parts:
            pa.default_memory_pool().release_unused()
            joiner = FileJoiner(self.table, bin_.files, keys, is_clustered=is_clustered)
            yield (file := joiner.write(self._advance, previous))
            previous = file.period
        pa.default_memory_pool().release_unused()

    def _sample(self, timeline: Timeline, files: Sequence[DataFile]) -> None:
        timeline.add(self.table, files, self.check_cancelled)

    def _advance(self, rows: int) -> None:
        self.check_cancelled()
        self.progress.done += rows

    def _read(self, file: DataFile, schema: pa.Schema) -> Iterator[pa.Table]:
        with self.table.reading(file.path):
            for rows in reading.read(self.table.store, file, schema):
                self._advance(len(rows))
                yield rows

    def _replace(
        self, old: Sequence[DataFile], written: Iterable[DataFile], *, changes_rows: bool = False
    ) -> list[DataFile]:
        """Swap files for new ones, unless that would lose or restore a key. Returns those added."""
        if not old:
            return []
        table, new = self.table, all_or_none(self.table, written)
        repeats = count_rows(old) - count_rows(new)
        for _ in commits.attempts(table):
            if len(table.live([file.path for file in old])) < len(old) or (
                repeats and self._would_lose_keys(new, old)
            ):
                table.store.delete(file.path for file in new)
                return []
            if commits.commit(table, new, old, changes_rows=changes_rows or repeats > 0):
                break
        self.counts.update(removed=len(old), added=len(new), repeats=repeats)
        table.refresh()
        if self.deletes_at_once and table.txlog.wait_for_mirror():
            paths = (file.path for file in old if file.is_ours)
            self.counts["vacuumed"] += delete_removed(table, paths)
        return new

    def _would_lose_keys(self, new: Sequence[DataFile], old: Sequence[DataFile]) -> bool:
        return bool(subtract(keys_in(old), keys_in([*new, *self._others_with_keys_of(old)])))

    def _others_with_keys_of(self, files: Sequence[DataFile]) -> list[DataFile]:
        paths = {file.path for file in files}
        return [file for file in self.table.files_with(keys_in(files)) if file.path not in paths]


def _files_of(bins: Iterable[Bin]) -> list[DataFile]:
    return [file for each in bins for file in each.files]


def _repeats_keys(bin_: Bin) -> bool:
    return count_keys(united(bin_.parts, log_of)) < count_rows(bin_.files)


def _is_regular(file: DataFile, spellings: dict[str, str]) -> bool:
    return file.is_ours and file.is_spelled_as(spellings)


def _per_commit(bins: Iterable[Bin]) -> Iterator[list[Bin]]:
    some: list[Bin] = []
    files = size = 0
    for each in bins:
        some.append(each)
        files, size = files + len(each.files), size + count_bytes(each.files)
        if files >= _FILES_PER_COMMIT or size >= _BYTES_PER_COMMIT:
            yield some
            some, files, size = [], 0, 0
    if some:
        yield some
