"""Where fetching starts in a table that keeps only a period."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from ctingest._base.spans import MAX_INDEX
from ctingest._contracts.optional import SupportsIndexAt, supports
from ctingest._contracts.table import Floor
from ctingest._ingest.job import Job
from ctingest.coverage import IndexSet


async def floor_for(job: Job, log: str, start: int, stored: IndexSet) -> Floor | None:
    """The floor that a log has for a fetch from `start`. It may differ from the recorded one."""
    policy = job.main.policy
    if (floor := policy.floors.get(log)) is None:
        return await _first_floor(job, log, start, stored, policy.period) if policy.period else None
    if start >= floor.index or not policy.can_lower(floor):
        return floor
    # Above the new edge, the floor keeps its period, so that it can be lowered again.
    if policy.period is None or start > (edge := await _edge(job, log)):
        return replace(floor, index=start)
    return Floor(edge, policy.period) if edge < floor.index else floor


async def record_floors(job: Job, floors: Mapping[str, Floor]) -> None:
    """Record the floors that are new or lower. Staging holds them until it is merged."""
    table, main = job.sink, job.main.policy
    changed = {log: floor for log, floor in floors.items() if floor != main.floors.get(log)}
    while (policy := table.policy.lowered_to(changed)) != table.policy:
        await table.change_policy(policy)


async def _first_floor(
    job: Job, log: str, start: int, stored: IndexSet, period: float
) -> Floor | None:
    """The period's edge, or the first stored row if that is lower, if `start` is below it."""
    lowest = stored.bounds[0] if stored else MAX_INDEX
    if start >= lowest or start >= (edge := await _edge(job, log)):
        return None
    return Floor(min(edge, lowest), period)


async def _edge(job: Job, log: str) -> int:
    """An index below which every entry is older than the period."""
    period = job.main.policy.period
    if period is None or not supports(job.connection, SupportsIndexAt):
        return 0
    return await job.logs.index_at(log, datetime.fromtimestamp(max(time.time() - period, 0), UTC))
