"""The pipeline of `run`: workers fetch and write, and the driver commits their receipts.

    gaps ─► tasks ─► source.fetch ─► channel ─► writer.write ─► channel ─► sink.commit
                     └──────────── on a worker ────────────┘

The channels have no buffer, so a slow sink slows the writers, and they slow the source. If a
worker dies, the entries that it has sent no receipt for are requeued.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import trio

from ctingest._base.errors import Error, StdoutClosed, expected_error
from ctingest._base.progress import Progress
from ctingest._base.spans import Span
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.source import Missing
from ctingest._ingest.runner import Event
from ctingest._ingest.task import TaskQueue
from ctingest._ingest.workers.remote import WorkerLost
from ctingest._ingest.workers.scheduler import Worker, WorkerScheduler
from ctingest._sink.committer import Committer, Publish, RunStats
from ctingest._sink.writer import WriteResult
from ctingest.coverage import IndexSet

# A log that yields no entry for this many tasks in a row is given up, however large it is.
_MAX_EMPTY_TASKS = 8


@dataclass
class _TaskProgress:
    fetched: int = 0
    written: IndexSet = field(default_factory=IndexSet.empty)
    missing: list[Span] = field(default_factory=list)


class Pipeline:
    def __init__(
        self,
        scheduler: WorkerScheduler,
        publish: Publish,
        receipts_per_commit: int,
        gaps: Mapping[str, IndexSet],
        notes: Callable[[], Awaitable[MetadataStore]] | None = None,
    ) -> None:
        self._scheduler, self._gaps = scheduler, gaps
        self._stats = RunStats(dict(gaps))
        self._committer = Committer(publish, self._stats, notes)
        self._receipts_per_commit = receipts_per_commit
        self._unavailable = dict.fromkeys(gaps, IndexSet.empty())
        self._empty_tasks = dict.fromkeys(gaps, 0)
        self._progress = Progress("Fetching", sum(map(len, gaps.values())))
        self._fetching = trio.CancelScope()
        self._send, self._receive = trio.open_memory_channel[WriteResult](0)

    def stop(self, error: Error) -> None:
        """Fetch no more. What has been fetched is still written and committed."""
        self._stats.error = self._stats.error or error
        self._fetching.cancel()

    async def run(self) -> RunStats:
        with self._progress:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._run_stage, self._commit_all)
                with self._send:
                    await self._run_stage(self._fetch_all)
        return self._stats

    async def _run_stage(self, stage: Callable[[], Awaitable[None]]) -> None:
        """After an expected failure in one stage, the other finishes with what it has."""
        try:
            await stage()
        except* Error as errors:
            error = expected_error(errors)
            if error is None or isinstance(error, StdoutClosed):
                raise
            self.stop(error)

    async def _fetch_all(self) -> None:
        with self._fetching:
            async with trio.open_nursery() as nursery:
                for log, gaps in self._gaps.items():
                    queue = TaskQueue(log, gaps, self._scheduler.limits.task_entries)
                    nursery.start_soon(self._fetch_log, queue)

    async def _fetch_log(self, queue: TaskQueue) -> None:
        scheduler = self._scheduler
        async with trio.open_nursery() as nursery:
            # An empty queue can fill again while a worker is on the log, since that one may die.
            while queue or scheduler.is_busy_with(queue.log):
                if queue and (worker := scheduler.assign(queue.log)):
                    nursery.start_soon(self._feed_worker, worker, scheduler.slots[worker], queue)
                else:
                    await scheduler.wait_for_change()

    async def _feed_worker(
        self, worker: Worker, slots: trio.CapacityLimiter, queue: TaskQueue
    ) -> None:
        async def run_tasks() -> None:
            with suppress(WorkerLost):
                while queue:
                    async with slots:
                        if spans := queue.take():
                            await self._run_task(worker, spans, queue)

        async with trio.open_nursery() as nursery:
            for _ in range(self._scheduler.limits.tasks_per_log):
                nursery.start_soon(run_tasks)
        self._scheduler.release(queue.log, worker)

    async def _run_task(self, worker: Worker, spans: list[Span], queue: TaskQueue) -> None:
        log, wanted, task = queue.log, IndexSet.covering(spans), _TaskProgress()
        if not wanted - self._unavailable[log]:
            return
        try:
            fatal = await worker.run(spans, partial(self._on_event, task))
        except WorkerLost:
            # Files with no receipt are never committed, so their entries are fetched again.
            self._progress.done -= task.fetched - len(task.written)
            queue.requeue(wanted - task.written)
            raise
        # A source may report a missing span that extends past the task. Later tasks skip it.
        beyond = [span for span in task.missing if span.stop > spans[-1].stop]
        self._unavailable[log] |= IndexSet.covering(beyond)
        self._empty_tasks[log] = 0 if task.fetched or beyond else self._empty_tasks[log] + 1
        if not fatal and self._empty_tasks[log] >= _MAX_EMPTY_TASKS:
            fatal = (
                "not tried, because a long range before it gave no entries (--from starts later)"
            )
        if fatal:
            self._stats.abandoned.setdefault(log, fatal)
            queue.abandon()

    async def _on_event(self, task: _TaskProgress, event: Event) -> None:
        if isinstance(event, int):
            task.fetched += event
            self._progress.done += event
        elif isinstance(event, Missing):
            task.missing.append(event.span)
            self._stats.given_up.append(event)
        else:
            task.written |= event.indexes
            with suppress(trio.BrokenResourceError):  # the commit stage reports its own failure
                await self._send.send(event)

    async def _commit_all(self) -> None:
        with self._receive:
            async for first in self._receive:
                results = [first]
                with suppress(trio.WouldBlock, trio.EndOfChannel):
                    while len(results) < self._receipts_per_commit:
                        results.append(self._receive.receive_nowait())
                await self._committer.commit(results)
