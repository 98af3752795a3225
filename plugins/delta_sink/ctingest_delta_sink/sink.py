"""The two-phase sink: workers write sorted Parquet files, and the driver commits them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack

import pyarrow as pa

from ctingest import Filter, Metric, Progress, Span, coverage
from ctingest_delta_sink.files.data_file import DataFile, Keys, Partition, count_rows
from ctingest_delta_sink.files.writing import FileWriter
from ctingest_delta_sink.maintenance.optimizer import Optimizer
from ctingest_delta_sink.table import commits, pairing, rows
from ctingest_delta_sink.table.metadata import TableMetadataStore
from ctingest_delta_sink.table.snapshot import WRITERS, Table


class DeltaSink:
    """If the table is a staging table, `main` is its main table."""

    def __init__(self, table: Table, main: Table | None) -> None:
        self._table, self._main = table, main
        self._optimizer = Optimizer(table)
        self._locks = ExitStack()

    def coverage(self) -> pa.Table:
        self._table.refresh()
        return coverage.to_arrow(self._table.coverage)

    def check_storage(self) -> None:
        self._table.check()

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
        partition_filter: Callable[[Partition], bool],
        progress: Progress,
    ) -> Iterator[pa.Table]:
        def files() -> Iterator[DataFile]:
            return (file for file in self._table.all_files() if partition_filter(file.partition))

        progress.total = (progress.total or 0) + count_rows(files())
        return rows.find(self._table, row_filter, columns, files(), progress)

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
        return count_rows(commits.append(self._table, files))

    def replace(self, keys: Keys, receipts: Sequence[list[DataFile]]) -> None:
        commits.replace(self._table, keys, [file for receipt in receipts for file in receipt])

    def optimize(
        self,
        progress: Progress,
        check_cancelled: Callable[[], None],
        retention: float | None,
        incremental: bool,
    ) -> Mapping[str, int]:
        run = self._optimizer.run_for_follower if incremental else self._optimizer.run
        return run(progress, check_cancelled, retention)

    def metrics(self) -> Iterable[Metric]:
        return self._table.txlog.metrics()

    def close(self) -> None:
        with self._locks:
            self._table.finish_writing()
            for table in filter(None, (self._table, self._optimizer.table, self._main)):
                table.txlog.close()
