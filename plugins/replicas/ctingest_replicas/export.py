"""`export`: copy to a sink the rows of the table that it lacks, once or continuously."""

import logging
import time
from contextlib import ExitStack, suppress
from functools import partial

import trio

from ctingest import (
    MAX_INDEX,
    Context,
    Error,
    Interrupted,
    Progress,
    Report,
    StdoutClosed,
    UsageError,
    counted,
    state_filters,
)
from ctingest.coverage import Keys, count_keys, subtract, unite
from ctingest.jobs import (
    Consumers,
    Copier,
    Destination,
    Job,
    RunStats,
    SinkHandle,
    open_table,
    stoppable,
    summarize,
)
from ctingest.monitoring import serve
from ctingest.notes import ReplicaRecord, ReplicaRegistry, ReplicaScope
from ctingest.results import ExportResult
from ctingest_replicas.histories import HistoryCheck
from ctingest_replicas.metadata_copy import copy_notes, copy_settings
from ctingest_replicas.repairs import Repairs
from ctingest_replicas.replica import Replica, require_readable
from ctingest_replicas.target import Target

logger = logging.getLogger("ctingest.replicas")

# The default of `--poll` is meant for logs.
_POLL_INTERVAL = 0.5


async def run(context: Context, *, sink: str | None, follow: bool) -> Report[ExportResult]:
    settings = context.settings
    if not sink or settings.get("staging-path"):
        remedy = "name one with --sink URL, without staging"
        raise UsageError("export copies --table to a sink", remedy=remedy)
    if settings.is_explicit("metrics") and not follow:
        raise UsageError("--metrics is for an export that keeps running", remedy="add --follow")
    async with open_table(context) as job:
        require_readable(job.main)
        logs = tuple(sorted(set(map(job.log_url, settings["log"]))))
        stop = MAX_INDEX if settings["to"] is None else settings["to"]
        target = Target(
            Destination(context, job.main), ReplicaScope(logs, settings["from"] or 0, stop)
        )
        narrowing = ["log", "from", "to", *context.plugins.options_of("thinning")]
        filters = state_filters(settings, narrowing)
        stats, planned = await (_follow if follow else _copy_once)(job, target)
    result, failure = summarize(stats, planned, filters)
    return Report(result, failure=failure)


async def _copy_once(job: Job, target: Target) -> tuple[RunStats, int]:
    table = job.main
    async with target.destination.open(as_replica=False) as sink:
        repairs, replaced, gaps, copier = await _prepare(job, sink, target)
        if copier is None:
            logger.info("Nothing to do: %s has every row of %s", sink.url, table.url)
            if await sink.coverage():
                await repairs.mark_as_sent()
            await sink.catch_up()
            await _update_record(table, sink, target)
            return RunStats({}), 0
        wanted, stats = copier.stats.planned, copier.stats
        logger.info("Sending %s to %s", counted(count_keys(wanted), "row"), sink.url)
        began, scope = time.monotonic(), trio.CancelScope()

        async def copy(progress: Progress) -> None:
            def on_commit(keys: Keys) -> None:
                progress.done += count_keys(keys)

            try:
                with scope:
                    await copier.resend(replaced, on_commit)
                    await repairs.mark_as_sent()
                    await copier.copy(gaps, on_commit)
            except StdoutClosed:
                raise
            except Error as error:
                stats.error = error

        with Progress("Sending", count_keys(wanted)) as progress:
            await stoppable(partial(copy, progress), scope.cancel)
        await _update_record(table, sink, target)
    stats.error = stats.error or (Interrupted() if scope.cancelled_caught else None)
    logger.info("Wrote %s in %.1f s", counted(stats.written), time.monotonic() - began)
    return stats, count_keys(wanted)


async def _prepare(
    job: Job, sink: SinkHandle, target: Target
) -> tuple[Repairs, Keys, Keys, Copier | None]:
    """Copy what comes before the rows. Returns the rows to send again, and those to send."""
    table, copier = job.main, None
    registry = ReplicaRegistry(await table.notes())
    while (repairs := await Repairs.read(registry, sink, target)) is None:  # noqa: ASYNC110
        await trio.sleep(_POLL_INTERVAL)
    stored = await _stored(table, target.scope)
    sent = await sink.accounted_for()
    histories = HistoryCheck(job, sink, may_have_fed=sent)
    await histories.check(known := target.scope.of(unite(stored, table.given_up)))
    sent = {log: keys for log, keys in sent.items() if log not in histories.to_restart}
    sink.mention_ledger(sent, stored)
    replaced, gaps = repairs.among(sent, table), subtract(target.scope.of(stored), sent)
    if replaced or gaps:
        copier = Copier(table, sink, await sink.writer(), RunStats(unite(gaps, replaced)))
    if copier or sent:
        await histories.record()
        await copy_notes(table, sink, target, known)
        await copy_settings(table, sink, target)
    return repairs, replaced, gaps, copier


async def _stored(table: SinkHandle, scope: ReplicaScope) -> Keys:
    stored = await table.coverage()
    stored = {log: keys for log, keys in stored.items() if log in (scope.logs or stored)}
    if not stored:
        raise Error(f"{table.url} has no rows to export", remedy="check --table and --log")
    if unknown := [log for log in scope.logs if log not in {*stored, *table.policy.floors}]:
        raise Error(f"{table.url} has no rows of {unknown[0]}", remedy="check --log")
    return stored


async def _update_record(table: SinkHandle, sink: SinkHandle, target: Target) -> None:
    """If the sink is a replica that nothing is feeding, note what it now has."""
    registry = ReplicaRegistry(await table.notes())
    with suppress(Error):  # the table may be read-only, and an older record does no harm
        record = await trio.to_thread.run_sync(registry.record, target.id)
        if record and record.filter == target.filter:
            sent = await sink.accounted_for()
            current = ReplicaRecord.of(record.name, record.scope, record.filter, sent, None)
            await trio.to_thread.run_sync(registry.save_if_idle, target.id, current)


class _ExportedReplica(Replica):
    """The `--sink` of `export --follow`, whose settings are the command's own."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.destination.url)
        self._target = target

    def find_target(self) -> Target:
        return self._target

    def on_stdout_closed(self, error: StdoutClosed) -> None:
        raise error


async def _follow(job: Job, target: Target) -> tuple[RunStats, int]:
    table, settings = job.main, job.context.settings
    if not await table.coverage() and not await table.exists():
        raise Error(f"there is no table at {table.url}", remedy="check --table")
    poll = settings["poll"] if "poll" in settings.given else _POLL_INTERVAL
    replica, stopping = _ExportedReplica(target), trio.Event()
    consumers = Consumers([(replica, None)])

    async def feed() -> None:
        await consumers.start()
        logger.info("Sending the rows of %s to %s until stopped", table.url, replica.name)
        await stopping.wait()
        await consumers.stop()

    async with consumers.running(job, poll=poll):
        with ExitStack() as stack:
            if address := settings["metrics"]:
                stack.enter_context(serve(address, consumers.metrics, partial(_health, consumers)))
            await stoppable(feed, stopping.set)
    return replica.stats, replica.stats.sent.total()


def _health(consumers: Consumers) -> dict[str, object]:
    problems = consumers.problems()
    return {"healthy": not problems, "replicas": problems}
