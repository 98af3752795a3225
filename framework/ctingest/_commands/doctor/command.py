"""The command: it opens what `follow` would, without changing any of it, and gathers the checks."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from tempfile import TemporaryDirectory

from trio import to_thread

from ctingest._base.errors import Error, Interrupted
from ctingest._base.redaction import redact
from ctingest._base.text import counted
from ctingest._commands.doctor import text
from ctingest._commands.doctor.logs import AskedLog, ask_logs, log_checks
from ctingest._commands.doctor.progress import ProgressChecks
from ctingest._consume.consumers import Consumers
from ctingest._contracts.consumer import Check
from ctingest._ingest.estimate.estimate import Estimate, estimate
from ctingest._ingest.follow.loads import loads_of
from ctingest._ingest.follow.selection import LogSelection
from ctingest._ingest.follow.state import FollowerState
from ctingest._ingest.follow.tail import Position
from ctingest._ingest.job import Job, open_job
from ctingest._plugin.command import Context, Report
from ctingest._sink.metadata import ReadOnlyMetadataStore
from ctingest.coverage import IndexSet, Keys, count_keys
from ctingest.monitoring import check_can_serve
from ctingest.results import DoctorResult

# Someone is waiting for the answer, and a follower's patience would keep them for minutes.
_RETRY_FOR = 5.0


async def run(context: Context) -> Report[DoctorResult]:
    # Sinks take `dry-run` to mean that they may create nothing. The JSON is not the follower's.
    changes = {"dry-run": True, "json": False}
    patience = {} if "retry-for" in context.settings.given else {"retry-for": _RETRY_FOR}
    context = replace(context.with_settings(changes | patience), is_follower=True)
    findings = _Findings()
    async with AsyncExitStack() as stack:
        try:
            job = await stack.enter_async_context(_open_for_reading(context))
        except Interrupted:
            raise
        except Error as error:
            findings.checks.append(Check.failed("storage", error))
            job = await stack.enter_async_context(_open_stand_in(context, error))
            await findings.examine(job, has_storage=False)
        else:
            await findings.examine(job, has_storage=True)
    return findings.report()


@asynccontextmanager
async def _open_for_reading(context: Context) -> AsyncIterator[Job]:
    """A job whose source cannot store heads or evidence."""
    async with open_job(context) as job:
        await job.coverage()
        async with job.connect(notes := ReadOnlyMetadataStore(job.notes)) as source:
            yield replace(job, connection=source.connection, notes=notes)


@asynccontextmanager
async def _open_stand_in(context: Context, error: Error) -> AsyncIterator[Job]:
    """An empty table, so that the logs and the other settings can still be checked."""
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        storage = context.plugins.options_of("storage", "staging").items()
        defaults = {name: () if each.repeatable else each.default for name, each in storage}
        stand_in = context.with_settings(defaults | {"table": folder})
        try:
            job = await stack.enter_async_context(_open_for_reading(stand_in))
        except Error:  # the mistake is not in the storage
            raise error from None
        yield job


@dataclass
class _Findings:
    checks: list[Check] = field(default_factory=list)
    logs: list[AskedLog] = field(default_factory=list)
    estimate: Estimate | None = None

    async def examine(self, job: Job, *, has_storage: bool) -> None:
        settings = job.context.settings
        consumers = Consumers.of_command(job.context, "follow", "doctor")
        if has_storage:
            with self.checking("storage"):
                self.checks.append(await _check_storage(job))
        selection = LogSelection(job, state := FollowerState(job))
        with self.checking("state file"):
            await to_thread.run_sync(state.inspect)
        with self.checking("logs"):
            await selection.history.load()
            # With none named, they would be those of the table that cannot be read.
            if has_storage or settings["log"] or job.choices:
                await self._ask_logs(job, selection)
        with self.checking("storage"):
            # Read again, or what was logged while the logs were asked would count as lag.
            stored, starts = await job.coverage(), selection.history.starts
            for log in self.logs:
                _place(log.position, job, stored, selection)
            await self._estimate(job, consumers, stored, selection, has_storage=has_storage)
            if has_storage:
                incomplete = await job.incomplete([log.url for log in self.logs])
                progress = ProgressChecks(job, self.logs, starts, stored, incomplete)
                self.checks += await to_thread.run_sync(progress.run)
        if settings["metrics"] and not await job.has_follower():
            with self.checking("metrics"):
                check_can_serve(settings["metrics"])
                self.checks.append(Check("metrics", True, "their port is free"))
        # What passes with the stand-in may still fail with the real table.
        self.checks += (each for each in await consumers.checks(job) if has_storage or not each.ok)

    def checking(self, name: str) -> AbstractContextManager[None]:
        return Check.catching(name, self.checks)

    async def _ask_logs(self, job: Job, selection: LogSelection) -> None:
        stored = await job.coverage()
        await selection.choose(known := {*stored, *job.main.policy.floors})
        leaving = selection.history.unfinished(selection.selected, stored)
        self.logs = [
            AskedLog(Position(url, stored.get(url, IndexSet.empty())), is_leaving=url in leaving)
            for url in sorted(selection.selected | leaving)
        ]
        await ask_logs(job, self.logs)
        self.checks += log_checks(self.logs)
        selection.history.check_give_up(selection.selected, known)

    async def _estimate(
        self,
        job: Job,
        consumers: Consumers,
        stored: Keys,
        selection: LogSelection,
        *,
        has_storage: bool,
    ) -> None:
        growths = {log.url: log.growth for log in self.logs if log.growth}
        positions, starts = [log.position for log in self.logs], selection.history.starts
        if not (loads := loads_of(positions, growths, starts, job.context.settings)):
            return
        self.estimate = found = await estimate(job, consumers, loads, count_keys(stored))
        if found.disk and has_storage:
            check = found.disk.check()
            if unknown := sum(not (log.growth or log.is_closed) for log in self.logs):
                without = f", not counting {counted(unknown, 'log')} of unknown growth"
                check = replace(check, detail=check.detail + without)
            self.checks.append(check)
        elif found.disk:  # the free space is that of the stand-in
            unlimited = replace(found.disk, free=None, days_until_full=None, choices=[])
            self.estimate = replace(found, disk=unlimited)

    def report(self) -> Report[DoctorResult]:
        found, space = self.estimate, self.estimate.disk if self.estimate else None
        download = found.download_per_day if found else None
        checks = [
            replace(check, detail=redact(check.detail), remedy=redact(check.remedy))
            for check in self.checks
        ]
        result = DoctorResult(
            checks=checks,
            entries_per_day=round(found.entries_per_day) if found else None,
            bytes_per_day=round(space.bytes_per_day) if space else None,
            download_bytes_per_day=None if download is None else round(download),
            free_bytes=space.free if space else None,
            days_until_full=space.days_until_full if space else None,
            choices=space.choices if space else [],
            logs=[log.result() for log in self.logs],
        )
        failure = None
        if failed := [check.name for check in checks if not check.ok]:
            cause = f"{counted(len(failed), 'check')} failed ({', '.join(dict.fromkeys(failed))})"
            failure = Error(cause, remedy="the report has the remedies")
        return Report(result, text.lines(result, found), failure)


async def _check_storage(job: Job) -> Check:
    sink = job.sink
    sink.check_columns()
    await sink.check_writable()
    rows = count_keys(await sink.coverage())
    state = f"has {counted(rows, 'row')}" if rows or await sink.exists() else "is new"
    return Check("storage", True, f"{sink.url} {state}")


def _place(position: Position, job: Job, stored: Keys, selection: LogSelection) -> None:
    """For a log that has rows and was never followed, all its gaps are older ones."""
    url = position.url
    position.loaded = stored.get(url, IndexSet.empty())
    position.floor = job.main.policy.floor_of(url)
    if start := selection.history.starts.get(url):
        position.first = start.first_index
    elif position.loaded:
        position.first = position.top
