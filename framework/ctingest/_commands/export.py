"""`export`: copy to a sink the rows of the table that it lacks, once or continuously."""

import time
from contextlib import ExitStack, suppress
from functools import partial

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, Interrupted, StdoutClosed, UsageError
from ctingest._base.progress import Progress
from ctingest._base.signals import cancel_on_stop_request, stoppable
from ctingest._base.spans import MAX_INDEX, Span
from ctingest._base.text import counted
from ctingest._commands.filters import state_sink_filters
from ctingest._commands.run import summarize
from ctingest._ingest.plan.plan import find_gaps
from ctingest._plugin.command import Context, Report
from ctingest._plugin.resolve import find_route, find_source, table_url
from ctingest._replicas.copy import Copier
from ctingest._replicas.metadata_copy import copy_notes, copy_settings
from ctingest._replicas.registry import Keys, Record, Registry, Scope
from ctingest._replicas.repairs import Repairs, resend
from ctingest._replicas.replicator import Replicator, feeding, open_origin
from ctingest._replicas.strangers import Pairing
from ctingest._replicas.targets import Target, sink_target
from ctingest._sink.committer import Committer, RunStats
from ctingest._sink.handle import SinkHandle
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import IndexSet, count_keys, unite
from ctingest.monitoring import serve

# The default of `--poll` is meant for logs.
_POLL_INTERVAL = 0.5


def run(context: Context) -> Report:
    if not context.settings["sink"] or find_route(context, to_sink=True).staging:
        remedy = "name one with --sink URL, without staging"
        raise UsageError("export copies --table to a sink", remedy=remedy)
    if context.settings.is_explicit("metrics") and not context.settings["follow"]:
        raise UsageError("--metrics is for an export that keeps running", remedy="add --follow")
    return trio.run(_export, context)


async def _export(context: Context) -> Report:
    settings, (source, guard) = context.settings, find_source(context)
    logs = tuple(sorted({guard.proxy(source).log_url(text) for text in settings["log"]}))
    stop = MAX_INDEX if settings["to"] is None else settings["to"]
    async with open_origin(context, table_url(context)) as (table, origin):
        target = sink_target(context, origin, Scope(logs, settings["from"] or 0, stop))
        filters = state_sink_filters(context, ["log", "from", "to"])
        stats, planned = await (_follow if settings["follow"] else _copy_once)(table, target)
    result, failure = summarize(stats, planned, filters)
    return Report(result, failure=failure)


async def _copy_once(table: SinkHandle, target: Target) -> tuple[RunStats, int]:
    async with target.open(as_replica=False) as sink:
        with cancel_on_stop_request():
            repairs, replaced, gaps, writer = await _prepare(table, sink, target)
        if writer is None:
            logger.info("Nothing to do: %s has every row of %s", sink.url, table.url)
            if await sink.coverage():
                await repairs.mark_as_sent()
            await sink.catch_up()
            await _update_record(table, sink, target)
            return RunStats({}), 0
        wanted = unite(gaps, replaced)
        copier, stats = Copier(table, sink, writer), RunStats(dict(wanted))
        logger.info("Sending %s to %s", counted(count_keys(wanted), "row"), sink.url)
        began, scope = time.monotonic(), trio.CancelScope()

        async def copy(progress: Progress) -> None:
            def on_commit(keys: Keys) -> None:
                progress.done += count_keys(keys)

            try:
                with scope:
                    await resend(copier, replaced, stats, on_commit)
                    await repairs.mark_as_sent()
                    await copier.copy(gaps, Committer(sink.commit, stats), on_commit)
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
    table: SinkHandle, sink: SinkHandle, target: Target
) -> tuple[Repairs, Keys, Keys, BatchWriter | None]:
    """Copy what comes before the rows. Returns the rows to send again, and those to send."""
    registry = Registry(await table.notes())
    while (repairs := await Repairs.read(registry, sink, target)) is None:  # noqa: ASYNC110
        await trio.sleep(_POLL_INTERVAL)
    stored = await _stored(table, target.scope)
    sent = await sink.accounted_for()
    pairing = Pairing(table, sink, target.context, may_have_fed=sent)
    await pairing.check(known := target.scope.of(unite(stored, table.given_up)))
    sent = {log: keys for log, keys in sent.items() if log not in pairing.to_restart}
    sink.mention_ledger(sent, stored)
    replaced, gaps = repairs.among(sent, table), await _plan(target, stored, sent)
    writer = await sink.writer() if replaced or gaps else None
    if writer or sent:
        await pairing.record()
        await copy_notes(table, sink, target, known)
        await copy_settings(table, sink, target)
    return repairs, replaced, gaps, writer


async def _stored(table: SinkHandle, scope: Scope) -> Keys:
    stored = await table.coverage()
    stored = {log: keys for log, keys in stored.items() if log in (scope.logs or stored)}
    if not stored:
        raise Error(f"{table.url} has no rows to export", remedy="check --table and --log")
    if unknown := [log for log in scope.logs if log not in {*stored, *table.policy.floors}]:
        raise Error(f"{table.url} has no rows of {unknown[0]}", remedy="check --log")
    return stored


async def _plan(target: Target, stored: Keys, sent: Keys) -> Keys:
    scope = target.scope
    # What the table lacks cannot be sent, so it counts as covered.
    absent = {log: IndexSet.spanning(scope.start, scope.stop) - k for log, k in stored.items()}
    wanted = [Span(log, scope.start, scope.stop) for log in stored]
    return await find_gaps(target.context, wanted, [sent, absent])


async def _update_record(table: SinkHandle, sink: SinkHandle, target: Target) -> None:
    """If the sink is a replica that nothing is feeding, note what it now has."""
    registry = Registry(await table.notes())
    with suppress(Error):  # the table may be read-only, and an older record does no harm
        record = await trio.to_thread.run_sync(registry.record, target.id)
        if record and record.filter == target.filter:
            sent = await sink.accounted_for()
            current = Record.of(record.name, record.scope, record.filter, sent, None)
            await trio.to_thread.run_sync(registry.save_if_idle, target.id, current)


async def _follow(table: SinkHandle, target: Target) -> tuple[RunStats, int]:
    settings = target.context.settings
    if not await table.coverage() and not await table.exists():
        raise Error(f"there is no table at {table.url}", remedy="check --table")
    poll = settings["poll"] if "poll" in settings.given else _POLL_INTERVAL
    async with feeding(table, [target], poll, ends_with_stdout=True) as replicator:
        (feeder,), stopping = replicator.feeders, trio.Event()
        with ExitStack() as stack:
            if address := settings["metrics"]:
                stack.enter_context(
                    serve(address, replicator.metrics, partial(_health, replicator))
                )
            await replicator.start()
            logger.info("Sending the rows of %s to %s until stopped", table.url, target.url)

            async def wait() -> None:
                await stopping.wait()
                await replicator.stop()

            await stoppable(wait, stopping.set)
    logger.info("Stopped after %s", counted(feeder.stats.written, "row"))
    return feeder.stats, feeder.stats.sent.total()


def _health(replicator: Replicator) -> dict[str, object]:
    problems = replicator.problems()
    return {"healthy": not problems, "replicas": problems}
