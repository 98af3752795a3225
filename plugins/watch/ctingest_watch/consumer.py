"""Watching beside a follower."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
import trio
from trio import to_thread

from ctingest import Backoff, Check, Consumer, Error, Metric, Snapshot, counted, redact
from ctingest.coverage import count_keys, subtract
from ctingest.jobs import Job, LogState, Loop
from ctingest_certificates.patterns.pattern import match_any
from ctingest_search.query.scanning import recipe_for_terms
from ctingest_watch.checker import Checker, look_back
from ctingest_watch.checks import watch_checks
from ctingest_watch.inventory.reminders import Reminders
from ctingest_watch.location import has_table
from ctingest_watch.messages.trouble import TroubleMonitor
from ctingest_watch.scheduling import JudgingSchedule
from ctingest_watch.sink import WatchSink
from ctingest_watch.watcher import Watcher, open_watcher

logger = logging.getLogger("ctingest.watch")

_BACKOFF = Backoff(0.5, 30)
_TICK, _STOP_TIMEOUT, _TROUBLE_AFTER = 1.0, 10.0, 600.0
_LOOKBACK_POLL = 5.0
# Looking for expiring names takes at most a hundredth of the time.
_PAUSE_FOR_EACH_SECOND = 100
_KINDS = ("match", "lookalike", "unparsed", "expiring", "log_trouble", "log_recovered")

Step = Callable[[], Awaitable[object]]


class WatchConsumer(Consumer):
    """Checks new rows. Beside that, it looks back for new items, reports troubles and sends."""

    name = "the watcher"
    backoff = _BACKOFF

    def __init__(self) -> None:
        self._watcher: Watcher
        self._checker: Checker | None = None
        """There is none under `--no-table`, where the sink checks each batch."""
        self._schedule: JudgingSchedule
        self._loops: list[Loop] = []
        self._lookback_rows = 0
        self._has_new_items, self._has_findings = trio.Event(), trio.Event()
        self._stepping = trio.Lock()
        """Held while new rows are checked, so that those of one step are judged in order."""
        self._pause = _TICK

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        job, settings = self.host.job, self.host.job.context.settings
        async with open_watcher(job) as watcher, trio.open_nursery() as senders:
            self._watcher = watcher
            delay = settings["poll"] + settings["commit-every"] + _TICK
            after = settings["trouble-after"]
            after = _TROUBLE_AFTER if after is None else after
            self._schedule = await to_thread.run_sync(JudgingSchedule, watcher, after + delay)
            await self._connect(job)
            troubled = await to_thread.run_sync(watcher.alerts.troubles)
            monitor = TroubleMonitor(after, delay, troubled)
            names = ", ".join(sender.channel.name for sender in watcher.senders)
            logger.info("Watching %s; alerts go to %s", watcher.rules.size, names)
            for sender in watcher.senders:
                senders.start_soon(sender.run)
            async with self._running_loops(monitor):
                yield
            senders.cancel_scope.relative_deadline = _STOP_TIMEOUT
            with trio.move_on_after(_STOP_TIMEOUT / 2), suppress(Error):
                await self._judge_findings()
                await self._report_troubles(monitor)
                if self._checker:
                    await self._checker.save()
            for sender in watcher.senders:
                sender.finish(0)
        for sender in (each for each in watcher.senders if each.waiting):
            waiting = counted(sender.waiting, "alert")
            logger.warning("%s for %s will be sent later", waiting, sender.channel.name)

    async def wait_until_due(self) -> None:
        """A backlog is checked in steps, newest first, so that new rows do not wait for it."""
        if not (self._checker and self._checker.unchecked):
            await self.host.wait_for_commit()

    async def catch_up(self, snapshot: Snapshot) -> None:
        assert self._checker is not None
        # Only the built-in source is known to mark a row that lacks a name.
        own_rows = None if self.host.job.source_guard.plugin else self.host.own_rows
        async with self._stepping:
            await self._checker.step(snapshot, own_rows=own_rows)
            if await self._checker.adopt_items():
                self._has_new_items.set()
        await self._judge_findings()

    def lag(self) -> int:
        return count_keys(subtract(self.host.stored, self._checker.checked)) if self._checker else 0

    def metrics(self) -> Iterator[Metric]:
        watcher = self._watcher
        for reason in _KINDS:
            yield Metric("alerts_total", "Alerts found", watcher.found[reason], {"reason": reason})
        yield Metric("alerts_silenced_total", "Expected certificates", watcher.found["silenced"])
        yield Metric("watch_up", "1 if checking works", not self._own_problem)
        yield Metric("watch_lag_entries", "Rows that are yet to be checked", self.lag())
        yield Metric("watch_lookback_entries", "The same, for new items", self._lookback_rows)
        for sender in watcher.senders:
            labels = {"channel": sender.channel.name}
            yield Metric("channel_up", "1 if the channel works", not sender.problem, labels)
            yield Metric("channel_waiting_alerts", "Alerts in its outbox", sender.waiting, labels)
            yield Metric("channel_alerts_total", "Alerts sent", sender.sent, labels)
            yield Metric("channel_errors_total", "Failed attempts", sender.errors, labels)

    def problems(self) -> dict[str, str]:
        found = {sender.channel.name: sender.problem for sender in self._watcher.senders}
        found |= {loop.title: loop.problem for loop in self._loops}
        found["the watch list"] = self._watcher.rules.problem
        found["the watcher's record"] = self._checker.problem if self._checker else None
        return {name: redact(text) for name, text in found.items() if text}

    async def checks(self, job: Job) -> list[Check]:
        return await watch_checks(job)

    @property
    def _own_problem(self) -> str | None:
        problems = (loop.problem for loop in (self.host.loop, *self._loops))
        return self._watcher.rules.problem or next(filter(None, problems), None)

    async def _connect(self, job: Job) -> None:
        """Arrange for rows to reach the watcher."""
        if not has_table(job):
            sink, token = job.sink.require_support(WatchSink), trio.lowlevel.current_trio_token()
            on_found = partial(token.run_sync_soon, lambda: self._has_findings.set())
            attach = partial(sink.attach, partial(_check_batch, job, self._watcher, on_found))
            await job.sink.call("read its progress", attach)
        else:
            self._checker = Checker(job, self._watcher)
            await self._checker.start()
            self._has_new_items.set()

    @asynccontextmanager
    async def _running_loops(self, monitor: TroubleMonitor) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack, trio.open_nursery() as nursery:

            def start(title: str, wait: Step, work: Step) -> None:
                self._loops.append(loop := Loop(title, _BACKOFF))
                nursery.start_soon(loop.run, wait, work)

            tick = partial(trio.sleep, _TICK)
            apply_rules = partial(to_thread.run_sync, self._watcher.apply_rules)
            start("judging silenced certificates again", tick, apply_rules)
            start("reporting the logs' troubles", tick, partial(self._reload_and_report, monitor))
            start("judging certificates", self._wait_for_findings, self._judge_findings)
            remind = partial(self._remind, Reminders(self.host.job, self._watcher), monitor)
            start("warning of expiry and reporting", self._wait_to_remind, remind)
            if self._checker:
                # It has a handle of its own, so that it does not hold up new rows.
                job = await stack.enter_async_context(self.host.job.reopened())
                start(
                    "checking earlier rows", self._wait_for_new_items, partial(self._look_back, job)
                )
            yield
            nursery.cancel_scope.cancel()

    async def _wait_for_new_items(self) -> None:
        # A failure may have come between adding a lookback and saying so.
        with trio.move_on_after(_LOOKBACK_POLL):
            await self._has_new_items.wait()
        self._has_new_items = trio.Event()

    async def _look_back(self, job: Job) -> None:
        await look_back(job, self._watcher, partial(setattr, self, "_lookback_rows"))
        self._has_findings.set()

    async def _wait_for_findings(self) -> None:
        with trio.move_on_after(_TICK):
            await self._has_findings.wait()
        self._has_findings = trio.Event()

    async def _judge_findings(self) -> None:
        async with self._stepping:
            logs, stored = self.host.following.logs(), self.host.stored
            checked = self._checker.checked if self._checker else stored
            await to_thread.run_sync(self._schedule.run, logs, stored, checked)

    async def _wait_to_remind(self) -> None:
        await trio.sleep(self._pause)

    async def _remind(self, reminders: Reminders, monitor: TroubleMonitor) -> None:
        if self._schedule.has_caught_up:
            began, unread = time.monotonic(), {log or "the watcher" for log in monitor.troubled}
            async with self._stepping:
                await reminders.warn_of_expiry(unread)
                await reminders.report(unread)
            self._pause = min(max(_TICK, _PAUSE_FOR_EACH_SECOND * (time.monotonic() - began)), 600)

    async def _reload_and_report(self, monitor: TroubleMonitor) -> None:
        if await to_thread.run_sync(self._watcher.rules.reload):
            self.host.wake()
        await self._report_troubles(monitor)

    async def _report_troubles(self, monitor: TroubleMonitor) -> None:
        logs = map(self._as_checked, self.host.following.logs())
        for alert in monitor.changes(logs, self._own_problem):
            await to_thread.run_sync(self._watcher.report_trouble, alert)

    def _as_checked(self, log: LogState) -> LogState:
        """A row that is stored and cannot be checked is as bad as one that is missing."""
        if not (self.host.loop.error and self._checker):
            return log
        checked = self._checker.checked.get(log.url)
        return replace(log, complete_to=min(log.complete_to, checked.bounds[1] if checked else 0))


def _check_batch(job: Job, watcher: Watcher, on_found: Callable[[], None], rows: pa.Table) -> None:
    terms = watcher.rules.terms_for(watcher.rules.matcher)
    searched = recipe_for_terms(job, terms)
    whole = job.recipe_for(*watcher.rules.columns)
    assert whole is not None
    if len(found := rows.filter(match_any(terms, searched(rows)))):
        watcher.judge.check(whole(found))
        on_found()
    watcher.checked_rows += len(rows)
