"""`status`: for each log, its size, the stored rows, the gaps and the lag."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import trio

from ctingest._base.console import first_error, logger
from ctingest._base.errors import Error, FatalError, UsageError
from ctingest._base.progress import Progress
from ctingest._base.text import counted, period_text, terminal_width, wrap
from ctingest._ingest.plan.departures import Departures
from ctingest._plugin.command import Context, Report
from ctingest._plugin.resolve import find_source
from ctingest.coverage import IndexSet
from ctingest.jobs import Job, open_job
from ctingest.notes.following import Start, first_due
from ctingest.notes.replicas import ReplicaRegistry
from ctingest.results import LogStatus, StatusResult

_LEGEND = "  █ stored   ▒ has gaps   blank: missing   · lag"
_LAST_ATTEMPT = 5.0


@dataclass
class _Log:
    url: str
    stored: IndexSet
    floor: int
    start: Start | None
    incomplete: int
    is_closed: bool = False
    size: int | None = None
    error: Error | None = None
    head_time: float | None = None
    daily: dict[str, int] | None = None

    def status(self) -> LogStatus:
        start, stop = self.stored.bounds if self.stored else (self.floor, self.floor)
        return LogStatus(
            source_url=self.url,
            tree_size=self.size,
            start=start,
            stop=stop,
            stored=len(self.stored),
            missing=len(IndexSet.spanning(self._start, stop) - self.stored),
            lag=None if self.size is None else max(0, self.size - stop),
            error=str(self.error) if self.error else None,
            floor=self.floor,
            head_time=self.head_time,
            daily=self.daily,
            incomplete=self.incomplete,
            is_closed=self.is_closed,
        )

    @property
    def _start(self) -> int:
        """Of the range that should be stored."""
        return first_due(self.stored, self.floor, self.start) or 0

    def lines(self) -> Iterator[str]:
        status = self.status()
        size, lag = ("unknown" if n is None else f"{n:,}" for n in (status.tree_size, status.lag))
        rows = f"[{status.start}, {status.stop})" if self.stored else "has no rows"
        yield from wrap([self.url, rows, *([f"(kept from {self.floor} on)"] if self.floor else [])])
        counts = f"stored {status.stored:,},", f"missing {status.missing:,},"
        yield from wrap([f"size {size},", *counts, f"lag {lag}"], indent="  ")
        if self.incomplete:
            yield f"  {counted(self.incomplete, 'incomplete row')} to fetch again"
        if self.is_closed:
            yield "  closed: it is offline, and nothing more is due from it"
        if self.stored:
            width = min(max(terminal_width() - 4, 20), 100)
            yield f"  |{bar(self.stored, self.size or 0, width, self._start)}|"
        yield from (f"  {date} {count:>13,}" for date, count in (self.daily or {}).items())


def bar(stored: IndexSet, size: int, width: int, start: int | None = None) -> str:
    """From `start` or the lowest stored index to the head. Only a complete cell is solid."""
    start, top = stored.bounds[0] if start is None else start, stored.bounds[1]
    length = max(size, top) - start
    cells = []
    for cell in range(width):
        low = start + length * cell // width
        high = max(start + length * (cell + 1) // width, low + 1)
        wanted = IndexSet.spanning(low, min(high, top))
        found = len(wanted & stored)
        if not wanted:
            cells.append("·")
        elif found == len(wanted):
            cells.append("█")
        else:
            cells.append("▒" if found else " ")
    return "".join(cells)


async def status(context: Context, *, daily: bool) -> Report[StatusResult]:
    """Report each log's size, stored rows, gaps and lag. `daily` also counts rows by day."""
    async with open_job(context) as job:
        table = job.main
        with Progress("Asking the logs"):
            named = await job.logs.select(context.settings["log"])
            logs = await _inspect_logs(job, named, stored := await job.coverage())
        if daily:
            counts = await _count_daily(job)
            for log in logs:
                log.daily = dict(sorted(counts[log.url].items()))
        if not logs:
            logger.warning("%s has no rows; start a log with --log URL --last 10000", job.sink.url)
        in_main = stored if job.sink is table else await table.coverage()
        registry = ReplicaRegistry(await table.notes())
        result = StatusResult(
            logs=[log.status() for log in logs],
            columns=table.columns.names,
            keep=table.policy.period,
            replicas=await trio.to_thread.run_sync(registry.statuses, in_main),
        )
    lines: Iterable[str] = _lines(result, logs, find_source(context)[0].schema.names)
    if not (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf"):
        lines = (line.translate(str.maketrans("█▒·", "#+.")) for line in lines)
    return Report(result, lines, first_error(log.error for log in logs))


def _lines(result: StatusResult, logs: list[_Log], default_columns: list[str]) -> Iterator[str]:
    for log in logs:
        yield from log.lines()
    if any(log.stored for log in logs):
        yield _LEGEND
    if result.columns != default_columns:
        yield from wrap(["columns:", *", ".join(result.columns).split()])
    if result.keep is not None:
        yield f"keeps the last {period_text(result.keep)}"
    for replica in result.replicas:
        yield from replica.describe()


async def _ask_size(job: Job, log: _Log) -> None:
    # With no limit, a log that never answers takes several timeouts for each protocol.
    settings = job.context.settings
    time_limit = (
        settings["retry-for"] + _LAST_ATTEMPT if "retry-for" in settings.given else math.inf
    )
    try:
        with trio.fail_after(time_limit):
            log.size = await job.logs.size(log.url)
        log.head_time = head.signed_at if (head := job.logs.head_time(log.url)) else None
    except trio.TooSlowError:
        cause = f"{log.url} has not answered within {time_limit:.0f} seconds"
        log.error = Error(cause, remedy="try again later")
    except UsageError:
        raise
    except Error as error:
        log.error = error
    # A fatal error is a finding against the log, and no outage.
    if log.error and not isinstance(log.error, FatalError):
        log.size = await job.closed_size(log.url, log.stored)
        if log.size is not None:
            log.error, log.is_closed = None, True


async def _inspect_logs(
    job: Job, named: Sequence[str], stored: Mapping[str, IndexSet]
) -> list[_Log]:
    policy = job.main.policy
    await (history := Departures(job)).load()
    known = {*stored, *policy.floors, *history.followed}
    urls = sorted((set(named) or known) | history.unfinished(named, stored))
    incomplete = await job.incomplete(urls)
    logs = [
        _Log(
            url,
            stored.get(url, IndexSet.empty()),
            policy.floor_of(url),
            history.starts.get(url),
            len(incomplete.get(url, ())),
        )
        for url in urls
    ]
    async with trio.open_nursery() as nursery:
        for log in logs:
            nursery.start_soon(_ask_size, job, log)
    return logs


async def _count_daily(job: Job) -> dict[str, Counter[str]]:
    """Of the main sink, since a row that is being merged would count twice."""
    table = job.main
    table.require_table("--daily")
    date_column = table.known.time_column("--daily") + "_date"
    table.require_columns([date_column], "--daily")

    def count() -> dict[str, Counter[str]]:
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for log, partition, entries in table.latest.partitions():
            if date := partition.get(date_column):
                found[log][date] += entries
        return found

    return await table.call("count its rows", count)
