"""Sets of log indexes, and the Arrow tables in which sinks report them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from ctingest._base.spans import Span, canonical_url

__all__ = [
    "SCHEMA",
    "IndexSet",
    "Keys",
    "are_among",
    "count_keys",
    "first_rows",
    "from_arrow",
    "from_lists",
    "intersect",
    "keys_of",
    "split_by_url",
    "subtract",
    "to_arrow",
    "to_lists",
    "unite",
]

SCHEMA = pa.schema([("source_url", pa.string()), ("start", pa.int64()), ("stop", pa.int64())])
"""The Arrow schema of a coverage: `source_url`, `start` and `stop`."""

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class IndexSet:
    """Indexes of one log, kept as sorted spans that neither overlap nor touch.

    It supports `|`, `&`, `-`, `==` and `len`, at a cost that depends on the number of spans.
    """

    starts: NDArray[np.int64]
    """The first index of each span."""
    stops: NDArray[np.int64]
    """One past the last index of each span."""

    @classmethod
    def empty(cls) -> "IndexSet":
        """The set with no index."""
        return cls(_NONE, _NONE)

    @classmethod
    def spanning(cls, starts: ArrayLike = (), stops: ArrayLike = ()) -> Self:
        """The union of half-open spans, which may overlap and come in any order."""
        low, high = np.array(starts, np.int64, ndmin=1), np.array(stops, np.int64, ndmin=1)
        if len(low) == len(high) == 1:
            return cls(low, high) if low[0] < high[0] else cls(_NONE, _NONE)
        filled = low < high
        return cls._joining(low[filled], high[filled])

    @classmethod
    def _joining(cls, low: NDArray[np.int64], high: NDArray[np.int64]) -> Self:
        """Sorts its arguments in place."""
        low.sort()
        high.sort()
        # With both ends sorted, the union breaks exactly where a start lies past the previous stop.
        edges = np.ones(len(low) + 1, bool)
        edges[1:-1] = low[1:] > high[:-1]
        return cls(low[edges[:-1]], high[edges[1:]])

    @classmethod
    def of(cls, indexes: ArrayLike) -> Self:
        """The set of some indexes, which may repeat and come in any order."""
        values = np.asarray(indexes, np.int64)
        # Indexes mostly come in runs, whose ends are far fewer to sort.
        edges = np.ones(len(values) + 1, bool)
        edges[1:-1] = np.diff(values) != 1
        lasts = np.minimum(values[edges[1:]], 2**63 - 2)  # so that each stop fits
        return cls.spanning(values[edges[:-1]], lasts + 1)

    @classmethod
    def covering(cls, spans: Sequence[Span]) -> Self:
        """The union of some spans. Their `source_url` is ignored."""
        return cls.spanning([span.start for span in spans], [span.stop for span in spans])

    @classmethod
    def union(cls, sets: Iterable["IndexSet"]) -> "IndexSet":
        """The union of any number of sets."""

        def joined(parts: list[IndexSet]) -> IndexSet:
            starts, stops = [part.starts for part in parts], [part.stops for part in parts]
            return cls._joining(np.concatenate(starts), np.concatenate(stops))

        # A few million spans at a time, which bounds memory when scattered spans merge.
        remaining = filter(None, sets)
        parts, waiting = [next(remaining, cls.empty())], 0
        for each in remaining:
            parts.append(each)
            if (waiting := waiting + len(each.starts)) > max(1 << 21, len(parts[0].starts) // 4):
                parts, waiting = [joined(parts)], 0
        return joined(parts) if waiting else parts[0]

    # Most sets have one span or none, and a NumPy call costs as much as a thousand spans. So the
    # operators return early where they can.

    def __or__(self, other: "IndexSet") -> "IndexSet":
        return IndexSet.union([self, other])

    def __and__(self, other: "IndexSet") -> "IndexSet":
        if len(other.starts) < len(self.starts):
            return other & self
        if not self:
            return self
        if self._is_span_around(other):
            return other
        if other._is_span_around(self):
            return self
        if len(self.starts) == 1:
            return other._within(*self.bounds)
        first = np.searchsorted(other.stops, self.starts, side="right")
        counts = np.searchsorted(other.starts, self.stops, side="left") - first
        ours = np.repeat(np.arange(len(counts)), counts)
        theirs = np.arange(len(ours)) + np.repeat(first - (counts.cumsum() - counts), counts)
        return IndexSet(
            np.maximum(self.starts[ours], other.starts[theirs]),
            np.minimum(self.stops[ours], other.stops[theirs]),
        )

    def __sub__(self, other: "IndexSet") -> "IndexSet":
        if not (self and other):
            return self
        if other._is_span_around(self):
            return IndexSet.empty()
        if not (near := other._within(*self.bounds)):
            return self
        starts = np.concatenate([self.starts[:1], near.stops])
        stops = np.concatenate([near.starts, self.stops[-1:]])
        filled = starts < stops
        return self & IndexSet(starts[filled], stops[filled])

    def _is_span_around(self, other: "IndexSet") -> bool:
        """Whether it is one span, which holds all of a set that is not empty."""
        is_one = len(self.starts) == 1
        return is_one and self.starts[0] <= other.starts[0] and other.stops[-1] <= self.stops[0]

    def _within(self, start: int, stop: int) -> "IndexSet":
        first, last = self.stops.searchsorted(start, side="right"), self.starts.searchsorted(stop)
        if first >= last:
            return IndexSet.empty()
        starts, stops = self.starts[first:last], self.stops[first:last]
        return IndexSet(np.maximum(starts, start), np.minimum(stops, stop))

    def __bool__(self) -> bool:
        return len(self.starts) > 0

    def __len__(self) -> int:
        if len(self.starts) == 1:
            return int(self.stops[0] - self.starts[0])
        return int((self.stops - self.starts).sum())

    def spans(self) -> Iterator[tuple[int, int]]:
        """Each span, as `(start, stop)`."""
        for at in range(0, len(self.starts), 4096):
            starts, stops = self.starts[at : at + 4096], self.stops[at : at + 4096]
            yield from zip(starts.tolist(), stops.tolist(), strict=True)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, IndexSet)
            and np.array_equal(self.starts, other.starts)
            and np.array_equal(self.stops, other.stops)
        )

    @property
    def bounds(self) -> tuple[int, int]:
        """The smallest span around a set that is not empty."""
        return int(self.starts[0]), int(self.stops[-1])

    def overlaps(self, other: "IndexSet") -> bool:
        """Whether the two sets share an index."""
        begun = other.starts.searchsorted(self.stops)
        return bool((begun > other.stops.searchsorted(self.starts, side="right")).any())

    def holds(self, indexes: ArrayLike) -> NDArray[np.bool_]:
        """For each index, whether it is in the set."""
        values = np.asarray(indexes, np.int64)
        begun = np.searchsorted(self.starts, values, side="right")
        return np.asarray(begun > np.searchsorted(self.stops, values, side="right"))


Keys = Mapping[str, IndexSet]
"""The keys of some rows: their indexes, by the canonical URL of their log."""


def subtract(keys: Keys, others: Keys) -> dict[str, IndexSet]:
    """For each log, its indexes that are not among `others`. A log that has none is left out."""
    rest = {log: each - others[log] if log in others else each for log, each in keys.items()}
    return {log: indexes for log, indexes in rest.items() if indexes}


def intersect(keys: Keys, others: Keys) -> dict[str, IndexSet]:
    """For each log, the indexes that both have. A log with none is left out."""
    common = {log: indexes & others[log] for log, indexes in keys.items() if log in others}
    return {log: indexes for log, indexes in common.items() if indexes}


def unite(*parts: Keys) -> dict[str, IndexSet]:
    """For each log, its indexes in any of the parts."""
    logs = dict.fromkeys(log for keys in parts for log in keys)
    return {log: IndexSet.union(keys[log] for keys in parts if log in keys) for log in logs}


def count_keys(keys: Keys) -> int:
    """How many indexes all the logs have together."""
    return sum(map(len, keys.values()))


def to_lists(keys: Keys) -> dict[str, tuple[list[int], list[int]]]:
    """For each log that has indexes, the starts and the stops of its spans, for storing."""
    return {log: (each.starts.tolist(), each.stops.tolist()) for log, each in keys.items() if each}


def from_lists(spans: Mapping[str, tuple[list[int], list[int]]]) -> dict[str, IndexSet]:
    """The reverse of `to_lists`."""
    return {log: IndexSet.spanning(*edges) for log, edges in spans.items()}


def keys_of(rows: pa.Table) -> dict[str, IndexSet]:
    """The indexes in `rows`, for each `source_url` as it is spelled there."""
    return {url: IndexSet.of(part["cert_index"]) for url, part in _by_url(rows, "cert_index")}


def are_among(rows: pa.Table, keys: Keys) -> NDArray[np.bool_]:
    """For each row, whether its key is one of these, however it spells its log's URL."""
    found = np.zeros(len(rows), bool)
    column = rows["cert_index"]
    indexes = np.asarray(column.fill_null(-1) if column.null_count else column)
    for url, numbers in _row_numbers(rows):
        if (wanted := keys.get(canonical_url(url))) is not None:
            found[numbers] = wanted.holds(indexes[numbers])
    return found


