"""Putting rows into a known order, as a stream. Those that come early may wait on disk."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ctingest_delta_sink.files.file_keys import Ints

_BUCKET_BYTES, _MEMORY_BYTES = 8 << 20, 128 << 20
_PLACE = "ctingest.place"
_SPILL_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass
class _Bucket:
    """The rows that have arrived for some consecutive places."""

    count: int = 0
    held: list[pa.Table] = field(default_factory=list)
    held_bytes: float = 0
    spilled: list[tuple[int, int]] = field(default_factory=list)
    """Offsets and lengths in the temporary file."""


def reordered(
    batches: Iterable[tuple[pa.Table, Ints]],
    row_bytes: Ints,
    temporary_file: Callable[[], AbstractContextManager[BinaryIO]],
) -> Iterator[pa.Table]:
    """Each batch comes with the places of its rows, and every place comes once.

    `row_bytes` estimates the size of the row at each place.
    """
    buckets_by_place = np.unique(row_bytes.cumsum() // _BUCKET_BYTES, return_inverse=True)[1]
    sizes, due = np.bincount(buckets_by_place).tolist(), 0
    buckets: dict[int, _Bucket] = defaultdict(_Bucket)
    with ExitStack() as stack:
        file: BinaryIO | None = None
        for rows, places in batches:
            rows, numbers = rows.append_column(_PLACE, pa.array(places)), buckets_by_place[places]
            for number in np.unique(numbers).tolist():
                own = np.flatnonzero(numbers == number)
                bucket = buckets[number]
                bucket.held.append(rows if len(own) == len(rows) else rows.take(own))
                bucket.count += len(own)
                bucket.held_bytes += row_bytes[places[own]].sum()
            while due in buckets and buckets[due].count == sizes[due]:
                yield _in_order(buckets.pop(due), file)
                due += 1
            while sum(bucket.held_bytes for bucket in buckets.values()) > _MEMORY_BYTES:
                file = file or stack.enter_context(temporary_file())
                _spill(max(buckets.values(), key=lambda bucket: bucket.held_bytes), file)
    assert due == len(sizes), "some places got no row"


def _spill(bucket: _Bucket, file: BinaryIO) -> None:
    rows = pa.concat_tables(bucket.held).combine_chunks()
    with pa.ipc.new_stream(
        out := pa.BufferOutputStream(), rows.schema, options=_SPILL_OPTIONS
    ) as to:
        to.write_table(rows)
    bucket.spilled.append((file.seek(0, io.SEEK_END), file.write(out.getvalue())))
    bucket.held, bucket.held_bytes = [], 0


def _in_order(bucket: _Bucket, file: BinaryIO | None) -> pa.Table:
    for offset, length in bucket.spilled:
        assert file is not None
        file.seek(offset)
        bucket.held.append(pa.ipc.open_stream(file.read(length)).read_all())
    rows = pa.concat_tables(bucket.held)
    places, rows = np.asarray(rows[_PLACE]), rows.drop_columns(_PLACE)
    return rows if (places[1:] > places[:-1]).all() else rows.take(places.argsort())
