"""Finding the logs that catching up has to skip, since they have no rows to start from."""

from contextlib import suppress

import trio

from ctingest._base.errors import Error
from ctingest._ingest.job import Job
from ctingest._ingest.plan.departures import Departures
from ctingest._ingest.plan.log_plan import LogPlan


async def unstarted_logs(job: Job, history: Departures, plans: list[LogPlan]) -> list[str]:
    """The logs that have no rows, unless they show that they have no entry that is due."""
    starts = history.starts
    logs = {plan.source_url for plan in plans if plan.start is None and not plan.floor}

    async def ask(log: str) -> None:
        with suppress(Error):
            if await job.logs.size(log) <= (starts[log].first_index if log in starts else 0):
                logs.remove(log)

    # A list may have an empty log, and a follower an idle one. Any other may be mistyped.
    async with trio.open_nursery() as nursery:
        for log in history.listed_among(logs) | (logs & history.followed):
            nursery.start_soon(ask, log)
    return sorted(logs)
