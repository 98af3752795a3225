"""When a follower applies `--keep`. The module `keep` does the work."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count

import trio

from ctingest import Backoff, Check, Consumer, DiskPlan, Error, Snapshot, counted, period_text
from ctingest.jobs import Job
from ctingest_retention.keep import Expiry, check_keep, period_of

logger = logging.getLogger("ctingest.retention")

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _ROUNDS_PER_PERIOD = 1.0, 3600.0, 24
# Another command may give the table a period at any time.
_INTERVAL_WITHOUT_PERIOD = 60.0
_LONGEST_RETRY_DELAY = 300.0
_BETWEEN_REPLICA_CHECKS = Backoff(0.5, 10)


class KeepConsumer(Consumer):
    name = "--keep"
    backoff = Backoff(1, _LONGEST_RETRY_DELAY)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        check_keep(self.host.job)
        self._expiry, self._has_run = Expiry(self.host.job, incremental=True), False
        yield

    async def start(self) -> None:
        """Record `--keep` in the table. From then on its period applies, whoever sets it."""
        table, keep = self.host.table, self.host.job.context.settings["keep"]
        if keep is not None:
            await table.coverage()
            while (period := period_of(keep, table.policy)) != table.policy.period:
                await table.change_policy(replace(table.policy, period=period))

    async def wait_until_due(self) -> None:
        if self.host.job.staging:
            await trio.sleep_forever()
        if not self._has_run:
            return
        if (period := self.host.table.policy.period) is None:
            await trio.sleep(_INTERVAL_WITHOUT_PERIOD)
            return
        with trio.move_on_after(_interval_for(period)):
            await self._wait_for_replica()

    async def catch_up(self, snapshot: Snapshot) -> None:
        self._has_run = True
        if (period := snapshot.policy.period) is None:
            return
        self.host.loop.backoff = Backoff(1, min(_interval_for(period), _LONGEST_RETRY_DELAY))
        # Opened again, since the follower may have reset the ledger of a filtered table.
        async with self.host.table.reopened() as table:
            expired = await self._expiry.apply(table)
        if expired.spans:
            logger.info("Deleted %s older than --keep", counted(expired.rows, "row"))
            await self.host.following.reload()

    async def checks(self, job: Job) -> list[Check]:
        check_keep(job)
        if (period := period_of(job.context.settings["keep"], job.main.policy)) is None:
            return []
        return [Check("--keep", True, f"rows are deleted after {period_text(period)}")]

    async def plan_disk(self, job: Job, plan: DiskPlan) -> DiskPlan:
        """Once this has started, the table's own period applies, whoever has set it."""
        keep = None if hasattr(self, "host") else job.context.settings["keep"]
        return replace(plan, period=period_of(keep, job.main.policy))

    async def _wait_for_replica(self) -> None:
        """Return once a replica has been sent the rows that were kept for it, if there is one."""
        if not self._expiry.spared_for:
            await trio.sleep_forever()
        for checks in count(1):
            await trio.sleep(_BETWEEN_REPLICA_CHECKS.delay(checks))
            with suppress(Error):  # The next round reports it.
                if await self._expiry.has_replica_caught_up(self.host.table):
                    return


def _interval_for(period: float) -> float:
    return min(max(period / _ROUNDS_PER_PERIOD, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
