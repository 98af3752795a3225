"""`ctingest run`: fetch what is missing."""

import time
from dataclasses import asdict

import trio

from ctingest._command import Context, Report
from ctingest._console import counted, log
from ctingest._plan import LogPlan, first_error, make_plan
from ctingest._roles import Missing
from ctingest.jobs import Job, Tally, open_job

_SPANS_SHOWN = 10


def run(context: Context) -> Report:
    return trio.run(_run, context)


async def _run(context: Context) -> Report:
    async with open_job(context) as job:
        plans = await make_plan(job, to_fetch=True)
        tally = await _fetch(job, [plan for plan in plans if not plan.error])
    unreached = [Missing(span, p.error) for p in plans if p.error for span in p.spans or [p.wanted]]
    missing = tally.missing()
    data = {
        "planned": sum(len(plan.gaps) for plan in plans),
        "written": tally.written,
        "unparsed": tally.unparsed,
        "verified": tally.verified.total(),
        "missing": ({**asdict(m.span), "reason": m.reason} for m in sorted(missing + unreached)),
        "logs": [plan.as_json() for plan in plans],
    }
    failure, error = tally.failure or _shortfall(missing), first_error(plans)
    if failure and error:
        log.error("%s", error)
    return Report(data, failure=failure or error)


async def _fetch(job: Job, plans: list[LogPlan]) -> Tally:
    sink = job.sink
    gaps = {plan.source_url: plan.gaps for plan in plans if plan.gaps}
    writer = await sink.writer() if gaps else None
    for plan in plans:
        log.info("%s", plan.describe())
    if writer is None:
        return Tally({})
    log.info("Fetching %s into %s", counted(sum(map(len, gaps.values()))), sink.url)
    began = time.monotonic()
    tally = await job.fetch(gaps, writer)
    wrote = f"Wrote {counted(tally.written)} in {time.monotonic() - began:.1f} s"
    unparsed = f"; {tally.unparsed:,} could not be parsed and are kept raw" * bool(tally.unparsed)
    log.info("%s; %s proved%s", wrote, f"{tally.verified.total():,}", unparsed)
    return tally


def _shortfall(missing: list[Missing]) -> str | None:
    if not missing:
        return None
    total = counted(sum(len(item.span) for item in missing))
    if len(missing) == 1:
        return f"{total} missing in {missing[0].span}: {missing[0].reason}; run again to retry"
    for item in missing[:_SPANS_SHOWN]:
        log.warning("%s is missing: %s", item.span, item.reason)
    return f"{total} missing in {len(missing):,} spans, which --json lists; run again to retry"
