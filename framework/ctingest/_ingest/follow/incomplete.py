"""When a follower fetches its incomplete rows again."""

from collections.abc import Callable, Collection

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.text import counted
from ctingest._ingest.job import Job
from ctingest.coverage import count_keys

_SHORTEST_DELAY, _LONGEST_DELAY = 1.0, 900.0


async def run_completion(job: Job, followed: Callable[[], Collection[str]]) -> None:
    """Runs until cancelled."""
    shortest = max(job.context.settings["poll"], _SHORTEST_DELAY)
    backoff, attempts = Backoff(shortest, max(shortest, _LONGEST_DELAY)), 1
    while True:
        await trio.sleep(backoff.delay(attempts))
        try:
            due = await job.incomplete(followed())
            completed = count_keys(await job.complete(due)) if due else 0
        except Error as error:
            logger.warning("completing the incomplete rows is postponed: %s", error)
            attempts += 1
        else:
            if completed:
                logger.info("Completed %s", counted(completed, "row"))
            attempts = attempts + 1 if completed < count_keys(due) else 1
