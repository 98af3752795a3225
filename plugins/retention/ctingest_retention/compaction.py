"""When a follower compacts and vacuums its table. The table does the work."""

import math
from dataclasses import replace

import trio

from ctingest import Backoff, Consumer, DiskPlan, Progress, Settings, Snapshot
from ctingest.jobs import Job

_DEFAULT_RETENTION = 24 * 3600.0
_COMMITS_BETWEEN_ROUNDS = 8
_SECONDS_BETWEEN_VACUUMS = 3600.0
# The disk may be full, and a vacuum may be all that can free it.
_SECONDS_BETWEEN_VACUUMS_WHILE_FAILING = 300.0
# A file waits for late logs before it is replaced, and for the next vacuum after the retention.
_USUAL_WAIT = 2 * 3600.0
# From `python -m benchmarks.follow --only endurance`.
_WRITE_AMPLIFICATION = 2.4


def retention_of(settings: Settings) -> float:
    """`--retention` has no default, so that a table can tell whether the user gave it."""
    seconds: float | None = settings["retention"]
    return _DEFAULT_RETENTION if seconds is None else seconds


class CompactionConsumer(Consumer):
    name = "compaction"
    backoff = Backoff(5, _SECONDS_BETWEEN_VACUUMS_WHILE_FAILING)

    def __init__(self, retention: float) -> None:
        self._retention = retention
        self._commits_at_last_round = 0
        self._vacuumed_at, self._deadline = -math.inf, math.inf

    async def start(self) -> None:
        self._deadline = trio.current_time() + _SECONDS_BETWEEN_VACUUMS

    async def wait_until_due(self) -> None:
        """There is a round every hour too, since unused files age even if the logs are idle."""
        host = self.host
        with trio.move_on_at(self._deadline):
            while host.commits - self._commits_at_last_round < _COMMITS_BETWEEN_ROUNDS:
                await host.wait_for_commit()
                if host.following.is_failing_to_commit() and self._is_vacuum_due():
                    return

    async def catch_up(self, snapshot: Snapshot) -> None:
        host, now, vacuums = self.host, trio.current_time(), self._is_vacuum_due()
        self._commits_at_last_round = host.commits
        if vacuums:
            self._vacuumed_at, self._deadline = now, now + _SECONDS_BETWEEN_VACUUMS
        retention = self._retention if vacuums else None
        await host.table.optimize(Progress(""), host.check_cancelled, retention, incremental=True)

    async def plan_disk(self, job: Job, plan: DiskPlan) -> DiskPlan:
        return replace(
            plan, retention=self._retention + _USUAL_WAIT, write_amplification=_WRITE_AMPLIFICATION
        )

    def _is_vacuum_due(self) -> bool:
        now, interval = trio.current_time(), _SECONDS_BETWEEN_VACUUMS
        if self.host.following.is_failing_to_commit():
            interval = _SECONDS_BETWEEN_VACUUMS_WHILE_FAILING
        return now >= self._deadline or now - self._vacuumed_at > min(self._retention, interval)
