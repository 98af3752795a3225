"""`gaps`: list the entries that `run` would fetch."""

from collections.abc import Iterator, Mapping

from ctingest._base.console import first_error
from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._config.filters import state_filters
from ctingest._ingest.plan.departures import Departures
from ctingest._ingest.plan.log_plan import LogPlan
from ctingest._ingest.plan.plan import make_plan
from ctingest._ingest.plan.unstarted import unstarted_logs
from ctingest._plugin.command import Context, Report, streamed
from ctingest.coverage import IndexSet, count_keys
from ctingest.jobs import open_job
from ctingest.results import GapsResult


async def gaps(context: Context, *, check: bool) -> Report[GapsResult]:
    """List the entries that `run` would fetch. With `check`, any of them is a failure."""
    async with open_job(context) as job:
        for sink in job.sinks if check else ():
            await sink.check_storage()
        plans = await make_plan(job, history := Departures(job), to_fetch=False, needs_table=check)
        incomplete = await job.incomplete({plan.source_url for plan in plans})
        unstarted = await unstarted_logs(job, history, plans) if check else []
    # A range from flags is not stated as a filter, since the user has just typed it.
    range_settings = ("from", "last", "since", "to")
    implicit = [name for name in range_settings if not context.settings.is_explicit(name)]
    reachable = [plan for plan in plans if not plan.error]
    result = GapsResult(
        entries=sum(len(plan.gaps) for plan in reachable),
        gaps=streamed(Span(p.source_url, *span) for p in reachable for span in p.gaps.spans()),
        logs=[plan.as_result() for plan in plans],
        filters=state_filters(
            context.settings, [*implicit, *context.plugins.options_of("thinning")]
        ),
        incomplete=count_keys(incomplete),
    )
    failure = first_error(plan.error for plan in plans)
    if check:
        failure = failure or _check(result, plans, unstarted)
    return Report(result, _lines(reachable, incomplete), failure)


def _check(result: GapsResult, plans: list[LogPlan], unstarted: list[str]) -> Error | None:
    remedy = "`ctingest run` with the same flags fetches them"
    if result.entries:
        return Error(f"{counted(result.entries)} missing", remedy=remedy)
    if unstarted and len(unstarted) == len(plans):
        return Error("none of the named logs has rows to check", remedy="check --log and --table")
    if unstarted:
        which = unstarted[0] if len(unstarted) == 1 else f"{len(unstarted):,} of the logs"
        return Error(
            f"there are no rows to check of {which}",
            remedy="check --log and --table, or start with `ctingest run` and --from N or --last N",
        )
    if result.incomplete:
        return Error(
            f"{counted(result.incomplete, 'row is', 'rows are')} incomplete", remedy=remedy
        )
    return first_error(
        plan.above.as_error() for plan in plans if plan.above and plan.above.service_has_stopped
    )


def _lines(plans: list[LogPlan], incomplete: Mapping[str, IndexSet]) -> Iterator[str]:
    for plan in plans:
        yield plan.describe()
        if rows := incomplete.get(plan.source_url):
            yield f"  {counted(len(rows), 'incomplete row')} to fetch again"
        for start, stop in plan.gaps.spans():
            yield f"  [{start}, {stop})  {counted(stop - start, 'entry', 'entries')}"
