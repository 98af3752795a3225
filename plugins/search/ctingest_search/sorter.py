"""Sorting and deduplicating any number of rows: in Arrow, or if they are many, in DuckDB."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from ctingest_duckdb import Connection

ASCENDING, DESCENDING = "ascending", "descending"
Order = Mapping[str, str]
"""A direction for each of some columns. Nulls come last."""

_MEMORY_BYTES = 32 << 20


@dataclass
class Sorter:
    """The result can be read once, which frees it."""

    identity: Sequence[str]
    """Columns with no nulls. Of the rows that agree in them, one is kept."""
    preference: Order
    """Which one."""
    order: Order
    limit: int | None
    is_prunable: bool
    """Whether a row that is beyond the limit can have no effect on later ones."""
    is_empty: bool = True
    _pending: list[pa.Table] = field(default_factory=list)
    _pending_bytes: int = 0
    _resources: ExitStack = field(default_factory=ExitStack)
    _db: "Connection | None" = None

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self.is_empty = False
            self._pending.append(rows)
            self._pending_bytes += rows.nbytes
        if self._pending_bytes >= _MEMORY_BYTES:
            if self.limit is not None and self.is_prunable:
                self._pending = [self._in_memory()]
                self._pending_bytes = self._pending[0].nbytes
            if self._pending_bytes >= _MEMORY_BYTES // 2:
                self._spill()

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._resources:
            if self._db is None:
                yield from self._in_memory().to_batches(4096) if self._pending else ()
                return
            self._spill()
            window = f"PARTITION BY {', '.join(self.identity)} {_order_by(self.preference)}"
            query = f"FROM found QUALIFY 1 = row_number() OVER ({window}) {_order_by(self.order)}"
            limited = query if self.limit is None else f"{query} LIMIT {self.limit:d}"
            yield from self._db.sql(limited).to_arrow_reader(4096)

    def close(self) -> None:
        self._resources.close()

    def _in_memory(self) -> pa.Table:
        rows = pa.concat_tables(self._pending).combine_chunks()
        grouped = pc.sort_indices(
            rows, [*((n, ASCENDING) for n in self.identity), *self.preference.items()]
        )
        is_first = np.arange(len(rows)) == 0
        for column in rows.select(self.identity).take(grouped).columns:
            is_first[1:] |= pc.not_equal(column[1:], column[:-1]).to_numpy()
        kept = grouped.filter(is_first)
        ordered = pc.sort_indices(rows.select([*self.order]).take(kept), [*self.order.items()])
        return rows.take(kept.take(ordered[: self.limit]))

    def _spill(self) -> None:
        # Imported late, as that and connecting take longer than a whole lookup.
        from ctingest_duckdb import scratch_database

        if self._pending:
            statement = "INSERT INTO found" if self._db else "CREATE TABLE found AS"
            self._db = self._db or self._resources.enter_context(
                scratch_database("400MB", preserve_insertion_order=False, threads=2)
            )
            self._db.register("pending", pa.concat_tables(self._pending))
            self._db.execute(f"{statement} FROM pending")
            self._db.unregister("pending")
            self._pending, self._pending_bytes = [], 0


def _order_by(order: Order) -> str:
    terms = (f"{name} {'DESC' if way == DESCENDING else 'ASC'}" for name, way in order.items())
    return f"ORDER BY {', '.join(terms)}" if order else ""
