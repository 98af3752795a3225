"""The two-phase sink: workers write sorted Parquet files, and the driver commits them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa

from ctingest import Error, Filter, Metric, Progress, Span, coverage
from ctingest_delta_sink.schema import conform, with_source_url
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.table import commits, data_files, pairing, rows
from ctingest_delta_sink.table.data_files import DataFile
from ctingest_delta_sink.table.maintenance import Maintenance
from ctingest_delta_sink.table.metadata import TableMetadataStore
from ctingest_delta_sink.table.snapshot import MAINTENANCE, WRITERS, Table


@dataclass(frozen=True)
class FileWriter:
    store: Store
    schema: pa.Schema
    partition_by: list[str]
    spellings: Mapping[str, str]

    def write(self, batch: pa.Table) -> list[DataFile]:
        log = batch["source_url"][0].as_py()
        conformed = conform(with_source_url(batch, self.spellings.get(log, log)), self.schema)
        return data_files.write(self.store, conformed, self.partition_by)


class DeltaSink:
    """If the table is a staging table, `main` is its main table."""

    def __init__(self, table: Table, main: Table | None) -> None:
        self._table, self._main = table, main
        # A second snapshot, because maintenance runs on its own thread, concurrently with commits.
        self._maintained = Table(table.store, table.source_schema, table.catalog)
        self._locks = ExitStack()

    def coverage(self) -> pa.Table:
        self._table.refresh()
        return coverage.to_arrow(self._table.coverage)

    def exists(self) -> bool:
        return self._table.exists

    def notes(self) -> TableMetadataStore:
        return TableMetadataStore(self._table.store)

    def read(self, span: Span, columns: Sequence[str] | None) -> rows.Selection:
        """The rows as of the last `coverage`."""
        keys = {span.source_url: coverage.IndexSet.spanning(span.start, span.stop)}
        return rows.select(self._table, keys, columns)

    defer_read = read

    def find(
        self,
        row_filter: Filter,
        columns: Sequence[str],
        partition_filter: Callable[[Mapping[str, str | None]], bool],
        progress: Progress,
    ) -> Iterator[pa.Table]:
        files = [file for file in self._table.files.values() if partition_filter(file.partition)]
        return rows.find(self._table, row_filter, columns, files, progress)

    def writer(self) -> FileWriter:
        table, main = self._table, self._main
        self._locks.close()
        self._locks.enter_context(table.store.lock(WRITERS, shared=True))
        if main is None:
            table.ensure(table.source_schema, {})
            spellings = table.spellings
        else:
            main.refresh()
            table.ensure(main.schema, pairing.mark(main))
            spellings = main.spellings | table.spellings
        return FileWriter(table.store, table.schema, table.partition_by, spellings)

    def catch_up(self) -> None:
        self._table.txlog.catch_up()

    def commit(self, receipts: Sequence[list[DataFile]]) -> int:
        files = [file for receipt in receipts for file in receipt]
        return data_files.count_rows(commits.append(self._table, files))

    def replace(self, keys: rows.Keys, receipts: Sequence[list[DataFile]]) -> None:
        commits.replace(self._table, keys, [file for receipt in receipts for file in receipt])

    def optimize(
        self,
        progress: Progress,
        check_cancelled: Callable[[], None],
        retention: float | None,
        incremental: bool,
    ) -> Mapping[str, int]:
        table = self._maintained
        maintenance = Maintenance(table, progress, check_cancelled)
        if not table.refresh():
            raise Error(f"there is no table at {table}", remedy="check --table")
        lock = (
            table.store.lock(MAINTENANCE, wait=False)
            if incremental
            else table.acquire_lock(MAINTENANCE, check_cancelled)
        )
        with lock as acquired:
            if acquired:
                with table.store.lock(WRITERS, shared=True):
                    table.refresh()
                    table.txlog.begin_write()
                    maintenance.rewrite_foreign(incremental=incremental)
                    maintenance.compact(incremental=incremental)
                    if not incremental:
                        table.txlog.checkpoint()
                if retention is not None:
                    maintenance.vacuum(retention, incremental=incremental)
        return maintenance.counts

    def metrics(self) -> Iterable[Metric]:
        return self._table.txlog.metrics()

    def close(self) -> None:
        with self._locks:
            for table in filter(None, (self._table, self._maintained, self._main)):
                table.txlog.close()
