"""When a follower compacts and vacuums its sink. The sink does the work."""

import math

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, Interrupted
from ctingest._base.progress import Progress
from ctingest._ingest.follow.storage import Storage
from ctingest._sink.handle import SinkHandle

_COMMITS_BETWEEN_ROUNDS = 8
_SECONDS_BETWEEN_VACUUMS = 3600.0
# The disk may be full, and a vacuum may be all that can free it.
_SECONDS_BETWEEN_VACUUMS_WHILE_FAILING = 300.0


async def run_maintenance(
    sink: SinkHandle, storage: Storage, retention: float, stopping: trio.Event
) -> None:
    """Runs until cancelled. With few commits, it still has a round every hour."""

    def check_cancelled() -> None:
        if stopping.is_set():
            raise Interrupted()

    commits_at_last_round, vacuumed_at = 0, -math.inf
    # Files become due for deletion as time passes, even if the logs are idle.
    deadline = trio.current_time() + _SECONDS_BETWEEN_VACUUMS
    while True:
        with trio.move_on_at(deadline):
            await storage.wait_for_attempt()
        is_failing, now = storage.commit_error is not None, trio.current_time()
        interval = (
            _SECONDS_BETWEEN_VACUUMS_WHILE_FAILING if is_failing else _SECONDS_BETWEEN_VACUUMS
        )
        is_overdue = now >= deadline
        vacuums = is_overdue or now - vacuumed_at > min(retention, interval)
        compacts = storage.stats.commits - commits_at_last_round >= _COMMITS_BETWEEN_ROUNDS
        if not (compacts or is_overdue or (is_failing and vacuums)):
            continue
        commits_at_last_round = storage.stats.commits
        if vacuums:
            vacuumed_at, deadline = now, now + _SECONDS_BETWEEN_VACUUMS
        try:
            await sink.optimize(
                Progress(""), check_cancelled, retention if vacuums else None, incremental=True
            )
        except Error as error:
            if not (stopping.is_set() or is_failing):
                logger.warning("maintenance is postponed: %s", error)
