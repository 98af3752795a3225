"""The keys of a data file: their compact form, and their ranks."""

from collections.abc import ItemsView, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from ctingest.coverage import IndexSet, Keys, from_lists, to_lists

Ints = NDArray[np.int64]

_SPANS = msgspec.json.Decoder(dict[str, tuple[list[int], list[int]]])


@dataclass(eq=False, slots=True)
class PackedKeys(Mapping[str, IndexSet]):
    """The spans of many logs in two arrays. A set for each log of each file would cost too much."""

    urls: Sequence[str]
    span_counts: Sequence[int]
    """How many spans each URL has, which is at least one."""
    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, keys: Keys) -> "PackedKeys":
        if isinstance(keys, cls):
            return keys
        sets = [*keys.values()] or [IndexSet.empty()]
        starts, stops = [each.starts for each in sets], [each.stops for each in sets]
        return cls([*keys], [*map(len, starts)][: len(keys)], _joined(starts), _joined(stops))

    def __len__(self) -> int:
        return len(self.urls)

    def __iter__(self) -> Iterator[str]:
        return iter(self.urls)

    def __getitem__(self, url: str) -> IndexSet:
        if url not in self.urls:
            raise KeyError(url)
        first = sum(self.span_counts[: (number := self.urls.index(url))])
        spans = slice(first, first + self.span_counts[number])
        return IndexSet(self.starts[spans], self.stops[spans])

    def items(self) -> ItemsView[str, IndexSet]:
        edges = starmap(slice, pairwise(accumulate(self.span_counts, initial=0)))
        sets = (IndexSet(self.starts[spans], self.stops[spans]) for spans in edges)
        return dict(zip(self.urls, sets, strict=True)).items()

    def bounds(self) -> Iterator[tuple[str, int, int]]:
        """Each URL, with the smallest span around its indexes."""
        starts, stops, first = self.starts.tolist(), self.stops.tolist(), 0
        for url, count in zip(self.urls, self.span_counts, strict=True):
            yield url, starts[first], stops[first + count - 1]
            first += count


class Ranks:
    """Numbers some keys from 0, in the order of their URLs and then of their indexes."""

    def __init__(self, keys: Keys) -> None:
        packed = PackedKeys.of(dict(sorted(keys.items())))
        self._urls, self._starts = pa.array(packed.urls, pa.string()), packed.starts
        self._firsts = np.r_[0, (packed.stops - packed.starts).cumsum()]
        # An index is replaced by its position among all edges, so that a key fits in one integer.
        self._edges = np.unique(np.r_[packed.starts, packed.stops])
        logs = np.repeat(np.arange(len(packed)), packed.span_counts)
        self._lows, self._highs = (
            self._as_integer(logs, packed.starts),
            self._as_integer(logs, packed.stops),
        )

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def of(self, rows: pa.Table) -> Ints:
        """The rank of each row's key, or -1 if it is none of these."""
        urls = rows["source_url"].combine_chunks().dictionary_encode()
        logs = pc.index_in(urls.dictionary, self._urls).take(urls.indices).fill_null(-1)
        indexes = np.asarray(rows["cert_index"].fill_null(-1), np.int64)
        integers = self._as_integer(np.asarray(logs, np.int64), indexes)
        spans = self._lows.searchsorted(integers, side="right") - 1
        is_held = (spans >= 0) & (integers < self._highs[spans])
        return np.where(is_held, self._firsts[spans] + indexes - self._starts[spans], -1)

    def _as_integer(self, logs: Ints, indexes: Ints) -> Ints:
        return logs * (len(self._edges) + 1) + self._edges.searchsorted(indexes, side="right")


def ranks_among(own: Keys, wanted: Keys) -> IndexSet:
    """The `Ranks` that the wanted keys have among a file's own."""
    edges, before = [np.empty((2, 0), np.int64)], 0
    for url, indexes in sorted(own.items()):
        if url in wanted and (shared := wanted[url] & indexes):
            edges.append(before + count_below(indexes, np.array([shared.starts, shared.stops])))
        before += len(indexes)
    return IndexSet.spanning(*np.concatenate(edges, axis=1))


def count_below(indexes: IndexSet, limits: Ints) -> Ints:
    """For each limit, how many of the indexes are below it."""
    if len(indexes.starts) == 1:
        start, stop = indexes.bounds
        return np.minimum(np.maximum(limits, start), stop) - start
    begun = indexes.starts.searchsorted(limits)
    lengths = np.concatenate([[0], (indexes.stops - indexes.starts).cumsum()])
    stops = np.concatenate([[0], indexes.stops])
    return np.asarray(lengths[begun] - np.maximum(stops[begun] - limits, 0) * (begun > 0))


def nth(indexes: IndexSet, ranks: ArrayLike) -> Ints:
    """The indexes that have these ranks in the set."""
    ends = (indexes.stops - indexes.starts).cumsum()
    spans = ends.searchsorted(ranks, side="right")
    return np.asarray(indexes.stops[spans] - (ends[spans] - ranks))


def between_ranks(indexes: IndexSet, start: int, stop: int) -> IndexSet:
    """A slice of the set, which must not be empty."""
    first, last = nth(indexes, [start, stop - 1])
    return indexes & IndexSet.spanning(first, last + 1)


def to_text(keys: Keys) -> str:
    """A JSON object that gives each URL a list of starts and a list of stops."""
    return msgspec.json.encode(to_lists(keys), order="sorted").decode()


def from_text(text: str | bytes) -> PackedKeys:
    """The reverse of `to_text`. It raises `ValueError` for any other text."""
    return PackedKeys.of(
        {url: each for url, each in from_lists(_SPANS.decode(text)).items() if each}
    )


_NONE = np.empty(0, np.int64)


def _joined(arrays: list[Ints]) -> Ints:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
