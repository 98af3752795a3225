"""Finding a command's consumers, running each in a loop, and ending them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import trio

from ctingest._base.console import first_error, logger
from ctingest._base.errors import Error, Interrupted, expected_error
from ctingest._base.progress import Progress
from ctingest._base.redaction import redact
from ctingest._base.signals import stoppable
from ctingest._base.text import counted
from ctingest._consume.host import ConsumerHost, Following
from ctingest._consume.loop import Loop
from ctingest._contracts.consumer import Check, Consumer, DiskPlan, Metric
from ctingest._plugin.command import Context
from ctingest._plugin.guard import Guard

if TYPE_CHECKING:
    from ctingest._ingest.job import Job

# How long a consumer that hangs may delay the end of a command that is stopped.
_STOP_TIMEOUT = 10.0


@dataclass
class _Runner:
    """One consumer's task."""

    consumer: Consumer
    guard: Guard
    is_open: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)

    async def run(
        self, make_host: Callable[[Job], ConsumerHost], job: Job, is_started: trio.Event
    ) -> None:
        consumer = self.consumer
        async with AsyncExitStack() as stack:
            if is_table := job.sink.table is not None:
                job = await stack.enter_async_context(job.reopened())
            consumer.host = host = make_host(job)
            with self.guard.calling("its consumer"):
                await stack.enter_async_context(consumer.running())
            self.is_open.set()
            with self.scope:
                await is_started.wait()
                if is_table:
                    await host.loop.run(self._wait_until_due, self.catch_up)
                await trio.sleep_forever()

    async def catch_up(self) -> None:
        snapshot = await self.consumer.host.load_snapshot()
        with self.guard.calling("its consumer"):
            await self.consumer.catch_up(snapshot)

    async def _wait_until_due(self) -> None:
        with self.guard.calling("its consumer"):
            await self.consumer.wait_until_due()


