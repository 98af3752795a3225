"""The `Table`: workers write Parquet files, and the driver commits them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack

import pyarrow as pa

from ctingest import KeepPolicy, Metric, Progress
from ctingest.coverage import Keys
from ctingest_delta_sink.files.data_file import DataFile, count_bytes, count_rows
from ctingest_delta_sink.files.writing import FileWriter
from ctingest_delta_sink.maintenance import old_rows
from ctingest_delta_sink.maintenance.optimizer import Optimizer
from ctingest_delta_sink.table import commits, keep_policy, pairing
from ctingest_delta_sink.table.metadata import TableFolder, TableMetadataStore
from ctingest_delta_sink.table.open_table import WRITERS, OpenTable
from ctingest_delta_sink.table.snapshot import DeltaSnapshot

# In a smaller file, the footer is much of the size.
_TYPICAL_ROWS = 1000


class DeltaSink:
    """If the table is a staging table, `main` is its main table."""

    def __init__(
        self,
        table: OpenTable,
        main: OpenTable | None,
        schema: pa.Schema,
        *,
        is_retention_given: bool = False,
    ) -> None:
        """`schema` is for a table that has to be created, and has no main table."""
        self._table, self._main, self._schema = table, main, schema
        self._policy_names = keep_policy.STAGED if main else keep_policy.OWN
        self._optimizer = Optimizer(table, is_retention_given=is_retention_given)
        self._locks = ExitStack()
        self._latest: DeltaSnapshot | None = None
        self._earlier: list[OpenTable] = []

    def snapshot(self, version: int | None = None) -> DeltaSnapshot:
        table = self._table
        if version is not None:
            self._earlier.append(past := OpenTable(table.store, table.source_schema, table.catalog))
            past.pin(version)
            return DeltaSnapshot(past, self._policy_names)
        table.refresh()
        if not (self._latest and self._latest.is_current):
            self._latest = DeltaSnapshot(table, self._policy_names)
        return self._latest

    def check_storage(self) -> None:
        self._table.check()

    def check_writable(self) -> None:
        self._table.store.check_writable()

    def stored_schema(self) -> pa.Schema | None:
        return next((table.schema for table in self._tables if table.open()), None)

    def change_keep_policy(
        self, old: KeepPolicy, new: KeepPolicy, below: Mapping[str, int]
    ) -> int | None:
        return old_rows.delete_and_set_policy(self._table, self._policy_names, old, new, below)

    def round_floors(self, floors: Mapping[str, int]) -> Mapping[str, int]:
        return old_rows.round_floors(self._table, floors)

    def disk_usage(self) -> tuple[float | None, int | None]:
        # `run` writes sorted files, which are larger until `optimize` has clustered them.
        recent = (file for table in self._tables for file in table.recent_files)
        files = [file for file in recent if file.rows >= _TYPICAL_ROWS and not file.is_clustered]
        per_row = count_bytes(files) / count_rows(files) if files else None
        return per_row, self._table.store.free_bytes()

    def notes(self) -> TableMetadataStore:
        return TableMetadataStore(self._table.store)

    def folder(self, name: str) -> TableFolder:
        return TableFolder(self._table.store, name)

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
        return FileWriter(
            table.store, table.schema, table.partition_by, table.clustering, spellings
        )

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
            for table in (*self._tables, *self._earlier, self._optimizer.table):
                table.txlog.close()

    @property
    def _tables(self) -> list[OpenTable]:
        return [self._table, self._main] if self._main else [self._table]
