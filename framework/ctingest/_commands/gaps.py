"""`gaps`: list the entries that `run` would fetch."""

from collections.abc import Iterator

import trio

from ctingest._base.console import first_error
from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._commands.filters import state_sink_filters
from ctingest._config.settings import is_explicit
from ctingest._planning.log_plan import LogPlan
from ctingest._planning.plan import make_plan
from ctingest._plugin.command import Context, Report
from ctingest.jobs import open_job
from ctingest.results import GapsResult


def run(context: Context) -> Report:
    plans = trio.run(_plan, context)
    # A range from flags is not stated as a filter, since the user has just typed it.
    range_settings = ("from", "last", "since", "to")
    implicit = [name for name in range_settings if not is_explicit(context.settings, name)]
    filters = state_sink_filters(context, implicit)
    reachable = [plan for plan in plans if not plan.error]
    entries = sum(len(plan.gaps) for plan in reachable)
    data = {
        "entries": entries,
        "gaps": (Span(plan.source_url, *span) for plan in reachable for span in plan.gaps.spans()),
        "logs": [plan.as_result() for plan in plans],
        "filters": filters,
    }
    failure = first_error(plan.error for plan in plans)
    if context.settings["check"]:
        failure = failure or _check(plans, entries, is_named=bool(context.settings["log"]))
    return Report.of(GapsResult, data, _lines(reachable), failure)


def _check(plans: list[LogPlan], entries: int, *, is_named: bool) -> Error | None:
    if entries:
        remedy = "`ctingest run` with the same flags fetches them"
        return Error(f"{counted(entries)} missing", remedy=remedy)
    if plans and all(plan.start is None for plan in plans) and is_named:
        return Error("none of the named logs has rows to check", remedy="check --log and --table")
    return first_error(
        plan.above.as_error() for plan in plans if plan.above and plan.above.service_has_stopped
    )


async def _plan(context: Context) -> list[LogPlan]:
    async with open_job(context) as job:
        if context.settings["check"]:
            for sink in job.sinks:
                await sink.check_storage()
        return await make_plan(job, to_fetch=False, needs_table=context.settings["check"])


def _lines(plans: list[LogPlan]) -> Iterator[str]:
    for plan in plans:
        yield plan.describe()
        for start, stop in plan.gaps.spans():
            yield f"  [{start}, {stop})  {counted(stop - start, 'entry', 'entries')}"