class Consumers:
    """The consumers of one command. Enter `running`, `start` them, and then `finish` or `stop`."""

    def __init__(self, consumers: Iterable[tuple[Consumer, str | None]]) -> None:
        """Each is given with the plugin that its errors name, or None if that is built in."""
        self._runners = [_Runner(each, Guard(plugin)) for each, plugin in consumers]
        self._is_started, self._is_stopping = trio.Event(), False

    @classmethod
    def of_command(cls, context: Context, command: str, *others: str) -> Consumers:
        """Those that the plugins offer for a command, or for any of several."""
        found: dict[str, tuple[Consumer, str | None]] = {}
        plugins = context.plugins
        for each in (command, *others):
            for offer in plugins.collect("consumers", settings=context.settings, command=each):
                guard, what = Guard(offer.plugin), "an item from ctingest_consumers"
                consumer = guard.expect(offer.value, Consumer, what)
                name = guard.expect(getattr(consumer, "name", None), str, f"`name` in {what}")
                found[name] = consumer, plugins.owner(offer.plugin)
        return cls(found.values())

    def __bool__(self) -> bool:
        return bool(self._runners)

    @property
    def need_every_row(self) -> bool:
        """Whether any of them, such as a replica, has to see each row that is logged."""
        return any(consumer.lag() is not None for consumer in self._open)

    @asynccontextmanager
    async def running(
        self,
        job: Job,
        *,
        poll: float | None = None,
        following: Following | None = None,
        check_cancelled: Callable[[], None] | None = None,
    ) -> AsyncIterator[None]:
        """Open them all, for the job's sink. `poll` defaults to `--poll`."""

        def make_host(consumer: Consumer, own_job: Job) -> ConsumerHost:
            host = ConsumerHost(
                own_job,
                Loop(consumer.title, consumer.backoff),
                poll or job.context.with_core_settings().settings["poll"],
                following or Following(),
                check_cancelled or self._check_cancelled,
            )
            job.sink.commit_listeners.append(host.record_commit)
            return host

        for runner in list(self._runners):
            if job.staging and runner.consumer.waits_for_merge:
                logger.info("`merge` sends the staged rows to %s", runner.consumer.title)
                self._runners.remove(runner)
        try:
            async with self._reserving(job) as job, trio.open_nursery() as nursery:
                for runner in self._runners:
                    own_host = partial(make_host, runner.consumer)
                    nursery.start_soon(runner.run, own_host, job, self._is_started)
                try:
                    for runner in self._runners:
                        await runner.is_open.wait()
                    yield
                finally:
                    self._interrupt()
                for runner in self._runners:
                    runner.scope.cancel()
        except BaseExceptionGroup as errors:
            if error := expected_error(errors):
                raise error from error.__cause__
            raise

    @asynccontextmanager
    async def _reserving(self, job: Job) -> AsyncIterator[Job]:
        """Yields the job with the settings that the consumers have filled in."""
        with ExitStack() as stack:
            for runner in self._runners:
                with runner.guard.calling("its consumer"):
                    values = stack.enter_context(runner.consumer.reserving(job))
                given = job.context.settings.given
                if unset := {name: values[name] for name in values if name not in given}:
                    job = replace(job, context=job.context.with_settings(unset))
            yield job

    async def start(self) -> None:
        """From now on, each catches up whenever it is due."""
        for runner in self._runners:
            with runner.guard.calling("its consumer"):
                await runner.consumer.start()
        self._is_started.set()

    async def catch_up_once(self) -> None:
        """In place of `start`: have each catch up now, in turn. A failure is raised."""
        for runner in self._runners:
            if runner.consumer.host.table.table is not None:
                await runner.catch_up()

    async def finish(self) -> Error | None:
        """Wait until each has what the table holds now, or has failed for `--retry-for`."""
        failures: list[Error] = []
        with trio.CancelScope() as scope:
            await stoppable(partial(self._finish_all, failures.append), scope.cancel)
        if not scope.cancel_called:
            return first_error(failures)
        self._warn_of_lag()
        return Interrupted()

    async def stop(self) -> None:
        """Give those that need every row a moment for the last commit."""
        self._interrupt()
        if not self._is_started.is_set():
            return
        with trio.move_on_after(_STOP_TIMEOUT):
            async with trio.open_nursery() as nursery:
                for consumer in self._fed:
                    if consumer.lag() is not None and not consumer.host.loop.problem:
                        nursery.start_soon(_finish, consumer)
        self._warn_of_lag()

    async def checks(self, job: Job) -> list[Check]:
        """In place of `running`: what each has to report to `doctor`."""
        found: list[Check] = []
        for runner in self._runners:
            consumer, guard = runner.consumer, runner.guard
            with Check.catching(consumer.title, found), guard.calling("checks()"):
                for check in await consumer.checks(job):
                    found.append(guard.expect(check, Check, "an item from checks()"))
        return found

    async def plan_disk(self, job: Job, plan: DiskPlan) -> DiskPlan:
        """The plan with the effect of each."""
        for runner in self._runners:
            with runner.guard.calling("plan_disk()"):
                changed = await runner.consumer.plan_disk(job, plan)
            plan = runner.guard.expect(changed, DiskPlan, "plan_disk()")
        return plan

    def metrics(self) -> Iterator[Metric]:
        """Those of each one's loop, and its own. Called on another thread."""
        for consumer in self._open:
            loop, labels = consumer.host.loop, {"consumer": redact(consumer.name)}
            yield Metric("consumer_up", "1 if the consumer works", not loop.problem, labels)
            yield Metric("consumer_errors_total", "Failed attempts", loop.failures, labels)
            yield from consumer.metrics()

    def problems(self) -> dict[str, str]:
        """What does not work, and why. Called on another thread."""
        found: dict[str, str] = {}
        for consumer in self._open:
            if problem := consumer.host.loop.problem:
                found[redact(consumer.name)] = problem
            found |= consumer.problems()
        return found

    @property
    def _open(self) -> list[Consumer]:
        return [runner.consumer for runner in self._runners if runner.is_open.is_set()]

    @property
    def _fed(self) -> list[Consumer]:
        return [consumer for consumer in self._open if consumer.host.table.table is not None]

    def _interrupt(self) -> None:
        """Have long work end at its next `check_cancelled`."""
        self._is_stopping = True
        for consumer in self._open:
            consumer.host.loop.is_quiet = True

    def _check_cancelled(self) -> None:
        if self._is_stopping:
            raise Interrupted

    async def _finish_all(self, on_failure: Callable[[Error], None]) -> None:
        async def finish(consumer: Consumer) -> None:
            if problem := await _finish(consumer):
                lag = consumer.lag()
                lack = "is behind" if lag is None else f"lacks {counted(lag, 'row')}"
                on_failure(Error(f"{consumer.title} {lack}: {problem}", remedy=consumer.remedy))

        def total_lag() -> int:
            return sum(consumer.lag() or 0 for consumer in self._fed)

        if not self._fed:
            return
        with Progress("Sending to replicas", 0) as progress:
            async with trio.open_nursery() as nursery:
                for consumer in self._fed:
                    nursery.start_soon(finish, consumer)
                while nursery.child_tasks:
                    progress.total = max(progress.total or 0, lag := total_lag())
                    progress.done = progress.total - lag
                    await trio.sleep(0.05)

    def _warn_of_lag(self) -> None:
        for consumer in self._open:
            if lag := consumer.lag():
                logger.warning("%s still lacks %s", consumer.title, counted(lag, "row"))


async def _finish(consumer: Consumer) -> str | None:
    settings = consumer.host.job.context.with_core_settings().settings
    return await consumer.host.loop.finish(settings["retry-for"])
