"""Batches of bounded size. One certificate can have many thousands of names."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

MOST_BYTES = 4 << 20
"""Matching or indexing a batch takes several times its size."""


def pieces(rows: pa.Table) -> Iterator[pa.Table]:
    """The rows in order, in slices that are one row or at most `MOST_BYTES`."""
    if len(rows) <= 1 or rows.nbytes <= MOST_BYTES:
        yield rows
    else:
        yield from pieces(rows[: len(rows) // 2])
        yield from pieces(rows[len(rows) // 2 :])


@dataclass
class Batcher:
    """Joins small tables, as each batch has a cost, and splits large ones."""

    enough_rows: int
    _held: list[pa.Table] = field(default_factory=list)
    _rows: int = 0
    _bytes: int = 0

    def add(self, rows: pa.Table) -> list[pa.Table]:
        """Returns the batches that are ready."""
        if len(rows):
            self._held.append(pa.table(rows))
            self._rows, self._bytes = self._rows + len(rows), self._bytes + rows.nbytes
        return self.flush() if self._rows >= self.enough_rows or self._bytes >= MOST_BYTES else []

    def flush(self) -> list[pa.Table]:
        held, self._held, self._rows, self._bytes = self._held, [], 0, 0
        return list(pieces(pa.concat_tables(held, promote_options="permissive"))) if held else []
