"""Merging streams of rows that are sorted by index, with one batch of each in memory."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import pyarrow as pa

from ctingest_delta_sink.files.writing import sort

Stream = Iterator[pa.Table]
"""Batches that are not empty."""


def interleave(sources: Iterable[tuple[int, Stream]]) -> Stream:
    """Each source is its first index and its stream, which is not started before it is needed."""
    waiting = deque(sorted(sources, key=lambda source: source[0]))
    started: list[tuple[pa.Table, Stream]] = []
    while waiting or started:
        # No later batch of a started stream has an index this low.
        limit = min((rows["cert_index"][-1].as_py() for rows, _ in started), default=math.inf)
        if waiting and waiting[0][0] <= limit:
            stream = waiting.popleft()[1]
            started.append((next(stream), stream))
            continue
        parts, rest = [], []
        for rows, stream in started:
            count = int(rows["cert_index"].to_numpy().searchsorted(limit, side="right"))
            parts.append(rows[:count])
            if (later := rows[count:] if count < len(rows) else next(stream, None)) is not None:
                rest.append((later, stream))
        started = rest
        yield sort(pa.concat_tables(parts))
