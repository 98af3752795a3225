"""Copying rows from a table to a sink."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import trio

from ctingest._base.errors import expected_error
from ctingest._base.spans import canonical_url
from ctingest._contracts.optional import SupportsReplace
from ctingest._contracts.source import Batch
from ctingest._ingest.refetch import replace_rows
from ctingest._ingest.task import cut, cut_stripe
from ctingest._sink.committer import Committer, RunStats
from ctingest._sink.handle import SinkHandle
from ctingest._sink.writer import BatchWriter, WriteResult, regroup
from ctingest.coverage import IndexSet, Keys, first_rows, split_by_url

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
        send, receive = trio.open_memory_channel[Sequence[Batch]](0)

        async def read() -> None:
            with send:
                async for stripe in self.table.stripes(wanted):
                    for keys in cut_stripe(stripe, _WINDOW):
                        await self._read(dict(keys), send)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(read)
                await self._write(receive, committer, on_commit)
        except BaseExceptionGroup as errors:
            raise expected_error(errors) or errors from None

    async def _write(
        self,
        batches: trio.MemoryReceiveChannel[Sequence[Batch]],
        committer: Committer,
        on_commit: Callable[[Keys], None],
    ) -> None:
        results: list[WriteResult] = []
        due = trio.current_time() + _SECONDS_BETWEEN_COMMITS
        async for some in batches:
            results += await self.writer.write_all(some)
            if len(results) >= self.sink.receipts_per_commit or trio.current_time() >= due:
                on_commit(await committer.commit(results))
                results, due = [], trio.current_time() + _SECONDS_BETWEEN_COMMITS
        if results:
            on_commit(await committer.commit(results))

    async def _read(
        self, wanted: dict[str, IndexSet], batches: trio.MemorySendChannel[Sequence[Batch]]
    ) -> None:
        columns, limit = self.writer.projection.recipe.inputs, self.sink.batch_rows
        enough_rows = len(wanted) * (limit or _WINDOW)
        enough_bytes = _BATCH_BYTES * min(len(wanted), 2)

        async def send(held: list[pa.Table], *, is_last: bool) -> list[pa.Table]:
            """Returns the rows that wait."""
            ready, waiting = await trio.to_thread.run_sync(_take_ready, held, wanted, is_last)
            parts = [part for rows in ready for part in regroup([Batch(rows)], limit)]
            for at in range(0, len(parts), self.sink.receipts_per_commit):
                await batches.send(parts[at : at + self.sink.receipts_per_commit])
            return waiting

        held: list[pa.Table] = []
        count = size = 0
        async for stored in self.table.read(dict(wanted), columns):
            held.append(rows := pa.table(stored).select(columns))
            count, size = count + len(rows), size + rows.get_total_buffer_size()
            if count >= enough_rows or size >= enough_bytes:
                held = await send(held, is_last=False)
                count, size = sum(map(len, held)), sum(rows.nbytes for rows in held)
        if held:
            await send(held, is_last=True)


def _take_ready(
    held: list[pa.Table], wanted: dict[str, IndexSet], is_last: bool
) -> tuple[list[pa.Table], list[pa.Table]]:
    """Each log's rows to send now, which leave `wanted`, and its rows that wait.

    A row waits for its log's earlier rows, so that a batch has few spans. If over half of the rows
    would wait, all are sent, which bounds the memory.
    """
    parts = defaultdict(list)
    for url, rows in split_by_url(pa.concat_tables(held, promote_options="permissive")):
        parts[canonical_url(url)].append(rows)
    by_log = {log: _first_of_each(pa.concat_tables(parts[log]), log, wanted[log]) for log in parts}
    counts = {log: _count_before_gap(rows, wanted[log]) for log, rows in by_log.items()}
    if is_last or 2 * sum(counts.values()) < sum(map(len, by_log.values())):
        counts = {log: len(rows) for log, rows in by_log.items()}
    ready, waiting = [], []
    for log, rows in by_log.items():
        ready.append(rows[: counts[log]])
        wanted[log] -= IndexSet.of(ready[-1]["cert_index"])
        # A copy, since a slice would keep the rows that were sent in memory.
        waiting.append(rows.take(np.arange(counts[log], len(rows))))
    return list(filter(len, ready)), list(filter(len, waiting))


def _count_before_gap(rows: pa.Table, wanted: IndexSet) -> int:
    """How many of a log's sorted rows come before the first wanted index that they lack."""
    indexes = np.asarray(rows["cert_index"])
    lacking = wanted - IndexSet.of(indexes)
    return int(indexes.searchsorted(lacking.starts[0])) if lacking else len(rows)


def _first_of_each(rows: pa.Table, log: str, wanted: IndexSet) -> pa.Table:
    """Another program's table may repeat a key, and spell a log's URL in several ways."""
    indexes, positions = first_rows(rows)
    positions = positions[wanted.holds(indexes)]
    if not np.array_equal(positions, np.arange(len(rows))):
        rows = rows.take(positions)
    column = rows.schema.get_field_index("source_url")
    return rows.set_column(column, "source_url", pa.repeat(log, len(rows)))
