"""`run`: fetch the missing entries."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress

import trio

from ctingest._base.console import first_error, logger
from ctingest._base.errors import Error, Interrupted
from ctingest._base.signals import stoppable
from ctingest._base.text import counted
from ctingest._config.filters import state_filters
from ctingest._consume.consumers import Consumers
from ctingest._contracts.optional import SupportsReplace
from ctingest._ingest.plan.departures import Departures
from ctingest._ingest.plan.disk_space import report_disk_space
from ctingest._ingest.plan.floors import record_floors
from ctingest._ingest.plan.log_plan import LogPlan
from ctingest._ingest.plan.plan import make_plan
from ctingest._ingest.plan.start import record_cutoff
from ctingest._ingest.plan.unstarted import unstarted_logs
from ctingest._ingest.summary import summarize
from ctingest._plugin.command import Context, Report
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import IndexSet, count_keys, unite
from ctingest.jobs import Job, RunStats, open_job
from ctingest.results import RunResult


async def run(context: Context) -> Report[RunResult]:
    """Fetch the missing entries."""
    consumers = Consumers.of_command(context, "run")
    async with open_job(context) as job, consumers.running(job):
        filters = state_filters(context.settings, context.plugins.options_of("thinning"))
        plans = await make_plan(job, history := Departures(job), to_fetch=True, needs_table=True)
        reachable = [plan for plan in plans if not plan.error]
        has_selection = job.context.settings["log"] or job.choices
        unstarted = await unstarted_logs(job, history, reachable) if has_selection else []
        gaps = {plan.source_url: plan.gaps for plan in reachable}
        earlier = await job.incomplete(gaps.keys())
        writer = await job.sink.writer() if earlier or any(gaps.values()) else None
        if writer is None:
            await job.sink.catch_up()
        if writer or not job.staging:
            await record_floors(job, {p.source_url: p.floor for p in reachable if p.floor})
            await _record_cutoffs(job, reachable)
        if (job.choices or context.settings["give-up"]) and (writer or await job.sink.coverage()):
            await _record_selection(job, history, plans)
        await consumers.start()
        for plan in reachable:
            logger.info("%s", plan.describe())
        await report_disk_space(job, gaps)
        stats = await _fetch(job, gaps, writer) if writer and any(gaps.values()) else RunStats({})
        if earlier and not stats.error:
            stats.error = await _complete(job, earlier)
        incomplete = unite(await job.incomplete({p.source_url for p in plans}), stats.to_refetch)
        lagging = None if isinstance(stats.error, Interrupted) else await consumers.finish()
    unreachable = [plan for plan in plans if plan.error]
    sent, failure = summarize(stats, sum(len(plan.gaps) for plan in plans), filters, unreachable)
    incomplete_rows = stats.incomplete | Counter({k: len(v) for k, v in incomplete.items()})
    logs = [plan.as_result() for plan in plans]
    result = RunResult(**vars(sent), incomplete=incomplete_rows.total(), logs=logs)
    errors = [failure, *(plan.error for plan in plans), lagging, _as_error(incomplete)]
    return Report(result, failure=first_error([*errors, _error_for_unstarted(unstarted)]))


def _error_for_unstarted(logs: Sequence[str]) -> Error | None:
    if not logs:
        return None
    which = logs[0] if len(logs) == 1 else f"{len(logs):,} of the logs"
    return Error(
        f"nothing was fetched from {which}, as there are no rows to catch up from",
        remedy="check --log and --table, or start with --from N or --last N",
    )


async def _record_selection(job: Job, history: Departures, plans: Sequence[LogPlan]) -> None:
    """So that a later run with the same `--logs` finishes a log that has left the list."""
    logs = {plan.source_url for plan in plans if not plan.has_left}
    listed = history.listed_among(logs)
    await history.give_up(listed, await job.coverage() if job.context.settings["give-up"] else ())
    history.add(history.choices, None, listed - history.listed_before())
    await history.save()
    await history.forget_ends(listed)
    for plan in plans:
        if plan.has_left and not plan.error:
            with suppress(Error):  # it stays unfinished
                await history.record_end(plan.source_url, await job.logs.size(plan.source_url))


async def _record_cutoffs(job: Job, plans: Sequence[LogPlan]) -> None:
    """So that answers cover the time of `--since`, even in a log that was quiet just then."""
    if since := job.context.settings["since"]:
        for plan in plans:
            if plan.start and not (plan.floor and plan.start <= plan.floor.index):
                await record_cutoff(job, plan.source_url, plan.start, since.timestamp())


async def _fetch(job: Job, gaps: Mapping[str, IndexSet], writer: BatchWriter) -> RunStats:
    logger.info("Fetching %s into %s", counted(sum(map(len, gaps.values()))), job.sink.url)
    began, context = time.monotonic(), job.context
    with ExitStack() as stack:
        executor = None
        if offer := context.plugins.offer("executor", settings=context.settings):
            executor = stack.enter_context(closing(offer.guard.proxy(offer.value)))
        stats = await job.fetch(gaps, writer, executor)
    counts = {"proved": stats.verified.total(), "could not be parsed": stats.unparsed}
    details = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    logger.info("Wrote %s in %.1f s%s", counted(stats.written), time.monotonic() - began, details)
    if (lasting := stats.incomplete.total() - count_keys(stats.to_refetch)) > 0:
        rows = counted(lasting, "row is", "rows are")
        text = f"{rows} stored without details that the source does not have"
        if job.sink.supports(SupportsReplace):
            text += "; `ctingest verify --deep --repair` fetches them again"
        logger.warning("%s", text)
    return stats


async def _complete(job: Job, keys: Mapping[str, IndexSet]) -> Error | None:
    logger.info("Fetching %s again", counted(count_keys(keys), "incomplete row"))
    try:
        with trio.CancelScope() as scope:
            done = await stoppable(lambda: job.complete(keys), scope.cancel)
            logger.info("Completed %s", counted(count_keys(done), "row"))
    except Error as error:
        return error
    return Interrupted() if scope.cancelled_caught else None


def _as_error(incomplete: Mapping[str, IndexSet]) -> Error | None:
    if not incomplete:
        return None
    rows = counted(count_keys(incomplete), "row is", "rows are")
    return Error(
        f"{rows} stored without details that the log did not serve",
        remedy="run the same command again to complete them",
    )
