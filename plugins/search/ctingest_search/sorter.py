"""Sorting and deduplicating any number of rows: in Arrow, or if they are many, in DuckDB."""

import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ctingest_shared.duckdb import Connection

ASCENDING, DESCENDING = "ascending", "descending"
Order = Mapping[str, str]
"""A direction for each of some columns. Nulls come last."""

_MEMORY_BYTES = 32 << 20
_BATCH_ROWS = 2048
# DuckDB holds thousands of rows at once, however large they are.
_LARGE_ROW_BYTES = 8 << 10

Precision = Literal["exact", "about", "at least"]
_BEST_FIRST: tuple[Precision, ...] = ("exact", "about", "at least")


@dataclass(frozen=True)
class Total:
    """How many results a search has. One that stops at its limit does not always know."""

    count: int = 0
    precision: Precision = "exact"

    def __add__(self, other: "Total") -> "Total":
        worse = max(self.precision, other.precision, key=_BEST_FIRST.index)
        return Total(self.count + other.count, worse)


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
    condition: str | None = None
    """A boolean column. A row that is kept is part of the result only if this is true."""
    distinct_counts: Mapping[str, str] = field(default_factory=dict)
    """Columns that the result gains, each with a column of the rows, which has no nulls.

    They give the number of its distinct values among the rows that agree. It rules out pruning.
    """
    is_empty: bool = True
    _pending: list[pa.Table] = field(default_factory=list)
    _pending_bytes: int = 0
    _unpruned: int = 0
    """The most rows that the result had before it was pruned."""
    _resources: ExitStack = field(default_factory=ExitStack)
    _spilled: "_Spilled | None" = None

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self.is_empty = False
            self._pending.append(rows)
            self._pending_bytes += rows.nbytes
        if self._pending_bytes >= _MEMORY_BYTES:
            if self.limit is not None and self.is_prunable:
                rows, count = self._in_memory()
                self._pending, self._unpruned = [rows], max(self._unpruned, count)
                self._pending_bytes = self._pending[0].nbytes
            if self._pending_bytes >= _MEMORY_BYTES // 2:
                self._spill()

    def total(self) -> Total:
        """How many rows the result would have with no limit. Call it before `batches`."""
        if self._spilled:
            self._spill()
            count = self._spilled.count(self._kept_in_sql())
        else:
            count = len(self._kept(pa.concat_tables(self._pending))) if self._pending else 0
        return Total(max(count, self._unpruned), "at least" if self._unpruned else "exact")

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        with self._resources:
            if self._spilled is None:
                yield from self._in_memory()[0].to_batches(_BATCH_ROWS) if self._pending else ()
                return
            self._spill()
            query = f"{self._kept_in_sql()} {_order_by(self.order)}"
            limited = query if self.limit is None else f"{query} LIMIT {self.limit:d}"
            yield from self._spilled.read(limited, [*self.distinct_counts])

    def table(self) -> pa.Table:
        """The whole result, for one that is short. If it is empty, it may have no columns."""
        batches = list(self.batches())
        return pa.Table.from_batches(batches) if batches else pa.table({})

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _in_memory(self) -> tuple[pa.Table, int]:
        """The result, and its length with no limit."""
        rows = pa.concat_tables(self._pending).combine_chunks()
        kept = self._kept(rows)
        keys = rows.select([*self.order]).take(kept["position"])
        first = kept.take(pc.sort_indices(keys, [*self.order.items()])[: self.limit])
        result = rows.take(first["position"])
        for name in self.distinct_counts:
            result = result.append_column(name, first[name])
        return result, len(kept)

    def _kept(self, rows: pa.Table) -> pa.Table:
        """The `position` and the counts of each row of the result, but for the limit."""
        grouped = pc.sort_indices(
            rows, [*((n, ASCENDING) for n in self.identity), *self.preference.items()]
        )
        is_first = np.arange(len(rows)) == 0
        for column in rows.select(self.identity).take(grouped).columns:
            is_first[1:] |= pc.not_equal(column[1:], column[:-1]).to_numpy()
        kept = pa.table({"position": grouped.filter(is_first)})
        for name, counted in self.distinct_counts.items():
            values = rows[counted].combine_chunks().dictionary_encode().take(grouped)
            size, groups = len(values.dictionary), is_first.cumsum() - 1
            pairs = np.unique(groups * size + values.indices.to_numpy())
            kept = kept.append_column(name, pa.array(np.bincount(pairs // size)))
        return kept.filter(rows[self.condition].take(kept["position"])) if self.condition else kept

    def _kept_in_sql(self) -> str:
        group = f"PARTITION BY {', '.join(self.identity)}"
        counts = "".join(
            f", count(DISTINCT {counted}) OVER ({group}) AS {name}"
            for name, counted in self.distinct_counts.items()
        )
        is_first = f"1 = row_number() OVER ({group} {_order_by(self.preference)})"
        return f"SELECT *{counts} FROM found QUALIFY {is_first} AND {self.condition or 'true'}"

    def _spill(self) -> None:
        if self._pending:
            rows = pa.concat_tables(self._pending)
            keys = list(dict.fromkeys([*self.identity, *self.preference, *self.order]))
            keys += [self.condition] if self.condition else []
            self._spilled = self._spilled or _Spilled(rows.schema, keys, self._resources)
            self._spilled.add(rows)
            self._pending, self._pending_bytes = [], 0


class _Spilled:
    """Rows in the DuckDB table `found`. Of a large row it has only the keys and a file offset."""

    def __init__(self, schema: pa.Schema, keys: Sequence[str], resources: ExitStack) -> None:
        # Imported late, as that and connecting take longer than a whole lookup.
        from ctingest_shared.duckdb import out_of_space, scratch_database

        self._schema, self._keys = schema, keys
        self._guard = partial(out_of_space, "sorting the results", "narrow the search")
        with self._guard():
            self._db: Connection = resources.enter_context(
                scratch_database("400MB", preserve_insertion_order=False, threads=2)
            )
            self._file: IO[bytes] = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._db.register(
                "pending", schema.append(pa.field("file_offset", pa.int64())).empty_table()
            )
            self._db.execute("CREATE TABLE found AS FROM pending")

    def add(self, rows: pa.Table) -> None:
        is_large = _row_bytes(rows) > _LARGE_ROW_BYTES
        with self._guard():
            if is_large.any():
                large = rows.filter(is_large)
                offsets = pa.array(map(self._set_aside, large.to_batches(1)), pa.int64())
                self._insert(large.select(self._keys).append_column("file_offset", offsets))
                rows = rows.filter(~is_large)
            self._insert(rows)

    def count(self, query: str) -> int:
        with self._guard():
            return int(self._db.sql(f"SELECT count(*) FROM ({query})").fetchall()[0][0])

    def read(self, query: str, added: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The query gives the columns of `found`, and those that are `added`."""
        with self._guard():
            for batch in self._db.sql(query).to_arrow_reader(_BATCH_ROWS):
                offsets, done = batch["file_offset"], 0
                rows = batch.select([*self._schema.names, *added])
                for position in np.flatnonzero(offsets.is_valid()).tolist():
                    yield rows[done:position]
                    self._file.seek(offsets[position].as_py())
                    row = pa.ipc.read_record_batch(pa.ipc.read_message(self._file), self._schema)
                    for name in added:
                        row = row.append_column(name, rows[name][position : position + 1])
                    yield row
                    done = position + 1
                yield rows[done:]

    def _set_aside(self, row: pa.RecordBatch) -> int:
        offset = self._file.tell()
        self._file.write(row.serialize())
        return offset

    def _insert(self, rows: pa.Table) -> None:
        self._db.register("pending", rows)
        self._db.execute("INSERT INTO found BY NAME FROM pending")
        self._db.unregister("pending")


def _row_bytes(rows: pa.Table) -> NDArray[np.float64]:
    """The bytes of each row's text. An item of a list counts for more, as it does in DuckDB."""
    sizes = np.zeros(len(rows))
    for column in rows.columns:
        if pa.types.is_list(column.type):
            items = np.asarray(pc.binary_length(pc.list_flatten(column)).fill_null(0)) + 16
            sizes += np.bincount(np.asarray(pc.list_parent_indices(column)), items, len(rows))
        elif pa.types.is_string(column.type) or pa.types.is_binary(column.type):
            sizes += np.asarray(pc.binary_length(column).fill_null(0))
    return sizes


def _order_by(order: Order) -> str:
    terms = (f"{name} {'DESC' if way == DESCENDING else 'ASC'}" for name, way in order.items())
    return f"ORDER BY {', '.join(terms)}" if order else ""
