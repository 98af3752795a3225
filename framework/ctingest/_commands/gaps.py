"""`ctingest gaps`: print what `run` would fetch."""

from collections.abc import Iterator

import trio

from ctingest._base.console import counted
from ctingest._planning.plan import LogPlan, first_error, make_plan
from ctingest._plugin.command import Context, Report
from ctingest.jobs import open_job


def run(context: Context) -> Report:
    plans = trio.run(_plan, context)
    reached = [plan for plan in plans if not plan.error]
    entries = sum(len(plan.gaps) for plan in reached)
    data = {
        "entries": entries,
        "gaps": (
            {"source_url": plan.source_url, "start": start, "stop": stop}
            for plan in reached
            for start, stop in plan.gaps.spans()
        ),
        "logs": [plan.as_json() for plan in plans],
    }
    failure = first_error(plans)
    if entries and context.settings["check"] and not failure:
        failure = f"{counted(entries)} missing; `ctingest run` with the same flags fetches them"
    return Report(data, _lines(reached), failure)


async def _plan(context: Context) -> list[LogPlan]:
    async with open_job(context) as job:
        return await make_plan(job, to_fetch=False)


def _lines(plans: list[LogPlan]) -> Iterator[str]:
    for plan in plans:
        yield plan.describe()
        yield from (
            f"  [{start}, {stop})  {counted(stop - start)}" for start, stop in plan.gaps.spans()
        )
