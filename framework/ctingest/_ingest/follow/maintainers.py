"""Calling the plugins' maintainers, from `optimize` and from a follower."""

from collections.abc import Callable

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, Interrupted
from ctingest._ingest.job import Job
from ctingest._plugin.guard import Guard

_SECONDS_BETWEEN_UPDATES = 10.0


async def update_all(
    job: Job, check_cancelled: Callable[[], None], *, incremental: bool = False
) -> None:
    """Does nothing for a staging table, or for a sink that is no table."""
    plugins = job.context.plugins
    if not job.staging and job.sink.table is not None:
        for offer in plugins.collect("maintainers", settings=job.context.settings):
            with Guard(plugins.owner(offer.plugin)).calling("its maintainer"):
                await offer.value.update(job, check_cancelled, incremental)


async def run_maintainers(job: Job, stopping: trio.Event) -> None:
    """Runs until cancelled."""

    def check_cancelled() -> None:
        if stopping.is_set():
            raise Interrupted()

    last_error = ""
    while True:
        try:
            # Opened again, so that commits do not wait for it.
            async with job.sink.reopened() as table:
                while True:
                    await update_all(job.with_sink(table), check_cancelled, incremental=True)
                    last_error = ""
                    await trio.sleep(_SECONDS_BETWEEN_UPDATES)
        except Error as error:
            if str(error) != last_error and not stopping.is_set():
                logger.warning("maintenance is postponed: %s", last_error := str(error))
        await trio.sleep(_SECONDS_BETWEEN_UPDATES)
