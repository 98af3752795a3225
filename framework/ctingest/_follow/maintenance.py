"""When a follower compacts and vacuums its sink. The sink does the work."""

import math

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, interrupted
from ctingest._base.progress import Progress
from ctingest._follow.storage import Storage
from ctingest._sink.handle import SinkHandle

_COMMITS_BETWEEN_ROUNDS = 8
_SECONDS_BETWEEN_VACUUMS = 3600.0


async def run_maintenance(
    sink: SinkHandle, storage: Storage, retention: float, stopping: trio.Event
) -> None:
    """Runs until cancelled, and does nothing while there are no commits."""

    def check_cancelled() -> None:
        if stopping.is_set():
            raise interrupted()

    commits_at_last_round, vacuumed_at = 0, -math.inf
    while True:
        await storage.wait_for_commit()
        if storage.stats.commits - commits_at_last_round < _COMMITS_BETWEEN_ROUNDS:
            continue
        commits_at_last_round, now = storage.stats.commits, trio.current_time()
        vacuums = now - vacuumed_at > min(retention, _SECONDS_BETWEEN_VACUUMS)
        if vacuums:
            vacuumed_at = now
        try:
            await sink.optimize(
                Progress(""), check_cancelled, retention if vacuums else None, lazily=True
            )
        except Error as error:
            if not stopping.is_set():
                logger.warning("maintenance is postponed: %s", error)
