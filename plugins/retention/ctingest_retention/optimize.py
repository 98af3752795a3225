"""`optimize`: give up old entries, compact small files, and delete unused ones."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ctingest import Context, Error, Progress, Report, counted, period_text
from ctingest.jobs import Consumers, Job, interruptible, open_job
from ctingest.results import OptimizeResult
from ctingest_retention.compaction import retention_of
from ctingest_retention.keep import Expiry, GivenUp, check_keep, period_of

logger = logging.getLogger("ctingest.retention")

_NOTHING = "With no --keep, no row would be deleted; a dry run does not preview compaction"


async def run(context: Context, *, vacuum: bool) -> Report[OptimizeResult]:
    retention = retention_of(context.settings) if vacuum else None
    async with open_job(context) as job:
        check_keep(job)
        is_dry_run = await _is_dry_run(job)
        counts = Counter[str]()
        expired, lines = await _expire(job, retention, counts, is_dry_run=is_dry_run)
        if is_dry_run:
            return Report(OptimizeResult(0, 0, 0, 0, expired.rows, expired.spans), lines)
        for line in lines:
            logger.info("%s", line)
        counts.update(await interruptible(partial(_maintain, job, retention)))
    result = OptimizeResult(
        removed=counts["removed"],
        added=counts["added"],
        repeats=counts["repeats"],
        vacuumed=counts["vacuumed"],
        deleted=expired.rows,
        given_up=expired.spans,
    )
    logger.info(
        "Rewrote %s as %s, dropped %s, deleted %s",
        counted(result.removed, "file"),
        f"{result.added:,}",
        counted(result.repeats, "duplicate row"),
        counted(result.vacuumed, "unused file"),
    )
    if expired.rows and retention != 0:
        logger.info("`optimize --vacuum` frees the deleted rows' disk once --retention has passed")
    return Report(result)


async def _maintain(
    job: Job, retention: float | None, check_cancelled: Callable[[], None]
) -> Mapping[str, int]:
    consumers = Consumers.of_command(job.context, "optimize")
    async with consumers.running(job, check_cancelled=check_cancelled):
        # Before a vacuum deletes the commits that they have yet to read. If this fails, as when the
        # disk is full, the vacuum may be the remedy, and the second call reports what remains.
        with suppress(Error):
            await consumers.catch_up_once()
        with Progress("Optimizing", 0) as progress:
            counts = await job.sink.optimize(
                progress, check_cancelled, retention, incremental=False
            )
        await consumers.catch_up_once()
    return counts


async def _is_dry_run(job: Job) -> bool:
    """A variable or a key may be meant for `merge`, so it counts only where rows are at stake."""
    settings = job.context.settings
    if not settings["dry-run"] or settings.is_explicit("dry-run") or settings["keep"]:
        return bool(settings["dry-run"])
    await job.sink.coverage()
    return job.sink.policy.period is not None


async def _expire(
    job: Job, retention: float | None, counts: Counter[str], *, is_dry_run: bool
) -> tuple[GivenUp, list[str]]:
    """Returns what went, or would go, and the lines that say so. It may add to `counts`."""
    table, flag, expiry = job.sink, job.context.settings["keep"], Expiry(job)
    if job.staging or table.table is None:
        return GivenUp(), [_NOTHING] if is_dry_run else []
    await table.coverage()
    if not await table.exists():
        raise Error(f"there is no table at {table.url.partition(':')[2]}", remedy="check --table")
    before, period = table.policy.period, period_of(flag, table.policy)
    if is_dry_run:
        _, expired = await expiry.plan(table, period)
    else:
        try:
            expired = await expiry.apply(table, flag)
        except Error:
            if retention is None:
                raise
            expired = await _expire_in_steps(expiry, retention, counts)
    if period is None and before is None:
        return expired, [_NOTHING] if is_dry_run else []
    keep = f"--keep {'forever' if period is None else period_text(period)}"
    delete, give = ("would delete", "would be") if is_dry_run else ("deleted", "is")
    lines = [f"{keep} {delete} {counted(expired.rows, 'row')}"]
    return expired, lines + [f"  {span} {give} given up" for span in expired.spans]


async def _expire_in_steps(expiry: Expiry, retention: float, counts: Counter[str]) -> GivenUp:
    """The disk may be full. Give up whole files and vacuum, to make room for rewriting the rest."""
    job, first = expiry.job, GivenUp()
    flag = job.context.settings["keep"]
    with suppress(Error):
        first = await replace(expiry, incremental=True).apply(job.sink, flag)
    counts.update(await interruptible(partial(_maintain, job, retention)))
    return first.then(await expiry.apply(job.sink, flag))
