"""Finding the entries that match some probes."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctingest import Folder, Progress, run_ahead
from ctingest.coverage import Keys, from_lists, intersect, subtract, unite
from ctingest_search.index.keys import TBS, Probe, Range, names_in
from ctingest_search.index.manifest import Manifest, Segment
from ctingest_search.index.parts import Block, Damaged, Part, PartReader, cached_footer, overlapping
from ctingest_search.index.segments import are_of_rows

SCHEMA = pa.schema(
    {"log": pa.int32(), "index": pa.int64(), "time": pa.int64(), "name": pa.string()}
)
"""Of the entries that are found. `name` is the name that matched, if the index has it verbatim."""
NO_ENTRIES = SCHEMA.empty_table()

# They are held in memory. With more than this, a scan reads little that a lookup would not.
MOST_ENTRIES = 2_000_000
_GROUPS_PER_READ = 16


class TooMany(Exception):
    """More entries match than a lookup holds."""


@dataclass(frozen=True)
class Found:
    entries: pa.Table
    logs: Sequence[str]
    """What the `log` of an entry refers to."""
    keys: Keys
    """The rows that were looked up. Any other has to be scanned."""
    damage: str | None = None
    """Why a segment was left out."""
    without_tbs: Keys = field(default_factory=dict)
    """Those of `keys` in which a TBS hash was wanted, and could not be looked up."""


@dataclass
class Lookup:
    """Among the rows with some keys, all of which are as the manifest describes them."""

    folder: Folder
    manifest: Manifest
    keys: Keys
    progress: Progress
    most: int = MOST_ENTRIES
    _count: int = 0

    def find(self, probes: Sequence[Probe], check_cancelled: Callable[[], None]) -> Found:
        """Raises `TooMany`."""
        logs, keys, damage, tables = list(self.keys), self.keys, None, [NO_ENTRIES]
        searches = [(s, *each) for s in self.manifest.segments for each in _parts(s, probes)]
        self.progress.total = len(searches)
        results = run_ahead(partial(self._search, part, probe) for _, part, probe in searches)
        for (segment, _, _), found in zip(searches, results, strict=True):
            check_cancelled()
            self.progress.done += 1
            if isinstance(found, Damaged):
                keys, damage = subtract(keys, from_lists(segment.spans)), str(found)
            elif found:
                tables.append(self._valid(pa.concat_tables(found), segment, logs))
        wants_tbs = any(probe.kind == TBS for probe in probes)
        lacking = (s.spans for s in self.manifest.segments if wants_tbs and TBS not in s.parts)
        without_tbs = intersect(keys, unite(*map(from_lists, lacking)))
        return Found(pa.concat_tables(tables), logs, keys, damage, without_tbs)

    def _search(self, part: Part, probe: Probe) -> list[pa.Table] | Damaged:
        found = []
        try:
            reader = PartReader(self.folder, part, cached_footer(self.folder, part))
            for block in reader.blocks(overlapping(reader.firsts, probe.ranges), _GROUPS_PER_READ):
                if entries := _matches(block, probe):
                    found.append(entries)
                    self._count += len(entries)
                if self._count > self.most:
                    raise TooMany
        except Damaged as error:
            return error
        return found

    def _valid(self, entries: pa.Table, segment: Segment, logs: list[str]) -> pa.Table:
        present = (segment.logs[number] for number in entries["log"].unique().to_pylist())
        spans = {log: segment.spans[log] for log in present if log in segment.spans}
        is_valid = are_of_rows(entries, segment.logs, intersect(from_lists(spans), self.keys))
        entries = entries if is_valid.all() else entries.filter(is_valid)
        numbers = pa.array(
            [logs.index(s) if s in self.keys else -1 for s in segment.logs], pa.int32()
        )
        return entries.set_column(0, "log", numbers.take(entries["log"]))


def _parts(segment: Segment, probes: Sequence[Probe]) -> Iterator[tuple[Part, Probe]]:
    for probe in probes:
        parts = segment.parts.get(probe.kind, [])
        yield from ((parts[n], probe) for n in overlapping([p.first for p in parts], probe.ranges))


def _matches(block: Block, probe: Probe) -> pa.Table | None:
    """Each distinct key is matched once, and the other columns are decoded only for a match."""
    stored = block.read(["key"])["key"].combine_chunks()
    keys = stored.drop_null()
    near = _within(keys, probe.ranges)
    hits = (
        near[probe.hits(keys if len(near) == len(keys) else keys.take(near))] if len(near) else near
    )
    if not len(hits):
        return None
    edges = np.append(np.flatnonzero(stored.is_valid()), len(stored))
    counts = edges[hits + 1] - edges[hits]
    numbers = np.arange(counts.sum()) + np.repeat(edges[hits] - (counts.cumsum() - counts), counts)
    entries = block.read(["log", "index", "time", "verbatim"]).take(numbers)
    is_verbatim = entries["verbatim"].to_numpy()
    names = pa.nulls(len(entries), pa.string())
    if is_verbatim.any():
        names = names_in(keys.take(pa.array(np.repeat(hits, counts), mask=~is_verbatim)))
    return pa.table([*entries.columns[:3], names], schema=SCHEMA)


def _within(keys: pa.Array, ranges: Sequence[Range]) -> NDArray[np.intp]:
    """The positions of the sorted keys that are in the ranges."""
    found, highest = [np.arange(0)], keys[-1].as_py()
    begin = bisect_left(ranges, keys[0].as_py(), key=lambda each: each[1])
    for first, last in map(ranges.__getitem__, range(begin, len(ranges))):
        if first > highest:
            break
        start = bisect_left(keys, first, key=lambda key: key.as_py())
        found.append(np.arange(start, bisect_right(keys, last, start, key=lambda key: key.as_py())))
    return np.concatenate(found)
