"""The follower: it chooses the logs, runs a tail for each, and connects them to the storage."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import trio

from ctingest import disk
from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._consume.consumers import Consumers
from ctingest._consume.host import Following
from ctingest._contracts.consumer import Metric
from ctingest._ingest.buffer import Buffer
from ctingest._ingest.follow.completion import run_completion
from ctingest._ingest.follow.disk_watch import DiskWatch
from ctingest._ingest.follow.first_start import StartChooser
from ctingest._ingest.follow.selection import LogSelection
from ctingest._ingest.follow.state import FollowerState
from ctingest._ingest.follow.storage import Storage
from ctingest._ingest.follow.tail import LogTail, Position, TailServices
from ctingest._ingest.job import Job
from ctingest._ingest.plan.advice import fill_command
from ctingest._ingest.plan.floors import floor_for, record_floors
from ctingest.coverage import IndexSet
from ctingest.notes.following import follower_lock

_BUFFER_BYTES = 128 << 20
_HEAD_ENTRIES = 1 << 16
_MAX_GAP_TASKS = 8
_REPORT_INTERVAL = 60.0
# A run that checks whether a follower is alive holds its lock for an instant.
_LOCK_TIMEOUT = 1.0


class Follower:
    def __init__(self, job: Job, consumers: Consumers) -> None:
        self.consumers = consumers
        self._job, self._settings = job, job.context.settings
        self._positions: dict[str, Position] = {}
        self._tails: dict[str, LogTail] = {}
        self._logs_in_sink: set[str] = set()
        self._scope, self._stopping = trio.CancelScope(), trio.Event()
        self._state = FollowerState(job)
        self._selection = LogSelection(job, self._state)
        self._start_chooser = StartChooser(job, self._selection, self._state)
        self.storage = Storage(
            job.sink, self._state, self._positions, self._stopping, self._reload_coverage
        )
        self.disk = DiskWatch(
            job, consumers, lambda: self.followed, lambda: self._selection.history.starts
        )
        self._buffer = Buffer(_BUFFER_BYTES, self.storage.store)
        self._for_tails = TailServices(
            source=job.logs,
            poll_interval=self._settings["poll"],
            first_index=self._first_index,
            record_end=self._selection.history.record_end,
            collect=partial(self._buffer.add, within=self._settings["commit-every"]),
            head_task_entries=lambda: min(max(_HEAD_ENTRIES // len(self._tails), 1024), 8192),
            gap_task_slots=trio.CapacityLimiter(_MAX_GAP_TASKS),
        )

    @property
    def followed(self) -> list[Position]:
        return [self._positions[url] for url in list(self._tails)]

    def stop(self) -> None:
        self._stopping.set()
        self._scope.cancel()

    async def run(
        self, metrics: Callable[[], Iterable[Metric]], health: Callable[[], Mapping[str, object]]
    ) -> None:
        """Follow until stopped, or until every log has been stopped."""
        following = Following(
            logs=lambda: [position.state for position in self.followed],
            is_failing_to_commit=lambda: self.storage.commit_error is not None,
            reload=self._reload_coverage,
            health=health,
            metrics=metrics,
            consumer_metrics=self.consumers.metrics,
        )
        async with self.consumers.running(self._job, following=following):
            await self._run()
            await self.consumers.stop()

    async def _run(self) -> None:
        with ExitStack() as stack, self._scope:
            await trio.to_thread.run_sync(self._state.load)
            await self._selection.history.load()
            held = await self._job.coverage()
            self._logs_in_sink = {*held, *self._job.main.policy.floors}
            await self._selection.choose(self._logs_in_sink)
            await trio.to_thread.run_sync(self._state.check_writable)
            await self.storage.open_writer()
            await self._acquire_lock(stack)
            logs = self._selection.selected
            await self._selection.history.give_up(logs, self._logs_in_sink)
            await self._selection.record()
            self._start_chooser.begins_at_head = set(filter(self._selection.is_new, logs))
            await self.consumers.start()
            if self._job.sink.table is not None:
                await self._job.sink.snapshot()  # for any period that --keep has just recorded
            logger.info("Following %s into %s", counted(len(logs), "log"), self._job.sink.url)
            self._job.sink.mention_ledger(held, logs)
            await self._buffer.fill(partial(self._follow, held))

    async def _follow(self, held: dict[str, IndexSet]) -> None:
        async with trio.open_nursery() as nursery:
            self._update_tails(nursery, held)
            nursery.start_soon(self._report_periodically)
            nursery.start_soon(self._reload_coverage_periodically)
            nursery.start_soon(self.disk.run)
            nursery.start_soon(self.storage.retry_failed_saves)
            nursery.start_soon(run_completion, self._job, lambda: list(self._tails))
            while True:
                await trio.sleep(self._settings["list-every"])
                await self._reload_log_list(nursery)

    async def _reload_log_list(self, nursery: trio.Nursery) -> None:
        """Pick up the logs that have joined the list, and notice those that have left."""
        try:
            await self._selection.choose(self._logs_in_sink)
            await self._selection.record()
            has_new_logs = self._selection.selected - self._positions.keys()
            self._update_tails(nursery, await self._job.coverage() if has_new_logs else {})
        except Error as error:
            logger.warning("%s (continuing with the same logs)", error)

    def _update_tails(self, nursery: trio.Nursery, held: dict[str, IndexSet]) -> None:
        """Start a tail for each new log. A removed log's tail stops by itself."""
        selected = self._selection.selected
        logs = selected | (self._tails.keys() or self._selection.history.unfinished(selected, held))
        for url in sorted(logs):
            new = Position(url, held.get(url, IndexSet.empty()), floor=self._floor_of(url))
            position = self._positions.setdefault(url, new)
            if position.is_leaving != (url not in selected):
                position.is_leaving, position.has_ended = url not in selected, False
                if position.is_leaving:
                    logger.info("%s is no longer selected, and is read to its end", url)
            if url not in self._tails:
                self._tails[url] = LogTail(position, self._for_tails)
                nursery.start_soon(self._run_tail, position)

    async def _run_tail(self, position: Position) -> None:
        await self._tails[position.url].run()
        if position.is_finished:
            logger.info("%s is stored to its end, and is no longer followed", position.url)
            del self._tails[position.url]
        if all(position.stopped_by for position in self.followed):
            self.stop()

    async def _first_index(self, url: str, size: int) -> int:
        if url not in (starts := self._selection.history.starts):
            await self._selection.history.save()
            chosen = await self._start_chooser.choose(self._positions[url], size)
            await trio.to_thread.run_sync(chosen.write, self._job.notes, url)
            starts[url] = chosen
        first, position = starts[url].first_index, self._positions[url]
        if not position.floor and (
            floor := await floor_for(self._job, url, first, position.loaded)
        ):
            if self.consumers.need_every_row:  # that is, all since following began
                floor = replace(floor, index=min(floor.index, starts[url].live_index))
            await record_floors(self._job, {url: floor})
            position.floor = floor.index
        start = max(first, position.floor)
        logger.info("%s: the head is at %d; filling any gap from %d on", url, size, start)
        position.first = first
        if older := position.older_gaps:
            span = Span(url, *older.bounds)
            logger.warning(
                "%s: %s missing before following began; fill them with `%s`",
                span,
                counted(len(older)),
                fill_command(self._job.context, span),
            )
        if position.has_rows_to_report:
            # So that a backfill has its ceiling even before our first commit.
            await self.storage.save_state()
        return first

    async def _reload_coverage(self) -> None:
        """Other processes fill gaps too, and rows can be deleted."""
        before = {url: position.committed for url, position in self._positions.items()}
        with suppress(Error):
            found = await self._job.coverage()
            self._logs_in_sink = {*found, *self._job.main.policy.floors}
            for url, committed in before.items():
                stored, floor = found.get(url, IndexSet.empty()), self._floor_of(url)
                self._positions[url].reload(stored, committed, floor)

    def _floor_of(self, url: str) -> int:
        return self._job.main.policy.floor_of(url)

    async def _reload_coverage_periodically(self) -> None:
        interval = min([await sink.coverage_interval() for sink in self._job.sinks])
        while True:
            await trio.sleep(interval)
            await self._reload_coverage()
            with suppress(Error):
                await self._selection.history.save()

    async def _report_periodically(self) -> None:
        while True:
            before = self.storage.stats.written
            await trio.sleep(_REPORT_INTERVAL)
            logger.info(
                "%s in the last minute; %s behind the heads, %s in gaps",
                counted(self.storage.stats.written - before),
                f"{sum(position.lag for position in self.followed):,}",
                f"{sum(len(position.gaps) for position in self.followed):,}",
            )

    async def _acquire_lock(self, stack: ExitStack) -> None:
        async def acquire(name: str) -> bool:
            lock = disk.wait_for_lock(partial(self._job.notes.lock, name), timeout=_LOCK_TIMEOUT)
            return await trio.to_thread.run_sync(stack.enter_context, lock)

        # Two pipes that shared a ledger would each lack what the other was sent.
        if (
            self._job.sink.uses_stdout
            and not self._settings["ledger"]
            and not await acquire("stdout")
        ):
            cause = f"another follower in this folder is writing {self._job.sink.url}"
            raise Error(cause, remedy="give this one its own --ledger FILE")
        if not await acquire(follower_lock(self._state.name)):
            cause = f"a follower of these logs is already writing {self._job.sink.url}"
            raise Error(cause, remedy="stop it first")
