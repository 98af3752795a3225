"""Comparing what a question asks for with what a table holds. Times are in Unix seconds."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from trio import to_thread

from ctingest import Bookmark, Snapshot, counted, disk
from ctingest.coverage import IndexSet, Keys
from ctingest.jobs import SinkHandle
from ctingest.notes import Cutoff, is_followed
from ctingest_shared.covers.edges import first_times, has_row_since
from ctingest_shared.covers.notes import read_cutoffs, read_head_sizes
from ctingest_shared.covers.time_range import TimeRange

logger = logging.getLogger("ctingest")

T = TypeVar("T")

# Compaction and --keep make commits that add no entry, so a few have to be passed.
_COMMITS_SEARCHED = 64
_ABOUT_NOW = 60


@dataclass(frozen=True)
class CoveredLog:
    source_url: str
    start: int
    stop: int
    missing: int
    floor: int


@dataclass(frozen=True)
class Covers:
    """Which logs and times an answer covers."""

    logs: Sequence[CoveredLog]
    """Those that have rows or a floor, in order."""
    since: datetime | None
    """The time from which the table holds each log, or None if it holds all from their start."""
    shortfalls: Sequence[str]
    """Why the answer may be incomplete. They name no flag, so that a page can show them."""

    @property
    def complete(self) -> bool:
        """Whether the table holds all that the question is about."""
        return not self.shortfalls

    @property
    def covers_since(self) -> str | None:
        """`since` in ISO form."""
        return self.since.isoformat(timespec="milliseconds") if self.since else None

    @property
    def fields(self) -> dict[str, object]:
        """The keys that every answer has in JSON."""
        return {"complete": self.complete, "covers_since": self.covers_since}

    @property
    def summary(self) -> str:
        """For people, such as "Covers 31 logs since 3 March"."""
        logs = counted(len(self.logs), "log")
        if self.since:
            return f"Covers {logs} since {_day(self.since)}"
        return f"Covers {logs} from {'its' if len(self.logs) == 1 else 'their'} start"

    def mention(self) -> None:
        """Tell the user what the answer covers."""
        logger.info("%s", self.summary)
        if any(log.floor for log in self.logs):
            logger.info("--keep has given up older entries; `ctingest status` shows which")

    def warn(self) -> None:
        """Warn the user if it is not complete."""
        if self.shortfalls:
            command = "gaps" if any(log.missing for log in self.logs) else "status"
            text = "the answer may be incomplete: %s; see `ctingest %s`"
            logger.warning(text, ", and ".join(self.shortfalls), command)


async def find_covers(
    sinks: Sequence[SinkHandle], stored: Keys, logs: Collection[str], times: Sequence[TimeRange]
) -> Covers:
    """`stored` is the last `coverage` of the sinks, whose last is main. No `logs` means all."""
    policy = sinks[-1].policy
    known = {**dict.fromkeys(policy.floors, IndexSet.empty()), **stored}
    held = {log: known[log] for log in sorted(known) if not logs or log in logs}
    ranges = []
    for log, keys in held.items():
        floor = policy.floor_of(log)
        start, stop = keys.bounds if keys else (floor, floor)
        ranges.append(CoveredLog(log, start, stop, policy.count_missing(log, keys), floor))
    cutoffs = _of_logs(await read_cutoffs(sinks), logs)
    since = await _held_since(sinks, held, ranges, cutoffs)

    shortfalls = []
    if missing := sum(log.missing for log in ranges):
        shortfalls.append(f"{counted(missing)} missing")
    if lacking := sorted(set(logs) - held.keys()):
        shortfalls.append(f"the table has no rows of {', '.join(lacking)}")
    if since and any(_begins_before(each, since) for each in times):
        shortfalls.append(f"the table reaches back only to {_moment(since)}")
    latest = max(filter(None, map(_latest_named, times)), default=None)
    is_open_ended = any(each.since and each.since == _latest_named(each) for each in times)
    if latest and not await _reaches(sinks, held, logs, cutoffs, latest.timestamp(), is_open_ended):
        shortfalls.append(f"the table is not known to be up to date as of {_moment(latest)}")
    return Covers(ranges, since, shortfalls)


async def _held_since(
    sinks: Sequence[SinkHandle],
    held: Keys,
    ranges: Sequence[CoveredLog],
    cutoffs: Mapping[str, Sequence[Cutoff]],
) -> datetime | None:
    """For each log, the earliest time that anything vouches for; and the latest of those."""
    partial_logs = {disk.short_hash(log.source_url): log for log in ranges if log.start}
    without_rows = cutoffs.keys() - set(map(disk.short_hash, held))
    if not (partial_logs or without_rows):
        return None
    # A cutoff at the first row is exact, so its log's rows need not be read.
    unrecorded = {
        log.source_url: held[log.source_url]
        for key, log in partial_logs.items()
        if held[log.source_url] and all(each.index != log.start for each in cutoffs.get(key, ()))
    }
    by_rows, floors = await first_times(sinks, unrecorded), sinks[-1].policy.floors
    # What is below a stored row, or below a floor, was in the log by the time of the last commit.
    committed = await _last_commit(sinks, adding_rows=False) or time.time()
    times = []
    for key, log in partial_logs.items():
        bounds = [committed, by_rows.get(log.source_url, committed)]
        bounds += (each.time for each in cutoffs.get(key, ()) if each.index >= log.start)
        if log.floor:
            bounds.append(committed - floors[log.source_url].period)
        times.append(min(bounds))
    # A log that has had no entry since fetching began. Its cutoff may be of a later version.
    began = (min(each.time for each in cutoffs[key]) for key in without_rows)
    times += (each for each in began if each <= committed)
    return datetime.fromtimestamp(max(round(max(times), 3), 0), UTC) if times else None


async def _reaches(
    sinks: Sequence[SinkHandle],
    held: Keys,
    logs: Collection[str],
    cutoffs: Mapping[str, Sequence[Cutoff]],
    moment: float,
    is_open_ended: bool,
) -> bool:
    """Whether the table has been brought up to a time. A quiet log has no row to show that."""
    if moment > time.time():
        return False
    urls, policy = {disk.short_hash(log): log for log in held}, sinks[-1].policy
    stops = {key: max(each.index for each in found) for key, found in cutoffs.items()}
    stops |= {k: held[u].bounds[1] if held[u] else policy.floor_of(u) for k, u in urls.items()}
    sizes = _of_logs(await read_head_sizes(sinks), logs)
    if behind := [key for key, size in sizes.items() if size > stops.get(key, 0)]:
        # A follower is always a commit behind its heads. Without one, entries were left out.
        if is_open_ended and not await to_thread.run_sync(is_followed, await sinks[0].notes()):
            return False
        for key in behind:
            if not (key in urls and await has_row_since(sinks, urls[key], held[urls[key]], moment)):
                return False
        return True
    if sizes and (await _last_commit(sinks, adding_rows=True) or 0) >= moment:
        return True
    for log, keys in held.items():
        if await has_row_since(sinks, log, keys, moment):
            return True
    return False


async def _last_commit(sinks: Sequence[SinkHandle], *, adding_rows: bool) -> float | None:
    def find(snapshot: Snapshot) -> float | None:
        for version in range(snapshot.version, max(snapshot.version - _COMMITS_SEARCHED, -1), -1):
            changes = snapshot.changes_since(Bookmark(snapshot.id or "", version - 1), version)
            if not adding_rows or (changes and changes.added()):
                return snapshot.committed_at(version)
        return None

    times = [await sink.call("read its history", partial(find, sink.latest)) for sink in sinks]
    return max(filter(None, times), default=None)


def _of_logs(by_hash: Mapping[str, T], logs: Collection[str]) -> dict[str, T]:
    wanted = set(map(disk.short_hash, logs))
    return {key: value for key, value in by_hash.items() if not logs or key in wanted}


def _begins_before(times: TimeRange, since: datetime) -> bool:
    return bool((times.since and times.since < since) or (times.until and times.until <= since))


def _latest_named(times: TimeRange) -> datetime | None:
    """An end that is now or later, such as the end of today, asks for what there is so far."""
    has_ended = times.until and times.until.timestamp() < time.time() - _ABOUT_NOW
    return times.until if has_ended else times.since


def _day(moment: datetime) -> str:
    year = "" if moment.year == datetime.now(UTC).year else f" {moment.year}"
    return f"{moment.day} {moment:%B}{year}"


def _moment(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
