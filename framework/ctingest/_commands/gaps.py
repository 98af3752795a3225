"""`gaps`: list the entries that `run` would fetch."""

from collections.abc import Iterator

import trio

from ctingest._base.console import first_error
from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._planning.plan import LogPlan, make_plan
from ctingest._plugin.command import Context, Report
from ctingest.jobs import open_job
from ctingest.results import GapsResult


def run(context: Context) -> Report:
    plans = trio.run(_plan, context)
    reachable = [plan for plan in plans if not plan.error]
    entries = sum(len(plan.gaps) for plan in reachable)
    data = {
        "entries": entries,
        "gaps": (Span(plan.source_url, *span) for plan in reachable for span in plan.gaps.spans()),
        "logs": [plan.as_result() for plan in plans],
    }
    failure = first_error(plan.error for plan in plans)
    if entries and context.settings["check"] and not failure:
        remedy = "`ctingest run` with the same flags fetches them"
        failure = Error(f"{counted(entries)} missing", remedy=remedy)
    return Report.of(GapsResult, data, _lines(reachable), failure)


async def _plan(context: Context) -> list[LogPlan]:
    async with open_job(context) as job:
        return await make_plan(job, to_fetch=False)


def _lines(plans: list[LogPlan]) -> Iterator[str]:
    for plan in plans:
        yield plan.describe()
        for start, stop in plan.gaps.spans():
            yield f"  [{start}, {stop})  {counted(stop - start)}"
