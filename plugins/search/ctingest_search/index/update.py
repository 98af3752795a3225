"""Bringing the index up to date: dropping what has changed, adding what it lacks, and merging."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import filterfalse

import pyarrow as pa
from msgspec.structs import replace

from ctingest import Error, Folder, Progress, Snapshot, disk
from ctingest.coverage import Keys, count_keys, from_lists, intersect, subtract, to_lists, unite
from ctingest_search.index.columns import IndexedColumns
from ctingest_search.index.keys import TBS
from ctingest_search.index.manifest import NAME, Manifest, Segment, read_manifest, write_manifest
from ctingest_search.index.parts import Damaged, PartReader
from ctingest_search.index.segments import SegmentBuilder, merge_segments
from ctingest_shared.batches import joined, split

logger = logging.getLogger("ctingest.search")

_SEGMENT_BYTES = 96 << 20
# Parsing a batch has a fixed cost, so an ordinary row group has to fit in one.
_BATCH_ROWS, _BATCH_BYTES = 1 << 15, 8 << 20
_MOST_MERGED = 32
# Segments are merged once the smaller ones together are this many times the size of the largest.
_MERGE_RATIO_WHILE_BUILDING = 24
_MERGE_RATIO_FOR_A_FOLLOWER = 3
_MERGE_RATIO_AT_THE_END = 0.25
# During a merge, a follower indexes no new rows.
_MOST_ROWS_FOR_A_FOLLOWER = 1 << 28


def locked(folder: Folder, check_cancelled: Callable[[], None]) -> AbstractContextManager[bool]:
    notice = "Waiting for another command that is changing the index"
    return disk.wait_for_lock(folder.lock, on_wait=check_cancelled, notice=notice)


@dataclass
class Update:
    """One update, to one version of the table. The caller holds the folder's lock.

    The manifest is saved after each step, so an update that is killed loses little. A segment
    that lacks TBS hashes is outdated, and serves each of its rows until a new one has that row.
    """

    table: Snapshot
    folder: Folder
    columns: IndexedColumns
    check_cancelled: Callable[[], None]
    incremental: bool = False
    added: int = 0
    """How many rows it has indexed."""
    segments: list[Segment] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._bookmark = str(self.table.bookmark())
        self._saved: Manifest | None = None

    def run(self, *, checks_bytes: bool = False) -> None:
        """With `checks_bytes`, it reads the whole index to find any damage."""
        try:
            self._saved = read_manifest(self.folder)
        except Damaged as error:
            logger.warning("the index is built again: %s", error)
        self._keep_unchanged()
        if checks_bytes:
            self._drop_damaged(self.segments)
        self._save()
        self._add_rows()
        self._replace_outdated()
        ratio = _MERGE_RATIO_FOR_A_FOLLOWER if self.incremental else _MERGE_RATIO_AT_THE_END
        if not self._merge(ratio):
            self._add_rows()

    @property
    def keys(self) -> Keys:
        return unite(*(from_lists(segment.spans) for segment in self.segments))

    def _keep_unchanged(self) -> None:
        if not (saved := self._saved) or not saved.suits(self.columns.origins):
            return
        covered, sizes = from_lists(saved.spans), self.folder.sizes()
        changed = subtract(covered, saved.unchanged_in(self.table, covered))
        for segment in saved.segments:
            kept = _without(segment, changed) if changed else segment
            if kept.spans and all(sizes.get(part.name) == part.footer.stop for part in kept.files):
                self.segments.append(kept)

    def _drop_damaged(self, segments: Sequence[Segment]) -> None:
        with self._progress("Checking the index", sum(len(s.files) for s in segments)) as progress:
            for segment in list(segments):
                try:
                    for part in segment.files:
                        for _ in PartReader(self.folder, part).blocks(None, 64):
                            self.check_cancelled()
                        progress.done += 1
                except Damaged as error:
                    logger.warning("a part of the index is built again: %s", error)
                    self.segments.remove(segment)

    def _add_rows(self) -> None:
        self._index(subtract(self.table.distinct_keys(), self.keys))

    def _replace_outdated(self) -> None:
        """A follower writes one segment each time, so that new rows do not wait for long."""
        outdated = [from_lists(s.spans) for s in self.segments if self._is_outdated(s)]
        if outdated:
            wanted = intersect(unite(*outdated), self.table.distinct_keys())
            self._index(wanted, stops_early=self.incremental)

    def _is_outdated(self, segment: Segment) -> bool:
        return TBS in self.columns.origins and TBS not in segment.parts

    def _index(self, wanted: Keys, *, stops_early: bool = False) -> None:
        if not wanted:
            return
        recipe, names = self.columns.recipe, list(self.columns.origins)
        builder = SegmentBuilder(names)
        scan = self.table.scan(keys=wanted, columns=recipe.inputs, read_ahead=True)
        with self._progress("Indexing", count_keys(wanted)) as progress:
            for rows in _batches(scan):
                self.check_cancelled()
                builder.add(recipe(rows))
                progress.done += len(rows)
                if builder.size >= _SEGMENT_BYTES:
                    self._add(builder)
                    if stops_early:
                        return
                    self._merge(_MERGE_RATIO_WHILE_BUILDING, shows_progress=False)
                    builder = SegmentBuilder(names)
            if not builder.is_empty:
                self._add(builder)

    def _add(self, builder: SegmentBuilder) -> None:
        segment = builder.write(self.folder)
        keys = from_lists(segment.spans)
        kept = (_without(s, keys) if self._is_outdated(s) else s for s in self.segments)
        self.segments = [*(each for each in kept if each.spans), segment]
        self.added += segment.rows
        self._save()
        pa.default_memory_pool().release_unused()

    def _merge(self, ratio: float, *, shows_progress: bool = True) -> bool:
        """Returns False if it dropped a damaged segment."""
        while chosen := self._to_merge(ratio):
            rows, before = sum(segment.rows for segment in chosen), len(self.segments)
            try:
                with self._progress("Merging the index", rows, shows_progress) as progress:
                    merged = merge_segments(self.folder, chosen, self._reporter(progress, rows))
            except Damaged as error:
                self._drop_damaged(chosen)
                if len(self.segments) == before:
                    raise Error(f"cannot read the index: {error}", remedy="try again") from error
                self._save()
                return False
            self.segments = [*(each for each in self.segments if each not in chosen), merged]
            self._save()
        return True

    def _to_merge(self, ratio: float) -> list[Segment]:
        """Some segments of like size, or else one of which most rows have gone."""
        limit = _MOST_ROWS_FOR_A_FOLLOWER if self.incremental else math.inf
        ordered = sorted(filterfalse(self._is_outdated, self.segments), key=lambda each: each.rows)
        for stop in range(len(ordered), 1, -1):
            *smaller, largest = sizes = [
                s.rows for s in ordered[max(stop - _MOST_MERGED, 0) : stop]
            ]
            if sum(smaller) >= ratio * largest and sum(sizes) <= limit:
                return ordered[stop - len(sizes) : stop]
        return [each for each in ordered if 2 * count_keys(from_lists(each.spans)) < each.rows][:1]

    def _save(self) -> None:
        """Also deletes the files that a merge has replaced, and any that a kill has left."""
        manifest = Manifest(
            self._bookmark, self.columns.origins, to_lists(self.keys), [*self.segments]
        )
        if manifest != self._saved:
            write_manifest(self.folder, manifest)
            self._saved = manifest
        used = {NAME, *(part.name for segment in self.segments for part in segment.files)}
        if unused := self.folder.sizes().keys() - used:
            self.folder.delete(unused)

    def _progress(
        self, doing: str, total: int, is_shown: bool = True
    ) -> AbstractContextManager[Progress]:
        progress = Progress(doing, total)
        return progress if is_shown and not self.incremental else nullcontext(progress)

    def _reporter(self, progress: Progress, rows: int) -> Callable[[float], None]:
        def report(share: float) -> None:
            self.check_cancelled()
            progress.done += round(share * rows)

        return report


def _without(segment: Segment, keys: Keys) -> Segment:
    return replace(segment, spans=to_lists(subtract(from_lists(segment.spans), keys)))


def _batches(scan: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Parsing a batch takes several times its size. `chain` is large, but is only searched."""
    for rows in joined(scan, _BATCH_BYTES, _BATCH_ROWS):
        yield from split(rows, _BATCH_BYTES, ignoring=["chain"])