def split_by_url(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Each `source_url` as it is spelled, and its rows in their order."""
    found = list(_row_numbers(rows))
    if len(found) == 1 and len(found[0][1]) == len(rows):
        yield found[0][0], rows
    else:
        whole = rows.combine_chunks()
        yield from ((url, whole.take(numbers)) for url, numbers in found)


def first_rows(rows: pa.Table) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The distinct indexes in rows of one log, sorted, and where each first occurs."""
    return np.unique(np.asarray(rows["cert_index"], np.int64), return_index=True)


def to_arrow(sets: Keys) -> pa.Table:
    """Coverage as a sink reports it: rows of `(source_url, start, stop)`."""
    return pa.Table.from_batches(
        [
            pa.record_batch([pa.repeat(url, len(held.starts)), held.starts, held.stops], SCHEMA)
            for url, held in sets.items()
        ],
        SCHEMA,
    )


def from_arrow(coverage: pa.Table) -> dict[str, IndexSet]:
    """The reverse of `to_arrow`. URLs are made canonical."""
    sets: dict[str, IndexSet] = {}
    for url, part in _by_url(coverage, "start", "stop"):
        log, held = canonical_url(url), IndexSet.spanning(part["start"], part["stop"])
        if held:
            sets[log] = sets[log] | held if log in sets else held
    return sets


def _by_url(rows: pa.Table, *columns: str) -> Iterator[tuple[str, pa.Table]]:
    keyed = rows.select(["source_url", *columns])
    if any(column.null_count for column in keyed.columns):
        keyed = keyed.drop_null()
    return split_by_url(keyed)


def _row_numbers(rows: pa.Table) -> Iterator[tuple[str, NDArray[np.intp]]]:
    urls = rows["source_url"].combine_chunks().dictionary_encode()
    codes = np.asarray(urls.indices.fill_null(-1) if urls.null_count else urls.indices)
    if len(urls.dictionary) < 2**15:
        codes = codes.astype(np.int16)  # which NumPy sorts by radix, several times quicker
    order = codes.argsort(kind="stable")
    edges = codes[order].searchsorted(np.arange(len(urls.dictionary) + 1)).tolist()
    for url, start, stop in zip(urls.dictionary.to_pylist(), edges, edges[1:], strict=False):
        if start < stop:
            yield url, order[start:stop]
