"""`--keep`: raising a table's floors, and deleting the rows below them."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import starmap

import trio

from ctingest import Floor, KeepPolicy, Progress, Span, UsageError, counted
from ctingest.coverage import IndexSet, Keys, count_keys
from ctingest.jobs import Job, SinkHandle
from ctingest.notes import ReplicaRegistry, read_ends
from ctingest_retention.floors import FloorSearch, find_floors

logger = logging.getLogger("ctingest.retention")


def check_keep(job: Job) -> None:
    """Refuse a `--keep` that the job's sink cannot apply."""
    if job.context.settings["keep"] is None:
        return
    sink = job.sink
    if job.staging:
        raise UsageError("--keep applies to a main table", remedy="leave --staging-path out")
    if sink.table is None:
        raise UsageError(f"{sink.url} does not support --keep", remedy="use --table")
    if job.context.settings["keep"] != math.inf:
        sink.require_columns([sink.known.time_column("--keep")], "--keep")


def period_of(keep: float | None, policy: KeepPolicy) -> float | None:
    """The flag's, or else the one that the table remembers."""
    period = policy.period if keep is None else keep
    return None if period == math.inf else period


@dataclass(frozen=True)
class GivenUp:
    spans: list[Span] = field(default_factory=list)
    """From each log's earlier floor to its new one."""
    rows: int = 0

    def then(self, later: "GivenUp") -> "GivenUp":
        """What this round and a later one gave up together."""
        spans = {span.source_url: span for span in self.spans}
        for span in later.spans:
            start = spans.get(span.source_url, span).start
            spans[span.source_url] = Span(span.source_url, start, span.stop)
        return GivenUp(list(spans.values()), self.rows + later.rows)


@dataclass
class Expiry:
    job: Job
    incremental: bool = False
    """Whether to leave a floor lower if that saves rewriting a large file."""
    spared_for: dict[str, Keys] = field(default_factory=dict)
    """The rows that the last round kept, for each replica that lacked them."""
    _has_warned_of: set[str] = field(default_factory=set)

    async def plan(self, table: SinkHandle, period: float | None) -> tuple[KeepPolicy, GivenUp]:
        """The policy that the table should have now, and what that gives up."""
        stored = await table.coverage()
        floors = dict(table.policy.floors)
        if period is None:
            return KeepPolicy(None, floors), GivenUp()
        with Progress("Finding old rows") as progress:
            searches = {log: await self._search_for(table, log, period) for log in sorted(stored)}
            found = await find_floors(table, stored, searches, progress)
        spans, rows = [], 0
        found = await self._spare(table, stored, found)
        for log, index in (await table.round_floors(found) if self.incremental else found).items():
            before = min(table.policy.floor_of(log), stored[log].bounds[0])
            if index > before:
                floors[log] = Floor(index, period)
                spans.append(Span(log, before, index))
                rows += len(stored[log] & IndexSet.spanning(0, index))
        return KeepPolicy(period, floors), GivenUp(spans, rows)

    async def apply(self, table: SinkHandle, keep: float | None = None) -> GivenUp:
        """`keep` is the flag's value."""
        while True:
            await table.coverage()
            before = table.policy
            period = period_of(keep, before)
            policy, expired = await self.plan(table, period)
            if table.policy != before:
                continue
            if policy == before and not expired.spans:
                return expired
            floors = {span.source_url: span.stop for span in expired.spans}
            if (rows := await table.change_policy(policy, floors)) is not None:
                return replace(expired, rows=rows)

    async def has_replica_caught_up(self, table: SinkHandle) -> bool:
        """Whether a replica no longer needs the rows that were kept for it. It reads no row."""
        registry = ReplicaRegistry(await table.notes())

        def has_caught_up(replica: str, keys: Keys) -> bool:
            record = registry.record(replica)
            return record is None or not registry.lacking(replica, record, keys)

        return await trio.to_thread.run_sync(any, starmap(has_caught_up, self.spared_for.items()))

    async def _search_for(self, table: SinkHandle, log: str, period: float) -> FloorSearch:
        now, delay = time.time(), await self.job.logs.merge_delay(log)
        given_up = IndexSet.spanning(0, table.policy.floor_of(log))
        return FloorSearch(now, max(now - period, 0), delay, given_up)

    async def _spare(
        self, table: SinkHandle, stored: Keys, floors: Mapping[str, int]
    ) -> dict[str, int]:
        """The floors, lowered to the first row that any replica lacks."""
        going = {log: stored[log] & IndexSet.spanning(0, floor) for log, floor in floors.items()}
        registry, settings = ReplicaRegistry(await table.notes()), self.job.context.settings
        # Only the flag counts, since a variable may have been set for `merge`.
        is_forced = settings.is_explicit("force") and settings["force"]
        lowered, lagging = dict(floors), dict[str, Keys]()
        records = await trio.to_thread.run_sync(registry.records)
        if records and not is_forced:
            lowered |= await self._first_unfetched(table, stored, floors)
        for replica, record in records.items():
            lacking = await trio.to_thread.run_sync(registry.lacking, replica, record, going)
            if not lacking:
                continue
            lagging[replica] = lacking
            if replica not in self.spared_for:
                is_fed = await trio.to_thread.run_sync(registry.is_fed, replica)
                _warn(record.name, count_keys(lacking), is_forced, is_fed and not record.error)
            if not is_forced:
                lowered |= {log: min(lowered[log], k.bounds[0]) for log, k in lacking.items()}
        self.spared_for = lagging
        return lowered

    async def _first_unfetched(
        self, table: SinkHandle, stored: Keys, floors: Mapping[str, int]
    ) -> dict[str, int]:
        """A replica or a watcher also lacks what a follower has yet to fetch, however old it is."""
        live, found = await self.job.live_from(), {}
        ends = await trio.to_thread.run_sync(read_ends, self.job.notes)
        for log in floors.keys() & live.keys():
            due = IndexSet.spanning(max(live[log], table.policy.floor_of(log)), floors[log])
            if (holes := due - stored[log]) and not (log in ends and ends[log].is_given_up):
                found[log] = holes.bounds[0]
                if log not in self._has_warned_of:
                    text = "%s is yet to be fetched for the replicas, so --keep stops there; "
                    text += "`ctingest optimize --force` gives it up"
                    logger.warning(text, Span(log, *holes.bounds))
        self._has_warned_of = set(found)
        return found


def _warn(replica: str, rows: int, is_forced: bool, is_catching_up: bool) -> None:
    lack = f"the replica {replica} lacks {counted(rows, 'row')} older than the period"
    if is_forced:
        logger.warning("%s, and with --force they are not kept for it", lack)
    elif is_catching_up:
        logger.warning("%s, so they are kept until it has been sent them", lack)
    else:
        logger.warning(
            "%s, so they are kept; feed it with `ctingest run --also URL`, remove it with "
            "`ctingest replicas --remove URL`, or pass --force",
            lack,
        )
