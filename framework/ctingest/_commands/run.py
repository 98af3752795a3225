"""`ctingest run`: fetch what is missing."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict

import trio

from ctingest._base.console import counted, logger, redact
from ctingest._planning.plan import first_error, make_plan
from ctingest._plugin.command import Context, Report
from ctingest._plugin.protocols import Missing
from ctingest.coverage import IndexSet
from ctingest.jobs import Job, RunStats, open_job

_SPANS_SHOWN = 10


def run(context: Context) -> Report:
    return trio.run(_run, context)


async def _run(context: Context) -> Report:
    async with open_job(context) as job:
        plans = await make_plan(job, to_fetch=True)
        reached = [plan for plan in plans if not plan.error]
        gaps = {plan.source_url: plan.gaps for plan in reached}
        tally = await fetch(job, gaps, [plan.describe() for plan in reached], spread=True)
    unreached = [Missing(span, p.error) for p in plans if p.error for span in p.spans or [p.wanted]]
    done, error = (
        report(tally, sum(len(plan.gaps) for plan in plans), unreached),
        first_error(plans),
    )
    if done.failure and error:
        logger.error("%s", error)
    return Report(
        {**done.data, "logs": [plan.as_json() for plan in plans]}, failure=done.failure or error
    )


async def fetch(
    job: Job, gaps: Mapping[str, IndexSet], plan: Sequence[str] = (), *, spread: bool = False
) -> RunStats:
    """Say what is about to be done, once the sink is known to take it, and do it.

    With `spread`, an executor may have workers do it.
    """
    total = sum(map(len, gaps.values()))
    writer = await job.sink.writer() if total else None
    if writer is None:
        await job.sink.catch_up()
    for line in plan:
        logger.info("%s", line)
    if writer is None:
        return RunStats({})
    logger.info("Fetching %s into %s", counted(total), job.sink.url)
    began = time.monotonic()
    with ExitStack() as stack:
        offer = spread and job.context.plugins.offer("executor", settings=job.context.settings)
        executor = stack.enter_context(closing(offer.value)) if offer else None
        tally = await job.fetch(gaps, writer, executor)
    remarks = {
        "proved": tally.verified.total(),
        "kept raw, as they could not be parsed": tally.unparsed,
    }
    said = "".join(f"; {count:,} {remark}" for remark, count in remarks.items() if count)
    logger.info("Wrote %s in %.1f s%s", counted(tally.written), time.monotonic() - began, said)
    return tally


def report(tally: RunStats, planned: int, unreached: Sequence[Missing] = ()) -> Report:
    missing = tally.missing()
    data = {
        "planned": planned,
        "written": tally.written,
        "unparsed": tally.unparsed,
        "verified": tally.verified.total(),
        "missing": (
            {**asdict(m.span), "reason": redact(m.reason)} for m in sorted([*missing, *unreached])
        ),
    }
    return Report(data, failure=tally.failure or _shortfall(missing))


def _shortfall(missing: list[Missing]) -> str | None:
    if not missing:
        return None
    total = counted(sum(len(item.span) for item in missing))
    if len(missing) == 1:
        return f"{total} missing in {missing[0].span}: {missing[0].reason}; run again to retry"
    for item in missing[:_SPANS_SHOWN]:
        logger.warning("%s is missing: %s", item.span, item.reason)
    return f"{total} missing in {len(missing):,} spans, which --json lists; run again to retry"
