"""The pipeline: workers fetch and write, side by side, and the driver commits their receipts.

    gaps ─► tasks ─► source.fetch ─► channel ─► writer.write ─► channel ─► sink.commit
                     └──────────── on a worker ────────────┘

Neither channel has a buffer, so a slow sink stops the writers and they stop the source.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import trio

from ctingest._base.console import Progress
from ctingest._base.errors import Error, StdoutClosed, flatten_group
from ctingest._base.spans import Span
from ctingest._plugin.protocols import Missing
from ctingest._sink.writer import WriteResult, keys_by_log, receipts_of
from ctingest._tasks.runner import Event
from ctingest._tasks.task import Backlog
from ctingest._workers.remote import WorkerLost
from ctingest._workers.scheduler import Worker, WorkerScheduler
from ctingest.coverage import IndexSet

# A log that yields nothing for this many tasks in a row is given up, however long it is.
_FRUITLESS_TASKS = 8

Commit = Callable[[Sequence[Any], Mapping[str, IndexSet]], Awaitable[int]]


@dataclass
class RunStats:
    """What has been committed, and what is known of the rest."""

    outstanding: dict[str, IndexSet]
    written: int = 0
    unparsed: int = 0
    verified: Counter[str] = field(default_factory=Counter)
    given_up: list[Missing] = field(default_factory=list)
    abandoned: dict[str, str] = field(default_factory=dict)
    failure: str | None = None

    def missing(self) -> list[Missing]:
        """All that was planned and not committed, whether or not the source owned up to it."""
        by_reason: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
        for item in self.given_up:
            by_reason[item.span.source_url][item.reason].append(item.span)
        missing: list[Missing] = []
        for log, rest in self.outstanding.items():
            for reason, spans in by_reason[log].items():
                named = rest & IndexSet.covering(spans)
                missing += (Missing(Span(log, *span), reason) for span in named.spans())
                rest -= named
            reason = self.abandoned.get(log) or self.failure or "the source did not deliver it"
            missing += (Missing(Span(log, *span), reason) for span in rest.spans())
        return sorted(missing)


@dataclass
class _Attempt:
    """What has come of one task so far."""

    fetched: int = 0
    written: IndexSet = field(default_factory=IndexSet.spanning)
    missing: list[Span] = field(default_factory=list)


class Pipeline:
    def __init__(
        self,
        scheduler: WorkerScheduler,
        commit: Commit,
        receipts_per_commit: int,
        gaps: Mapping[str, IndexSet],
    ) -> None:
        self.tally = RunStats(dict(gaps))
        self._scheduler, self._publish, self._receipts_per_commit = (
            scheduler,
            commit,
            receipts_per_commit,
        )
        self._gaps = gaps
        self._lost = dict.fromkeys(gaps, IndexSet.spanning())
        self._progress = Progress("Fetching", sum(map(len, gaps.values())))
        self._fetching = trio.CancelScope()
        self._send, self._receive = trio.open_memory_channel[WriteResult](0)
        self._fruitless = dict.fromkeys(gaps, 0)

    def stop(self, reason: str) -> None:
        """Fetch no more. What is in hand is still written and committed."""
        self.tally.failure = self.tally.failure or reason
        self._fetching.cancel()

    async def run(self) -> RunStats:
        with self._progress:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._guard, self._commit_all)
                with self._send:
                    await self._guard(self._fetch_all)
        return self.tally

    async def _guard(self, stage: Callable[[], Any]) -> None:
        """An expected failure of one stage lets the other finish with what it has."""
        try:
            await stage()
        except* Error as errors:
            if isinstance(error := next(flatten_group(errors)), StdoutClosed):
                raise
            self.stop(str(error))

    async def _fetch_all(self) -> None:
        with self._fetching:
            async with trio.open_nursery() as nursery:
                for log, gaps in self._gaps.items():
                    backlog = Backlog(log, gaps, self._scheduler.limits.task_entries)
                    nursery.start_soon(self._fetch_log, log, backlog)

    async def _fetch_log(self, log: str, backlog: Backlog) -> None:
        scheduler = self._scheduler
        async with trio.open_nursery() as nursery:
            # Until the last worker has left, one may die and give its tasks back.
            while backlog or scheduler.is_busy_with(log):
                if backlog and (worker := scheduler.assign(log)):
                    nursery.start_soon(self._employ, worker, scheduler.slots[worker], backlog)
                else:
                    await scheduler.changed()

    async def _employ(self, worker: Worker, slots: trio.CapacityLimiter, backlog: Backlog) -> None:
        async def lane() -> None:
            with suppress(WorkerLost):
                while backlog:
                    async with slots:
                        if spans := backlog.take():
                            await self._perform(worker, spans, backlog)

        async with trio.open_nursery() as nursery:
            for _ in range(self._scheduler.limits.tasks_per_log):
                nursery.start_soon(lane)
        self._scheduler.release(backlog.log, worker)

    async def _perform(self, worker: Worker, spans: list[Span], backlog: Backlog) -> None:
        log, wanted, attempt = backlog.log, IndexSet.covering(spans), _Attempt()
        if not wanted - self._lost[log]:
            return
        try:
            fatal = await worker.perform(spans, partial(self._hear, attempt))
        except WorkerLost:
            # What it handed in is committed. What it wrote and did not hand in, never is.
            self._progress.done -= attempt.fetched - len(attempt.written)
            backlog.give_back(wanted - attempt.written)
            raise
        # A source that knows of a long loss may say so beyond the task, which spares later ones.
        beyond = [span for span in attempt.missing if span.stop > spans[-1].stop]
        self._lost[log] |= IndexSet.covering(beyond)
        self._fruitless[log] = 0 if attempt.fetched or beyond else self._fruitless[log] + 1
        if not fatal and self._fruitless[log] >= _FRUITLESS_TASKS:
            fatal = "not tried, as nothing came for a long stretch before; --from skips ahead"
        if fatal:
            self.tally.abandoned.setdefault(log, fatal)
            backlog.abandon()

    async def _hear(self, attempt: _Attempt, event: Event) -> None:
        if isinstance(event, int):
            attempt.fetched += event
            self._progress.done += event
        elif isinstance(event, Missing):
            attempt.missing.append(event.span)
            self.tally.given_up.append(event)
        else:
            attempt.written |= event.indexes
            with suppress(trio.BrokenResourceError):  # commits have failed, and that is reported
                await self._send.send(event)

    async def _commit_all(self) -> None:
        with self._receive:
            async for first in self._receive:
                group = [first]
                with suppress(trio.WouldBlock, trio.EndOfChannel):
                    while len(group) < self._receipts_per_commit:
                        group.append(self._receive.receive_nowait())
                await self._commit(group)

    async def _commit(self, group: list[WriteResult]) -> None:
        keys = keys_by_log(group)
        added = await self._publish(receipts_of(group), keys)
        self.tally.written += added
        self.tally.unparsed += sum(item.unparsed for item in group)
        for item in group:
            self.tally.verified[item.log] += item.verified
        for log, indexes in keys.items():
            self.tally.outstanding[log] -= indexes
