"""A command's open source and sinks."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
)
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import trio

from ctingest._base.errors import Error, Interrupted, UsageError
from ctingest._base.progress import Progress
from ctingest._base.signals import (
    cancel_on_stop_request,
    stoppable,
)
from ctingest._contracts.executor import Executor
from ctingest._contracts.hints import SourceHints, hints_of
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.optional import (
    SupportsMetadata,
)
from ctingest._contracts.sink import TwoPhaseSink
from ctingest._contracts.source import Connection, Source
from ctingest._ingest.pipeline import Pipeline
from ctingest._ingest.refetch import Completer, replace_rows
from ctingest._ingest.workers.pool import Pools, in_process_pool, warn_of_one_process
from ctingest._ingest.workers.scanner import Scanner
from ctingest._ingest.workers.scheduler import WorkerScheduler
from ctingest._plugin.command import Context
from ctingest._plugin.guard import Guard
from ctingest._plugin.resolve import find_merger, find_route, find_source, table_url
from ctingest._plugin.source_handle import SourceHandle, connect
from ctingest._sink.columns.known import KnownColumns
from ctingest._sink.columns.projection import Projection, find_projection
from ctingest._sink.columns.recipe import Recipe
from ctingest._sink.committer import Publish, RunStats
from ctingest._sink.handle import SinkHandle, open_sink
from ctingest._sink.metadata import LayeredMetadataStore
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import IndexSet, Keys, count_keys, intersect, subtract, unite
from ctingest.notes.following import (
    first_due,
    follower_lock,
    is_followed,
    read_ends,
    read_starts,
    state_name,
)
from ctingest.notes.repairs import Incomplete, forget_incomplete, keys_in


@dataclass(frozen=True)
class Job:
    """A connected source and the open sinks. Its async methods need trio."""

    context: Context
    """The command's context."""
    source: Source
    """The source. It may deliver only the columns that the sink needs."""
    connection: Connection
    """The source's connection."""
    notes: MetadataStore
    """The metadata of all the sinks. Writes go to the first."""
    main: SinkHandle
    """The main sink."""
    staging: SinkHandle | None = None
    """If there is one, rows are written to it, and main only counts as coverage."""
    source_guard: Guard = field(default_factory=Guard, repr=False)
    """Names the source's plugin in its errors."""

    @property
    def sink(self) -> SinkHandle:
        """The sink to write."""
        return self.staging or self.main

    @property
    def sinks(self) -> list[SinkHandle]:
        """Staging, if there is any, and then main.

        A merge adds rows to main before it removes them from staging, so in this order a row that
        is being merged is read at least once.
        """
        return [self.staging, self.main] if self.staging else [self.main]

    def with_sink(self, sink: SinkHandle) -> "Job":
        """The same job, with this sink as its only one."""
        return replace(self, main=sink, staging=None)

    @asynccontextmanager
    async def reopened(self) -> AsyncIterator["Job"]:
        """The same job with another handle of `sink`, whose calls do not delay commits."""
        async with self.sink.reopened() as sink:
            yield replace(self, staging=sink) if self.staging else replace(self, main=sink)

    def connect(self, notes: MetadataStore) -> AbstractAsyncContextManager[SourceHandle]:
        """Another connection to the source, which keeps heads and evidence in this store."""
        return connect(self.source, notes, self.source_guard)

    @property
    def logs(self) -> SourceHandle:
        """The connection, with its results checked and its plugin named in errors."""
        return SourceHandle(self.connection, self.source_guard)

    @property
    def choices(self) -> list[str]:
        """The values of the source's own options for selecting logs, such as `--logs`."""
        return sorted(hints_of(self.source, SourceHints).selection())

    def log_url(self, text: str) -> str:
        """The `source_url` for a log as a user writes it."""
        return self.source_guard.proxy(self.source).log_url(text)

    async def coverage(self) -> dict[str, IndexSet]:
        """The indexes of each log that any of the sinks holds."""
        held = [await sink.coverage() for sink in self.sinks]
        return unite(*held)

    async def apply_version(self) -> None:
        """Apply `--at-version`, for a command that only reads."""
        settings = self.context.plugins.settings_for(None, self.context.settings)
        if settings["at-version"] is not None:
            if self.staging:
                raise UsageError("--at-version applies to a main table", remedy="leave staging out")
            await self.sink.use_version(settings["at-version"])

    def recipe_for(self, *names: str) -> Recipe | None:
        """How to get stored or derived columns from the sink's rows. None if there is no way."""
        return self.main.known.recipe_for(names, self.sink.columns)

    async def live_from(self) -> dict[str, int]:
        """For each followed log, the index of the first entry that came after following began."""
        starts = await trio.to_thread.run_sync(read_starts, self.notes)
        return {log: start.live_index for log, start in starts.items()}

    async def has_follower(self) -> bool:
        """Whether any follower is writing the sink."""
        # One that has stored no row yet has no state file, and is known only by its settings.
        named = self.context.with_core_settings().settings["log"]
        lock, notes = follower_lock(state_name(named, self.choices)), self.notes
        return await trio.to_thread.run_sync(lambda: notes.is_locked(lock) or is_followed(notes))

    async def fetch(
        self, gaps: Keys, writer: BatchWriter, executor: Executor | None = None
    ) -> RunStats:
        """Fetch entries into the sink, committing as they arrive, until done or interrupted.

        `writer` is the result of `sink.writer()`. With no executor, this process does the work.
        """
        gaps = {log: indexes for log, indexes in gaps.items() if indexes}
        if executor is None:
            return await self._run(gaps, in_process_pool(self.logs, writer, gaps), self.sink.commit)
        async with self._pools(executor).for_fetching(self.source, writer, gaps) as scheduler:
            return await self._run(gaps, scheduler, self.sink.commit)

    @asynccontextmanager
    async def scanner(self, keys: Keys, window: int) -> AsyncIterator[Scanner]:
        """Prepare to read these keys of the sink, in windows of at most `window` indexes.

        The executor's workers read them, if they can be started.
        """
        async with AsyncExitStack() as stack:
            settings, plugins = self.context.settings, self.context.plugins
            workers = None
            try:
                if offer := plugins.offer("executor", settings=settings):
                    executor = stack.enter_context(closing(offer.guard.proxy(offer.value)))
                    pool = self._pools(executor).for_reading(keys, window)
                    workers = await stack.enter_async_context(pool)
            except* Error as errors:
                # A config file may name a cluster that is up only for `run`.
                warn_of_one_process(errors)
            yield Scanner(self.sink, keys, window, workers)

    async def replace(self, wanted: Keys, *, drop: Keys) -> RunStats:
        """Fetch entries again. One commit replaces the rows that arrived, and deletes `drop`."""
        receipts: list[Any] = []

        async def defer_commit(more: Sequence[Any], keys: Keys, rows: int) -> int:
            receipts.extend(more)
            return rows

        scheduler = in_process_pool(self.logs, await self.sink.writer(), wanted)
        incomplete = await trio.to_thread.run_sync(
            Incomplete.read, store := await self.sink.notes()
        )
        stats = await self._run(wanted, scheduler, defer_commit)
        if stats.error:
            raise stats.error
        fetched = {log: indexes - stats.outstanding[log] for log, indexes in wanted.items()}
        old = {
            log: IndexSet.union(each[log] for each in (fetched, drop) if log in each)
            for log in fetched.keys() | drop.keys()
        }
        await replace_rows(self.sink, old, receipts)
        done = subtract(old, stats.to_refetch)
        await trio.to_thread.run_sync(forget_incomplete, store, incomplete, done)
        return stats

    async def incomplete(self, logs: Collection[str]) -> dict[str, IndexSet]:
        """The stored rows of these logs that lack details which a later fetch may give."""
        found = []
        for sink in self.sinks:
            records = await trio.to_thread.run_sync(Incomplete.read, await sink.notes())
            if keys := keys_in(each for each in records.values() if each.source_url in logs):
                found.append(intersect(keys, await sink.coverage()))
        return unite(*found)

    async def complete(self, keys: Keys) -> dict[str, IndexSet]:
        """Fetch incomplete rows again, in staging and in main. Returns those that are now whole."""
        with Progress("Completing rows", count_keys(keys)) as progress:
            done = await Completer(self.logs, self.main, progress).run(keys)
            if self.staging:
                with ExitStack() as stack:
                    # A merge would move the old rows to main, and their record would be gone.
                    lock = (await self.sink.notes()).lock("merge")
                    if await trio.to_thread.run_sync(stack.enter_context, lock):
                        done = unite(
                            done, await Completer(self.logs, self.sink, progress).run(keys)
                        )
        return done

    async def closed_size(self, log: str, stored: IndexSet) -> int | None:
        """The size of a log that has closed, if nothing more is due from it. It is not asked."""
        floor = self.main.policy.floor_of(log)
        start = (await trio.to_thread.run_sync(read_starts, self.notes)).get(log)
        end = (await trio.to_thread.run_sync(read_ends, self.notes)).get(log)
        if end and end.is_given_up:
            return stored.bounds[1] if stored else floor
        if (size := end.size if end else await self.logs.final_size(log)) is None:
            return None
        return (
            None if IndexSet.spanning(first_due(stored, floor, start) or 0, size) - stored else size
        )

    def _pools(self, executor: Executor) -> Pools:
        has_files = self.sink.supports(TwoPhaseSink) and self.sink.supports(SupportsMetadata)
        settings = self.context.plugins.settings_for(None, self.context.settings)
        return Pools(executor, self.logs, self.notes, settings["retry-for"], has_files)

    async def _run(self, gaps: Keys, scheduler: WorkerScheduler, publish: Publish) -> RunStats:
        pipeline = Pipeline(
            scheduler, publish, self.sink.receipts_per_commit, gaps, self.sink.notes
        )
        return await stoppable(pipeline.run, lambda: pipeline.stop(Interrupted()))


