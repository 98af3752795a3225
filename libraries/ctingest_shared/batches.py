"""Joining and splitting batches of rows.

Each batch has a fixed cost, so small ones are joined. One certificate can have many thousands of
names, so limits are in bytes as well as in rows.
"""

import math
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa


class Joiner:
    """Holds batches until together they have `size` bytes or `rows` rows."""

    def __init__(self, size: int, rows: float = math.inf) -> None:
        self._enough_bytes, self._enough_rows = size, rows
        self._held: list[pa.Table] = []
        self._bytes = self._rows = 0

    def add(self, batch: pa.Table) -> list[pa.Table]:
        """Returns the joined batch, if one is ready."""
        if len(batch):
            self._held.append(batch)
            self._bytes += batch.get_total_buffer_size()
            self._rows += len(batch)
        is_ready = self._bytes >= self._enough_bytes or self._rows >= self._enough_rows
        return self.flush() if is_ready else []

    def flush(self) -> list[pa.Table]:
        held, self._held, self._bytes, self._rows = self._held, [], 0, 0
        return [pa.concat_tables(held, promote_options="permissive")] if len(held) > 1 else held


def joined(batches: Iterable[pa.Table], size: int, rows: float = math.inf) -> Iterator[pa.Table]:
    """The rows in order, in batches that end once they have `size` bytes or `rows` rows."""
    joiner = Joiner(size, rows)
    for batch in batches:
        yield from joiner.add(batch)
    yield from joiner.flush()


def split(batch: pa.Table, size: int, ignoring: Collection[str] = ()) -> Iterator[pa.Table]:
    """The rows in order, in slices of one row or at most `size` bytes, less some columns."""
    counted = batch.select([name for name in batch.column_names if name not in ignoring])
    if len(batch) <= 1 or counted.nbytes <= size:
        yield batch
    else:
        yield from split(batch[: len(batch) // 2], size, ignoring)
        yield from split(batch[len(batch) // 2 :], size, ignoring)
