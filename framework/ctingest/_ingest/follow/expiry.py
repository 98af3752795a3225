"""When a follower gives up old entries."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.text import counted
from ctingest._ingest.job import Job
from ctingest._keep.expiry import Expiry, period_of
from ctingest._sink.handle import SinkHandle

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _ROUNDS_PER_PERIOD = 1.0, 3600.0, 24
# Another command may give the table a period at any time.
_INTERVAL_WITHOUT_PERIOD = 60.0
_AFTER_FAILURE = Backoff(1, 300)
_BETWEEN_REPLICA_CHECKS = Backoff(0.5, 10)


async def remember_period(job: Job) -> None:
    """Record `--keep` in the table. From then on the table's period applies, whoever sets it."""
    table = job.sink
    while (period := period_of(job.context.settings["keep"], table.policy)) != table.policy.period:
        await table.change_policy(replace(table.policy, period=period))


async def run_expiry(job: Job, on_change: Callable[[], Awaitable[None]]) -> None:
    """Runs until cancelled."""
    expiry, failures = Expiry(job, incremental=True), 0
    while True:
        if (period := job.sink.policy.period) is None:
            await trio.sleep(_INTERVAL_WITHOUT_PERIOD)
            continue
        interval = min(max(period / _ROUNDS_PER_PERIOD, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        try:
            # Opened again, so that commits do not wait for it.
            async with job.sink.reopened() as table:
                expired = await expiry.apply(table)
        except Error as error:
            if not failures:
                logger.warning("giving up old entries is postponed: %s", error)
            failures += 1
            await trio.sleep(min(_AFTER_FAILURE.delay(failures), interval))
            continue
        failures = 0
        if expired.spans:
            logger.info("Deleted %s older than --keep", counted(expired.rows, "row"))
            await on_change()
        with trio.move_on_after(interval):
            await _wait_for_replica(expiry, job.sink)


async def _wait_for_replica(expiry: Expiry, table: SinkHandle) -> None:
    """Return once a replica has been sent the rows that were kept for it, if there is one."""
    if not expiry.spared_for:
        await trio.sleep_forever()
    for checks in count(1):
        await trio.sleep(_BETWEEN_REPLICA_CHECKS.delay(checks))
        with suppress(Error):  # The next round reports it.
            if await expiry.has_replica_caught_up(table):
                return
