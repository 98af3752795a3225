"""Watching beside a follower."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
import trio
from trio import to_thread

from ctingest import Backoff, Error, Metric, counted, redact
from ctingest.coverage import count_keys
from ctingest.jobs import Job, LogState
from ctingest_certificates.patterns.pattern import match_any
from ctingest_watch.checker import Checker, look_back
from ctingest_watch.location import SCHEME
from ctingest_watch.sink import WatchSink
from ctingest_watch.trouble import TroubleMonitor
from ctingest_watch.watcher import Watcher, open_watcher

logger = logging.getLogger("ctingest.watch")

_BACKOFF = Backoff(0.5, 30)
_TICK, _STOP_TIMEOUT, _TROUBLE_AFTER = 1.0, 10.0, 600.0
_LOOKBACK_POLL = 5.0
_KINDS = ("match", "lookalike", "unparsed", "log_trouble", "log_recovered")

Logs = Callable[[], Sequence[LogState]]


class WatchService:
    """A `Service`. Nothing that fails in it stops the follower."""

    def __init__(self) -> None:
        self._watcher: Watcher | None = None
        self._checker: Checker | None = None
        self._errors: dict[str, str] = {}
        self._lookback_rows = 0
        self._is_due, self._has_new_items = trio.Event(), trio.Event()

    @asynccontextmanager
    async def running(self, job: Job, logs: Logs) -> AsyncIterator[None]:
        settings = job.context.settings
        async with AsyncExitStack() as stack:
            self._watcher = watcher = await stack.enter_async_context(open_watcher(job))
            tasks = await self._connect(job, watcher, stack)
            delay = settings["poll"] + settings["commit-every"] + _TICK
            after = settings["trouble-after"]
            troubled = await to_thread.run_sync(watcher.alerts.troubles)
            monitor = TroubleMonitor(_TROUBLE_AFTER if after is None else after, delay, troubled)
            report = partial(self._report_troubles, watcher, monitor, logs)
            tasks["what was silenced"] = partial(self._apply_rules, watcher)
            tasks["the logs' troubles"] = partial(self._tick, watcher, report)
            names = ", ".join(sender.channel.name for sender in watcher.senders)
            logger.info("Watching %s; alerts go to %s", watcher.rules.size, names)
            async with trio.open_nursery() as senders:
                for sender in watcher.senders:
                    senders.start_soon(sender.run)
                async with trio.open_nursery() as nursery:
                    for name, task in tasks.items():
                        nursery.start_soon(self._retrying, name, task)
                    yield
                    nursery.cancel_scope.cancel()
                senders.cancel_scope.relative_deadline = _STOP_TIMEOUT
                with trio.move_on_after(_STOP_TIMEOUT / 2):
                    await self._check_last_rows(report)
                for sender in watcher.senders:
                    sender.finish(0)
            for sender in (each for each in watcher.senders if each.waiting):
                waiting = counted(sender.waiting, "alert")
                logger.warning("%s for %s will be sent later", waiting, sender.channel.name)

    def metrics(self) -> Iterator[Metric]:
        if not (watcher := self._watcher):
            return
        for reason in _KINDS:
            yield Metric("alerts_total", "Alerts found", watcher.found[reason], {"reason": reason})
        yield Metric("alerts_silenced_total", "Expected certificates", watcher.found["silenced"])
        yield Metric("watch_up", "1 if checking works", not (self._errors or watcher.rules.problem))
        lag = count_keys(self._checker.unchecked) if self._checker else 0
        yield Metric("watch_lag_entries", "Rows that are yet to be checked", lag)
        yield Metric("watch_lookback_entries", "The same, for new items", self._lookback_rows)
        for sender in watcher.senders:
            labels = {"channel": sender.channel.name}
            yield Metric("channel_up", "1 if the channel works", not sender.problem, labels)
            yield Metric("channel_waiting_alerts", "Alerts in its outbox", sender.waiting, labels)
            yield Metric("channel_alerts_total", "Alerts sent", sender.sent, labels)
            yield Metric("channel_errors_total", "Failed attempts", sender.errors, labels)

    def problems(self) -> dict[str, str]:
        if not (watcher := self._watcher):
            return {}
        found = {sender.channel.name: sender.problem for sender in watcher.senders}
        found |= {"the watch list": watcher.rules.problem, **self._errors}
        found["the watcher's record"] = self._checker.problem if self._checker else None
        return {name: redact(text) for name, text in found.items() if text}

    async def _connect(
        self, job: Job, watcher: Watcher, stack: AsyncExitStack
    ) -> dict[str, Callable[[], Awaitable[None]]]:
        """Arrange for rows to reach the watcher, and return the tasks that this needs."""
        if job.sink.url.startswith(SCHEME):
            sink = job.sink.require_support(WatchSink)
            attach = partial(sink.attach, partial(_check_batch, job, watcher))
            await job.sink.call("read its progress", attach)
            return {}
        # Each has a handle of its own, so that neither holds up the other or a commit.
        new, earlier = [
            job.with_sink(await stack.enter_async_context(job.sink.reopened())) for _ in range(2)
        ]
        self._checker = Checker(new, watcher)
        await self._checker.start()
        job.sink.commit_listeners.append(lambda: self._is_due.set())
        self._has_new_items.set()
        return {
            "new rows": partial(self._check_new_rows, self._checker),
            "earlier rows": partial(self._look_back, earlier, watcher),
        }

    async def _retrying(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        failures = 0
        while True:
            try:
                await work()
            except Error as error:
                if self._errors.get(name) != error.cause:
                    logger.warning("cannot check %s: %s (it is retried)", name, error.cause)
                self._errors[name], failures = error.cause, failures + 1
                await trio.sleep(_BACKOFF.delay(failures))
            else:
                self._errors.pop(name, None)
                failures = 0

    async def _check_new_rows(self, checker: Checker) -> None:
        if not checker.unchecked:
            with trio.move_on_after(checker.job.context.settings["poll"]):
                await self._is_due.wait()
        self._is_due = trio.Event()
        await checker.step()
        if await checker.adopt_items():
            self._has_new_items.set()

    async def _look_back(self, job: Job, watcher: Watcher) -> None:
        def note(rows: int) -> None:
            self._lookback_rows = rows

        # A failure may have come between adding a lookback and saying so.
        with trio.move_on_after(0 if "earlier rows" in self._errors else _LOOKBACK_POLL):
            await self._has_new_items.wait()
        self._has_new_items = trio.Event()
        await look_back(job, watcher, note)

    async def _apply_rules(self, watcher: Watcher) -> None:
        await to_thread.run_sync(watcher.apply_rules)
        await trio.sleep(_TICK)

    async def _tick(self, watcher: Watcher, report: Callable[[], Awaitable[None]]) -> None:
        await trio.sleep(_TICK)
        if await to_thread.run_sync(watcher.rules.reload):
            self._is_due.set()
        await report()

    async def _report_troubles(self, watcher: Watcher, monitor: TroubleMonitor, logs: Logs) -> None:
        own = watcher.rules.problem or next(iter(self._errors.values()), None)
        for alert in monitor.changes(map(self._as_checked, logs()), own):
            await watcher.report_trouble(alert)

    def _as_checked(self, log: LogState) -> LogState:
        """A row that is stored and cannot be checked is as bad as one that is missing."""
        if "new rows" not in self._errors or not self._checker:
            return log
        checked = self._checker.checked.get(log.url)
        return replace(log, complete_to=min(log.complete_to, checked.bounds[1] if checked else 0))

    async def _check_last_rows(self, report: Callable[[], Awaitable[None]]) -> None:
        """What is left is checked by the next command."""
        with suppress(Error):
            await report()
            if self._checker:
                await self._checker.step()
                await self._checker.save()


def _check_batch(job: Job, watcher: Watcher, rows: pa.Table) -> None:
    terms = watcher.rules.terms_for(watcher.rules.matcher)
    searched = job.recipe_for(*dict.fromkeys(term.column for term in terms))
    whole = job.recipe_for(*watcher.rules.columns)
    assert searched is not None
    assert whole is not None
    if len(found := rows.filter(match_any(terms, searched(rows)))):
        watcher.check(whole(found))
    watcher.checked_rows += len(rows)
