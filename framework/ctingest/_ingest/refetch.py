"""Replacing rows of a sink with entries that were fetched again, so that its copies learn of it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import trio
from trio import to_thread

from ctingest._base.progress import Progress
from ctingest._base.spans import Span
from ctingest._contracts.optional import SupportsReplace
from ctingest._contracts.source import Batch
from ctingest._ingest.task import Task, cut
from ctingest._plugin.source_handle import SourceHandle
from ctingest._sink.handle import SinkHandle
from ctingest._sink.writer import BatchWriter, regroup
from ctingest.coverage import IndexSet, Keys, intersect, unite
from ctingest.notes.repairs import Incomplete, forget_incomplete, keys_in
from ctingest.notes.replicas import ReplicaRegistry

_ROWS_PER_COMMIT = 8192


async def replace_rows(sink: SinkHandle, keys: Keys, receipts: Sequence[Any]) -> None:
    """A sink that cannot replace rows gets a second copy of each."""
    if not sink.supports(SupportsReplace):
        for receipt in receipts:
            await sink.commit([receipt], {}, 0)
        return
    with ExitStack() as stack:
        if sink.table is not None:
            replacing = ReplicaRegistry(await sink.notes()).replacing(keys)
            await to_thread.run_sync(stack.enter_context, replacing)
        await sink.replace(keys, receipts)


@dataclass(frozen=True)
class Completer:
    """Fetches a sink's incomplete rows again, and replaces those that now arrive whole."""

    source: SourceHandle
    sink: SinkHandle
    progress: Progress

    async def run(self, wanted: Keys) -> dict[str, IndexSet]:
        """Returns the rows among `wanted` that it has completed."""
        store, done = await self.sink.notes(), dict[str, IndexSet]()
        records = await to_thread.run_sync(Incomplete.read, store)
        due = intersect(intersect(keys_in(records.values()), wanted), await self.sink.coverage())
        if not due:
            return done
        proved = keys_in(record for record in records.values() if record.is_proved)
        writer = await self.sink.writer()
        try:
            for log, indexes in due.items():
                for spans in cut(log, indexes, _ROWS_PER_COMMIT):
                    done = unite(done, {log: await self._complete(spans, proved.get(log), writer)})
                    self.progress.done += sum(map(len, spans))
        finally:
            with trio.CancelScope(shield=True):
                await to_thread.run_sync(forget_incomplete, store, records, done)
        return done

    async def _complete(
        self, spans: list[Span], proved: IndexSet | None, writer: BatchWriter
    ) -> IndexSet:
        batches: list[Batch] = []

        async def collect(batch: Batch) -> None:
            rejected = IndexSet.of(batch.to_refetch)
            if proved and batch.verified < len(batch.rows):
                rejected |= proved
            if len(rows := batch.rows.filter(pa.array(~rejected.holds(batch.rows["cert_index"])))):
                batches.append(Batch(rows))

        await Task(spans, collect).fetch(self.source)
        if not batches:
            return IndexSet.empty()
        results = [await writer.write(part) for part in regroup(batches, writer.batch_rows)]
        indexes = IndexSet.union(result.indexes for result in results)
        receipts = [receipt for result in results for receipt in result.receipts]
        await replace_rows(self.sink, {spans[0].source_url: indexes}, receipts)
        return indexes
