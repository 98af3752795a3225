"""The two-phase sink: workers write sorted Parquet files, and the driver commits them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa

from ctingest import Span, coverage
from ctingest_delta_sink import commits, files, pairing, rows
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.notes import TableNotes
from ctingest_delta_sink.schema import conform, respell
from ctingest_delta_sink.store import Store
from ctingest_delta_sink.table import Table

WRITERS = "writers"


@dataclass(frozen=True)
class FileWriter:
    store: Store
    schema: pa.Schema
    partition_by: list[str]
    spellings: Mapping[str, str]

    def write(self, batch: pa.Table) -> list[DataFile]:
        log = batch["source_url"][0].as_py()
        fitted = conform(respell(batch, self.spellings.get(log, log)), self.schema)
        return files.write(self.store, fitted, self.partition_by)


class DeltaSink:
    """`main` is given if the table is staging for another."""

    def __init__(self, table: Table, main: Table | None) -> None:
        self._table, self._main = table, main
        self._locks = ExitStack()

    def coverage(self) -> pa.Table:
        self._table.refresh()
        return coverage.to_arrow(self._table.coverage)

    def notes(self) -> TableNotes:
        return TableNotes(self._table.store)

    def read(self, span: Span, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """The rows as of the last `coverage`."""
        keys = {span.source_url: coverage.IndexSet.spanning(span.start, span.stop)}
        return rows.select(self._table, keys, columns)

    def replace(self, keys: rows.Keys, receipts: Sequence[list[DataFile]]) -> None:
        commits.replace(self._table, keys, [file for receipt in receipts for file in receipt])

    def writer(self) -> FileWriter:
        table, main = self._table, self._main
        # While any writer holds this, a merge that has emptied the table does not delete it.
        self._locks.enter_context(table.store.lock(WRITERS, shared=True))
        if main is None:
            table.ensure(table.source_schema, {})
            spellings = table.spellings
        else:
            main.refresh()
            table.ensure(main.schema, pairing.mark(main))
            spellings = main.spellings | table.spellings
        return FileWriter(table.store, table.schema, table.partition_by, spellings)

    def commit(self, receipts: Sequence[list[DataFile]]) -> int:
        return commits.append(self._table, [file for receipt in receipts for file in receipt])

    def close(self) -> None:
        self._locks.close()