@asynccontextmanager
async def open_job(context: Context, *, to_sink: bool = False) -> AsyncIterator[Job]:
    """Open the source and the sinks. With `to_sink`, `--sink` wins over any `--table`."""
    ours = context.with_core_settings()
    route, (source, guard) = find_route(ours, to_sink=to_sink), find_source(ours)
    known = KnownColumns(ours.plugins, source, guard)
    projection = Projection(known.standard)
    if ours.has_projection:
        projection = find_projection(
            ours.plugins, ours.settings, known, known.standard, "the source"
        )
    if projection.filter and (route.main != ours.settings["sink"] or route.staging):
        remedy = 'add one, without staging, or set it for a replica under [replica."URL"]'
        raise UsageError("a filter only applies to what a --sink receives", remedy=remedy)
    if route.staging:
        _, route, _ = find_merger(ours, route, source)
    async with AsyncExitStack() as stack:
        staging = None
        if route.staging:
            opening = open_sink(route.staging, ours, projection, known, staging_for=route.main)
            staging = await stack.enter_async_context(opening)
            projection = staging.projection
        main = await stack.enter_async_context(open_sink(route.main, ours, projection, known))
        written = staging or main
        source = known.source_for(written.projection.needs)
        written.feed_from(source.schema, "the source")
        metadata = LayeredMetadataStore([await sink.notes() for sink in (staging, main) if sink])
        handle = await stack.enter_async_context(connect(source, metadata, guard))
        with cancel_on_stop_request():
            yield Job(context, source, handle.connection, metadata, main, staging, guard)


@asynccontextmanager
async def open_table(
    context: Context, url: str | None = None, schema: pa.Schema | None = None
) -> AsyncIterator[Job]:
    """Open the source and `--table`, or another sink, with no staging and with all its columns.

    If the table is yet to be created, it counts as having `schema`.
    """
    ours = context.with_core_settings()
    source, guard = find_source(ours)
    known = KnownColumns(ours.plugins, source, guard)
    projection = Projection(schema or known.standard)
    async with open_sink(url or table_url(ours), ours, projection, known) as table:
        notes = await table.notes()
        async with connect(source, notes, guard) as handle:
            with cancel_on_stop_request():
                yield Job(context, source, handle.connection, notes, table, None, guard)
