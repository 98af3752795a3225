"""Copying rows from a table to a sink."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import trio

from ctingest._base.errors import expected_error
from ctingest._base.spans import Span
from ctingest._contracts.optional import SupportsReplace
from ctingest._contracts.source import Batch
from ctingest._ingest.refetch import replace_rows
from ctingest._ingest.task import cut
from ctingest._sink.committer import Committer, RunStats
from ctingest._sink.handle import SinkHandle
from ctingest._sink.writer import BatchWriter, WriteResult, regroup
from ctingest.coverage import IndexSet, Keys, first_rows

_WINDOW, _BATCH_BYTES = 1 << 15, 64 << 20
_ROWS_PER_REPLACEMENT = 4096
_SECONDS_BETWEEN_COMMITS = 2.0


@dataclass(frozen=True)
class Copier:
    """Sends rows of a table's last loaded snapshot to a sink."""

    table: SinkHandle
    """Where the rows come from."""
    sink: SinkHandle
    """Where they go."""
    writer: BatchWriter
    """The result of `sink.writer()`."""
    stats: RunStats
    """Counts what is committed."""

    async def copy(self, wanted: Keys, on_commit: Callable[[Keys], None]) -> None:
        """Send each wanted row that the table has, once."""
        await self._copy(wanted, Committer(self.sink.commit, self.stats), on_commit)

    async def resend(self, keys: Keys, on_commit: Callable[[Keys], None]) -> None:
        """Send rows that the sink has already. If it can, it replaces its own with them."""
        if not self.sink.supports(SupportsReplace):
            await self.copy(keys, on_commit)
            return
        for log, indexes in keys.items():
            for spans in cut(log, indexes, _ROWS_PER_REPLACEMENT):
                await self._replace(part := {log: IndexSet.covering(spans)})
                on_commit(part)

    async def _replace(self, keys: Keys) -> None:
        receipts: list[Any] = []

        async def defer_commit(more: Sequence[Any], keys: Keys, rows: int) -> int:
            receipts.extend(more)
            return rows

        await self._copy(keys, Committer(defer_commit, self.stats), lambda keys: None)
        await replace_rows(self.sink, keys, receipts)
        self.stats.record(keys)  # the table may have dropped some

    async def _copy(
        self, wanted: Keys, committer: Committer, on_commit: Callable[[Keys], None]
    ) -> None:
        """The next batch is read while one is written."""
        send, receive = trio.open_memory_channel[Batch](0)

        async def read() -> None:
            with send:
                for log, indexes in wanted.items():
                    for spans in cut(log, indexes, _WINDOW):
                        await self._read(log, IndexSet.covering(spans), send)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(read)
                await self._write(receive, committer, on_commit)
        except BaseExceptionGroup as errors:
            raise expected_error(errors) or errors from None

    async def _write(
        self,
        batches: trio.MemoryReceiveChannel[Batch],
        committer: Committer,
        on_commit: Callable[[Keys], None],
    ) -> None:
        results: list[WriteResult] = []
        due = trio.current_time() + _SECONDS_BETWEEN_COMMITS
        async for batch in batches:
            results.append(await self.writer.write(batch))
            if len(results) >= self.sink.receipts_per_commit or trio.current_time() >= due:
                on_commit(await committer.commit(results))
                results, due = [], trio.current_time() + _SECONDS_BETWEEN_COMMITS
        if results:
            on_commit(await committer.commit(results))

    async def _read(
        self, log: str, wanted: IndexSet, batches: trio.MemorySendChannel[Batch]
    ) -> None:
        columns, limit = self.writer.projection.recipe.inputs, self.sink.batch_rows
        held: list[Batch] = []
        count = size = 0
        async for stored in self.table.read(Span(log, *wanted.bounds), columns):
            rows = _first_of_each(pa.table(stored).select(columns), log, wanted)
            wanted -= IndexSet.of(rows["cert_index"])
            held.append(Batch(rows))
            count, size = count + len(rows), size + rows.get_total_buffer_size()
            if count and (count >= (limit or _WINDOW) or size >= _BATCH_BYTES):
                for batch in regroup(held, limit):
                    await batches.send(batch)
                held, count, size = [], 0, 0
        for batch in regroup(held, limit) if count else ():
            await batches.send(batch)


def _first_of_each(rows: pa.Table, log: str, wanted: IndexSet) -> pa.Table:
    """Another program's table may repeat a key, and spell a log's URL in several ways."""
    indexes, positions = first_rows(rows)
    positions = positions[wanted.holds(indexes)]
    if not np.array_equal(positions, np.arange(len(rows))):
        rows = rows.take(positions)
    column = rows.schema.get_field_index("source_url")
    return rows.set_column(column, "source_url", pa.repeat(log, len(rows)))
