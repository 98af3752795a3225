"""When a follower gives up old entries."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.text import counted
from ctingest._keep.expiry import Expiry, period_of
from ctingest.jobs import Job

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _ROUNDS_PER_PERIOD = 1.0, 3600.0, 24
# Another command may give the table a period at any time.
_INTERVAL_WITHOUT_PERIOD = 60.0


async def remember_period(job: Job) -> None:
    """Record `--keep` in the table. From then on the table's period applies, whoever sets it."""
    table = job.sink
    while (period := period_of(job.context.settings["keep"], table.policy)) != table.policy.period:
        await table.change_policy(replace(table.policy, period=period))


async def run_expiry(job: Job, on_change: Callable[[], Awaitable[None]]) -> None:
    """Runs until cancelled."""
    expiry, rounds_spared = Expiry(job, incremental=True), 0
    while True:
        if (period := job.sink.policy.period) is None:
            await trio.sleep(_INTERVAL_WITHOUT_PERIOD)
            continue
        try:
            # Opened again, so that commits do not wait for it.
            async with job.sink.reopened() as table:
                expired = await expiry.apply(table)
        except Error as error:
            logger.warning("giving up old entries is postponed: %s", error)
        else:
            if expired.spans:
                logger.info("Deleted %s older than --keep", counted(expired.rows, "row"))
                await on_change()
        interval = min(max(period / _ROUNDS_PER_PERIOD, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        # A replica may be about to catch up.
        rounds_spared = rounds_spared + 1 if expiry.spared_for else 0
        sooner = Backoff(_SHORTEST_INTERVAL, interval).delay(rounds_spared)
        await trio.sleep(sooner if rounds_spared else interval)
