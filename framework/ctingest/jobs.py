"""For commands that move entries: the source and the sinks that the settings ask for, wired up."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctingest._base.errors import Error, UsageError
from ctingest._base.signals import stoppable
from ctingest._plugin.command import Context
from ctingest._plugin.protocols import Connection, Executor, MetadataStore, Source
from ctingest._plugin.resolve import find_merger, find_route, find_source
from ctingest._sink.handle import SinkHandle, open_sink
from ctingest._sink.metadata import LayeredMetadataStore
from ctingest._sink.projection import find_thinning
from ctingest._sink.writer import BatchWriter
from ctingest._tasks.task import cut
from ctingest._workers.pipeline import Commit, Pipeline, RunStats
from ctingest._workers.pool import in_process_pool, open_pool
from ctingest._workers.scheduler import WorkerScheduler
from ctingest.coverage import IndexSet

__all__ = ["Job", "OpenSink", "RunStats", "SinkHandle", "Tally", "cut", "open_job"]

# Earlier names, which keep working.
OpenSink, Tally = SinkHandle, RunStats

Keys = Mapping[str, IndexSet]


@dataclass(frozen=True)
class Job:
    context: Context
    source: Source
    connection: Connection
    notes: MetadataStore
    sinks: list[SinkHandle]
    """The one to write comes first. Any other only counts as coverage."""

    @property
    def sink(self) -> SinkHandle:
        return self.sinks[0]

    async def coverage(self) -> dict[str, IndexSet]:
        """What all the sinks together hold."""
        held = [await sink.coverage() for sink in self.sinks]
        logs = {url for each in held for url in each}
        return {url: IndexSet.union(each[url] for each in held if url in each) for url in logs}

    async def index_at(self, log: str, time: datetime) -> int:
        if not hasattr(self.connection, "index_at"):
            raise UsageError("this source cannot find a time in its logs; use --from or --last")
        return int(await self.connection.index_at(log, time))

    async def fetch(
        self, gaps: Keys, scribe: BatchWriter, executor: Executor | None = None
    ) -> RunStats:
        """Fetch entries into the sink, committing as they come, until done or interrupted.

        `scribe` is from `sink.writer()`. With no executor, this process does the work.
        """
        gaps = {log: indexes for log, indexes in gaps.items() if indexes}
        if executor is None:
            return await self._pump(
                gaps, in_process_pool(self.connection, scribe, gaps), self.sink.commit
            )
        writes_files = self.sink.has("commit") and self.sink.has("notes")
        parts = self.source, self.connection, self.notes, scribe
        async with open_pool(executor, *parts, gaps, must_see_notes=writes_files) as scheduler:
            return await self._pump(gaps, scheduler, self.sink.commit)

    async def replace(self, wanted: Keys, *, drop: Keys) -> RunStats:
        """Fetch entries again. One commit swaps in those that came, and deletes `drop`."""
        receipts: list[Any] = []

        async def hold(group: Sequence[Any], keys: Keys) -> int:
            receipts.extend(group)
            return sum(map(len, keys.values()))

        scheduler = in_process_pool(self.connection, await self.sink.writer(), wanted)
        tally = await self._pump(wanted, scheduler, hold)
        if tally.failure:
            raise Error(tally.failure)
        came = {log: indexes - tally.outstanding[log] for log, indexes in wanted.items()}
        logs = came.keys() | drop.keys()
        old = {
            log: IndexSet.union(each[log] for each in (came, drop) if log in each) for log in logs
        }
        await self.sink.replace(old, receipts)
        return tally

    async def _pump(self, gaps: Keys, scheduler: WorkerScheduler, commit: Commit) -> RunStats:
        pipeline = Pipeline(scheduler, commit, self.sink.receipts_per_commit, gaps)
        interrupted = "interrupted; run the same command again to carry on"
        return await stoppable(pipeline.run, lambda: pipeline.stop(interrupted))


@asynccontextmanager
async def open_job(context: Context, *, to_sink: bool = False) -> AsyncIterator[Job]:
    route, source = find_route(context, to_sink=to_sink), find_source(context)
    thinning = find_thinning(context, route, source.schema)
    if route.staging:
        route = find_merger(context, route, source).pair()
    async with AsyncExitStack() as stack:
        sinks = []
        # Staging is read first. A merge adds rows to main before it takes them from staging, so in
        # this order a row on the move is seen at least once.
        if route.staging:
            staging = open_sink(route.staging, context, thinning, staging_for=route.main)
            sinks.append(await stack.enter_async_context(staging))
        sinks.append(await stack.enter_async_context(open_sink(route.main, context, thinning)))
        notes = LayeredMetadataStore([await sink.notes() for sink in sinks])
        yield Job(
            context, source, await stack.enter_async_context(source.connect(notes)), notes, sinks
        )
