"""The two-phase sink: workers write sorted Parquet files, and the driver commits them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack

import pyarrow as pa

from ctingest import Filter, KeepPolicy, Metric, Progress, Span, canonical_url, coverage
from ctingest_delta_sink.files.data_file import DataFile, Keys, Partition, count_bytes, count_rows
from ctingest_delta_sink.files.writing import FileWriter
from ctingest_delta_sink.maintenance import expiry
from ctingest_delta_sink.maintenance.optimizer import Optimizer
from ctingest_delta_sink.table import commits, history, keep_policy, pairing, rows, search
from ctingest_delta_sink.table.metadata import TableFolder, TableMetadataStore
from ctingest_delta_sink.table.snapshot import WRITERS, Table

# In a smaller file, the footer is much of the size.
_TYPICAL_ROWS = 1000


class DeltaSink:
    """If the table is a staging table, `main` is its main table."""

    def __init__(
        self,
        table: Table,
        main: Table | None,
        schema: pa.Schema,
        *,
        is_retention_given: bool = False,
    ) -> None:
        """`schema` is for a table that has to be created, and has no main table."""
        self._table, self._main, self._schema = table, main, schema
        self._policy_names = keep_policy.STAGED if main else keep_policy.OWN
        self._optimizer = Optimizer(table, is_retention_given=is_retention_given)
        self._locks = ExitStack()

    def coverage(self) -> pa.Table:
        self._table.refresh()
        return coverage.to_arrow(self._table.coverage)

    def check_storage(self) -> None:
        self._table.check()

    def exists(self) -> bool:
        return self._table.exists

    def stored_schema(self) -> pa.Schema | None:
        return next((table.schema for table in self._tables if table.open()), None)

    def keep_policy(self) -> KeepPolicy:
        return self._policy_names.read(self._table.properties, self._table)

    def change_keep_policy(
        self, old: KeepPolicy, new: KeepPolicy, below: Mapping[str, int]
    ) -> int | None:
        return expiry.change_policy(self._table, self._policy_names, old, new, below)

    def partitions_in(self, span: Span) -> list[Partition]:
        return [file.partition for file in self._table.files_with(_keys_of(span))]

    def round_floor(self, log: str, index: int) -> int:
        return expiry.round_floor(self._table, log, index)

    def stored_bytes_per_row(self) -> float | None:
        files = [f for t in self._tables for f in t.recent_files if f.rows >= _TYPICAL_ROWS]
        return count_bytes(files) / count_rows(files) if files else None

    def free_bytes(self) -> int | None:
        return self._table.store.free_bytes()

    def notes(self) -> TableMetadataStore:
        return TableMetadataStore(self._table.store)

    def read(self, span: Span, columns: Sequence[str] | None) -> rows.Selection:
        """The rows as of the last `coverage`."""
        return rows.select(self._table, _keys_of(span), columns)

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
        return search.find(self._table, row_filter, columns, files(), None, progress)

    def find_among(
        self,
        keys: Keys,
        row_filter: Filter,
        columns: Sequence[str],
        partition_filter: Callable[[Partition], bool],
        progress: Progress,
    ) -> Iterator[pa.Table]:
        files = [f for f in self._table.files_with(keys) if partition_filter(f.partition)]
        progress.total = (progress.total or 0) + count_rows(files)
        return search.find(self._table, row_filter, columns, files, keys, progress)

    def take(
        self, keys: Keys, columns: Sequence[str], partition_filter: Callable[[Partition], bool]
    ) -> Iterator[pa.Table]:
        files = [f for f in self._table.files_with(keys) if partition_filter(f.partition)]
        return search.take(self._table, keys, columns, files)

    def folder(self, name: str) -> TableFolder:
        return TableFolder(self._table.store, name)

    def bookmark(self) -> str:
        return history.bookmark(self._table)

    def unchanged_since(self, bookmark: str, keys: Keys) -> Keys:
        return history.unchanged_since(self._table, bookmark, keys)

    def latest_version(self) -> tuple[str, int] | None:
        return self._table.state

    def committed_at(self, version: int) -> float | None:
        return history.committed_at(self._table, version)

    def added_in(self, version: int, partition_filter: Callable[[Partition], bool]) -> Keys | None:
        return history.added_in(self._table, version, partition_filter)

    def partition_counts(self) -> Iterator[tuple[str, Partition, int]]:
        for file in self._table.all_files():
            for url, indexes in file.keys.items():
                yield canonical_url(url), file.partition, len(indexes)

    def distinct_keys(self) -> Keys:
        return history.distinct_keys(self._table)

    def scan(
        self,
        logs: Collection[str],
        columns: Sequence[str],
        partition_filter: Callable[[Partition], bool],
        progress: Progress,
    ) -> rows.Scan:
        return rows.scan(self._table, logs, columns, partition_filter, progress)

    def use_version(self, version: int) -> None:
        self._table.pin(version)

    def writer(self) -> FileWriter:
        table, main = self._table, self._main
        self._locks.close()
        self._locks.enter_context(table.store.lock(WRITERS, shared=True))
        if main is None:
            table.ensure(self._schema, {})
            spellings = table.spellings
        else:
            main.refresh()
            table.ensure(main.schema if main.exists else self._schema, pairing.mark(main))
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
            for table in (*self._tables, self._optimizer.table):
                table.txlog.close()

    @property
    def _tables(self) -> list[Table]:
        return [self._table, self._main] if self._main else [self._table]


def _keys_of(span: Span) -> Keys:
    return {span.source_url: coverage.IndexSet.spanning(span.start, span.stop)}
