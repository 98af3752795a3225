"""When a follower fetches its incomplete rows again."""

from collections.abc import Callable, Collection
from functools import partial

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.text import counted
from ctingest._consume.loop import Loop
from ctingest._ingest.job import Job
from ctingest.coverage import count_keys

_SHORTEST_DELAY, _LONGEST_DELAY = 1.0, 900.0


async def run_completion(job: Job, followed: Callable[[], Collection[str]]) -> None:
    """Runs until cancelled."""

    async def complete() -> None:
        due = await job.incomplete(followed())
        if completed := count_keys(await job.complete(due)) if due else 0:
            logger.info("Completed %s", counted(completed, "row"))
        if left := count_keys(due) - completed:
            raise Error(f"the logs have not served the details of {counted(left, 'row')}")

    interval = max(job.context.settings["poll"], _SHORTEST_DELAY)
    loop = Loop("completing rows", Backoff(2 * interval, max(interval, _LONGEST_DELAY)))
    await loop.run(partial(trio.sleep, interval), complete)
