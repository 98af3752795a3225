"""Lining logs up in time, so that many rows can be cut into files without parting certificates.

Each file gets consecutive indexes of each log, so its keys are a few spans. The cuts come from a
sample of the certificates: a place in a log is dated by when the certificates around it were first
logged anywhere. So logs line up even if one's timestamps are always later than another's.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ctingest.coverage import IndexSet, Keys, count_keys
from ctingest_delta_sink.files import reading
from ctingest_delta_sink.files.clustering import first_times
from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.files.file_keys import Ints, between_ranks, count_below
from ctingest_delta_sink.storage.base import concurrently
from ctingest_delta_sink.table.open_table import OpenTable

_MAX_SAMPLES, _ROWS_PER_SAMPLE = 1 << 20, 64
# The median of this many neighbours ignores the copies that are logged much later.
_NEIGHBOURS = 9
_BLOCK_ROWS = 256
_LONGEST_WAIT_MILLISECONDS = 75 * 60_000
# A log with less of the rows may just have had no entry lately, and is not waited for.
_SMALLEST_SHARE = 0.005
_SAMPLE = np.dtype([("log", "i4"), ("index", "i8"), ("time", "i8"), ("item", "u4")])

Times = NDArray[np.float64]


class Timeline:
    """The newest samples of the files that it has been shown."""

    def __init__(self, rows: int = 0) -> None:
        """With the number of rows that it will be shown, it keeps samples of them all."""
        self._rows_per_sample = max(_ROWS_PER_SAMPLE, 2 * rows // _MAX_SAMPLES)
        self._samples, self._logs = np.zeros(0, _SAMPLE), dict[str, int]()
        self._curves: dict[str, tuple[Ints, Times]] = {}
        """For each URL, some indexes in order, and their times."""

    def add(
        self, table: OpenTable, files: Sequence[DataFile], check_cancelled: Callable[[], None]
    ) -> None:
        clustering = table.clustering
        if not (files and clustering.item_column):
            return
        schema = pa.schema(map(table.schema.field, clustering.columns))

        def sample(file: DataFile) -> list[tuple[pa.Table, Ints]]:
            with table.reading(file.path):
                batches = reading.read(table.store, file, schema)
                return [self._sample(rows, clustering.items(rows)) for rows in batches]

        parts = [self._samples]
        for found in concurrently(table.store, sample, files):
            check_cancelled()
            for rows, items in found:
                urls = rows["source_url"].to_pylist()
                logs = [self._logs.setdefault(url, len(self._logs)) for url in urls]
                parts.append(part := np.zeros(len(rows), _SAMPLE))
                part["log"], part["index"] = logs, rows["cert_index"]
                part["time"], part["item"] = clustering.times(rows), items
        self._samples = samples = np.concatenate(parts)[-_MAX_SAMPLES:]
        times, order = first_times(samples["time"], samples["item"]), samples["index"].argsort()
        for url, log in self._logs.items():
            if len(own := order[samples["log"][order] == log]):
                self._curves[url] = samples["index"][own], _smoothed(times[own])

    @property
    def settled_until(self) -> float:
        """The time before which every log has published its copies, or has been waited for."""
        fewest = _SMALLEST_SHARE * len(self._samples)
        ends = [times[-1] for _, times in self._curves.values() if len(times) >= fewest]
        return max(min(ends), max(ends) - _LONGEST_WAIT_MILLISECONDS) if ends else math.inf

    def split_at(self, keys: Keys, time: float) -> tuple[Keys, Keys]:
        """The keys up to a time, and the later ones."""
        logs, sizes, times = self._blocks(keys)
        before, after = _slices(keys, logs, sizes, [0, int((times <= time).sum()), len(times)])
        return before, after

    def cut(self, keys: Keys, parts: int) -> list[Keys]:
        """The keys in about that many parts of equal size, in the order of time."""
        logs, sizes, _ = self._blocks(keys)
        edges = sizes.cumsum().searchsorted(np.linspace(0, count_keys(keys), parts + 1), "right")
        return list(filter(None, _slices(keys, logs, sizes, edges.tolist())))

    def _sample(self, rows: pa.Table, items: Ints) -> tuple[pa.Table, Ints]:
        # It goes by the hash, so that it has every copy of a certificate or none.
        chosen = np.flatnonzero(items % self._rows_per_sample == 0)
        chosen = chosen[: 4 * (len(rows) // self._rows_per_sample + 1)]
        return rows.take(chosen), items[chosen]

    def _blocks(self, keys: Keys) -> tuple[Ints, Ints, Times]:
        """The log's number, the size and the time of each run of a few keys, earliest first."""
        found = defaultdict(list)
        for number, (url, indexes) in enumerate(keys.items()):
            edges = np.r_[0 : len(indexes) : _BLOCK_ROWS, len(indexes)]
            middles = (edges[:-1] + edges[1:]) / 2
            found["logs"].append(np.full(len(middles), number))
            found["sizes"].append(np.diff(edges))
            found["times"].append(self._times_of(url, indexes, middles))
        logs, sizes, times = map(np.concatenate, found.values())
        order = times.argsort(kind="stable")
        return logs[order], sizes[order], times[order]

    def _times_of(self, url: str, indexes: IndexSet, ranks: Times) -> Times:
        if url in self._curves:
            sampled, times = self._curves[url]
            if (is_own := indexes.holds(sampled)).any():
                return np.interp(ranks, count_below(indexes, sampled[is_own]), times[is_own])
        return ranks / len(indexes)


def _smoothed(times: Ints) -> Times:
    """The times without their outliers, and never falling."""
    padded = np.pad(times, _NEIGHBOURS // 2, "reflect")
    return np.sort(np.median(sliding_window_view(padded, _NEIGHBOURS), axis=1))


def _slices(keys: Keys, logs: Ints, sizes: Ints, edges: Sequence[int]) -> list[Keys]:
    """For the blocks between each two edges, the next that many keys of each log."""
    parts, taken = list[Keys](), np.zeros(len(keys), np.int64)
    for start, stop in pairwise(edges):
        counts = np.bincount(logs[start:stop], sizes[start:stop], len(keys)).astype(np.int64)
        sets = zip(keys.items(), taken.tolist(), counts.tolist(), strict=True)
        parts.append({url: between_ranks(own, at, at + n) for (url, own), at, n in sets if n})
        taken += counts
    return parts
