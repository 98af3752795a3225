"""The keys that a commit added, in the feed's order, divided into chunks."""

import math
from collections.abc import Mapping

import numpy as np

from ctingest.coverage import IndexSet, count_keys
from ctingest.disk import short_hash
from ctingest_serve.cursors import Cursor, Key

CHUNK_KEYS = 2048


class Commit:
    def __init__(self, end: Cursor, keys: Mapping[str, IndexSet]) -> None:
        self.end, self.time = end, (end.time or 0) / 1000
        self.chunk_count = math.ceil(count_keys(keys) / CHUNK_KEYS)
        self.keys = {log: keys[log] for log in sorted(keys, key=short_hash)}

    def count_up_to(self, key: Key) -> int:
        """How many of its keys are that one, or come before it."""
        count, stop = 0, min(max(key[1] + 1, -(2**62)), 2**62)
        for log, indexes in self.keys.items():
            if short_hash(log) < key[0]:
                count += len(indexes)
            elif short_hash(log) == key[0]:
                count += int((np.minimum(indexes.stops, stop) - indexes.starts).clip(0).sum())
        return count

    def has(self, key: Key) -> bool:
        return self.count_up_to(key) > self.count_up_to((key[0], key[1] - 1))

    def keys_of(self, chunk: int) -> dict[str, IndexSet]:
        found, first = {}, chunk * CHUNK_KEYS
        for log, indexes in self.keys.items():
            start, stop = max(first, 0), min(first + CHUNK_KEYS, len(indexes))
            if start < stop:
                span = IndexSet.spanning(_nth(indexes, start), _nth(indexes, stop - 1) + 1)
                found[log] = indexes & span
            first -= len(indexes)
        return found


def _nth(indexes: IndexSet, n: int) -> int:
    ends = (indexes.stops - indexes.starts).cumsum()
    span = ends.searchsorted(n, "right")
    return int(indexes.stops[span] - (ends[span] - n))
