"""The estimate for a job: its logs' growth, the size of its rows, and the choices that fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ctingest._base.text import byte_size, counted, period_text
from ctingest._consume.consumers import Consumers
from ctingest._contracts.consumer import Check, DiskPlan
from ctingest._contracts.hints import SourceHints, hints_of
from ctingest._ingest.estimate.forecast import DAY, Forecast
from ctingest._ingest.estimate.load import LogLoad
from ctingest._ingest.job import Job
from ctingest.results import DiskChoice

_WARNING_DAYS = 14
# A file also waits about an hour to be replaced, and another for the next vacuum.
_SHORT_RETENTION, _DAYS_ON_DISK_WITH_SHORT_RETENTION = "1h", 3 / 24


@dataclass(frozen=True)
class DiskEstimate:
    forecast: Forecast
    free: int | None
    """None if the storage has no known limit."""
    days_until_full: float | None
    choices: list[DiskChoice]
    """For the columns in use, and then for each other set."""
    remedy: str

    @property
    def bytes_per_day(self) -> float:
        return self.forecast.rate * self.forecast.kept_bytes

    @property
    def is_filling(self) -> bool:
        return self.days_until_full is not None and self.days_until_full < _WARNING_DAYS

    def check(self) -> Check:
        if self.free is None:
            return Check("disk", True, "the storage has no known limit")
        detail = f"{byte_size(self.free)} is free, which {lasts(self.days_until_full)}"
        return Check("disk", not self.is_filling, detail, self.remedy if self.is_filling else "")


@dataclass(frozen=True)
class Estimate:
    logs: int
    entries_per_day: float
    download_per_day: float | None
    backlog: float
    backlog_download: float | None
    disk: DiskEstimate | None
    """None if the sink is no table, or the size of its rows is not known."""

    def sentences(self) -> Iterator[str]:
        amounts = [f"about {counted(rounded(self.entries_per_day))} a day"]
        if self.download_per_day is not None:
            amounts.append(f"{byte_size(self.download_per_day)} to download")
        if self.disk:
            amounts.append(f"{byte_size(self.disk.bytes_per_day)} to store")
        yield f"Estimate for {counted(self.logs, 'log')}: {', '.join(amounts)}"
        if self.disk and (forecast := self.disk.forecast).retention and forecast.rate:
            replaced = forecast.rate * forecast.retention * forecast.replaced_bytes
            yield f"Files that compaction has replaced take {byte_size(replaced)} until a vacuum"
        if self.backlog >= max(self.entries_per_day / 24, 1):
            download = self.backlog_download
            size = "" if download is None else f", {byte_size(download)} to download"
            yield f"Catching up fetches about {counted(rounded(self.backlog))} more{size}"


async def estimate(job: Job, consumers: Consumers, loads: Sequence[LogLoad], held: int) -> Estimate:
    """`held` is the number of rows in the sink. It asks no log."""
    plan = DiskPlan(job.sink.projection.schema.names, job.main.policy.period)
    plan = await consumers.plan_disk(job, plan)
    rates = [load.growth.entries_per_day for load in loads]
    backlogs = [load.backlog(plan.period) for load in loads]

    def download(entries: Sequence[float]) -> float | None:
        sizes = [load.growth.bytes_per_entry for load in loads]
        known = [n * size for n, size in zip(entries, sizes, strict=True) if size is not None]
        return sum(known) if len(known) == len(loads) else None

    disk = None
    if (table := job.sink.table) is not None and not job.sink.projection.filter:
        per_row, free = await job.sink.call("check its disk", table.disk_usage)
        disk = await _DiskEstimator(job, consumers, loads, held, free).run(plan, per_row)
    return Estimate(
        len(loads), sum(rates), download(rates), sum(backlogs), download(backlogs), disk
    )


@dataclass(frozen=True)
class _DiskEstimator:
    job: Job
    consumers: Consumers
    loads: Sequence[LogLoad]
    held: int
    free: int | None

    async def run(self, plan: DiskPlan, measured: float | None) -> DiskEstimate | None:
        """`measured` is the size of a row in the table's own files, if it has enough."""
        if not (own := self._forecast(plan, measured)):
            return None
        if self.free is None:
            return DiskEstimate(own, None, None, [], "")
        own_name, others = None, dict[str, Forecast]()
        for name, columns in self._column_sets().items():
            other = await self.consumers.plan_disk(self.job, DiskPlan(columns, plan.period))
            if _is_same_set(columns, plan.columns):
                own_name = own_name or name
            elif forecast := self._forecast(other, None):
                # Other columns need a new table.
                others[name] = replace(forecast, held=0, followed=0)
        choices = [self._choice(n, f, self.free) for n, f in [(own_name, own), *others.items()]]
        remedy = self._remedy(own, others, self.free, is_new=not await self._has_table())
        return DiskEstimate(own, self.free, choices[0].days_until_full, choices, remedy)

    def _forecast(self, plan: DiskPlan, measured: float | None) -> Forecast | None:
        source, loads = hints_of(self.job.source, SourceHints), self.loads
        with self.job.source_guard.calling("bytes_per_row()"):
            usual = source.bytes_per_row(plan.columns)
            shared = source.bytes_per_shared_row(plan.columns)
        if not (written := measured or usual):
            return None
        rates, kept = [load.growth.entries_per_day for load in loads], written
        if plan.retention is not None and usual and shared and sum(rates):
            # Copies of an entry are in different logs, so the rows of the busiest share nothing.
            alone = max(rates) / sum(rates)
            kept *= alone + (1 - alone) * min(shared / usual, 1)
        return Forecast(
            rate=sum(rates),
            backlog=sum(load.backlog(plan.period) for load in loads),
            held=self.held,
            followed=sum(load.followed for load in loads),
            replaced_bytes=written * plan.write_amplification - kept,
            kept_bytes=kept + plan.derived_bytes,
            retention=(plan.retention or 0) / DAY,
            period=None if plan.period is None else plan.period / DAY,
        )

    def _choice(self, name: str | None, forecast: Forecast, free: int) -> DiskChoice:
        return DiskChoice(
            columns=name,
            bytes_per_day=round(forecast.rate * forecast.kept_bytes),
            days_until_full=_two_places(forecast.days_until_full(free)),
            longest_keep=self._longest_keep(forecast, free),
        )

    def _longest_keep(self, forecast: Forecast, free: int) -> float | None:
        """In seconds, for logs that start at their heads and not at the period's edge."""
        from_heads = replace(forecast, backlog=sum(load.due for load in self.loads))
        days = from_heads.longest_period(free)
        return None if days is None else round(days * DAY)

    def _remedy(
        self, own: Forecast, others: dict[str, Forecast], free: int, *, is_new: bool
    ) -> str:
        """For each set of columns that is no larger, the flags with which the disk never fills."""
        smaller = {name: f for name, f in others.items() if f.kept_bytes < own.kept_bytes}
        ways = []
        for name, forecast in [(None, own), *smaller.items()]:
            if flags := self._fitting_flags(forecast, free):
                new_table = "" if is_new or not name else "a new table with "
                ways.append(f"{new_table}`{f'--columns {name} ' if name else ''}{flags}`")
        otherwise = "add space, or follow fewer logs"
        return f"use {', or '.join(ways)}; or else {otherwise}" if ways else otherwise

    def _fitting_flags(self, forecast: Forecast, free: int) -> str | None:
        start = " --last 0" if any(load.starts_at_period for load in self.loads) else ""
        keep, retention = self._longest_keep(forecast, free) or 0, ""
        if keep < DAY:
            hurried = replace(forecast, retention=_DAYS_ON_DISK_WITH_SHORT_RETENTION)
            if (longer := self._longest_keep(hurried, free) or 0) > keep:
                keep, retention = longer, f" --retention {_SHORT_RETENTION}"
        return f"--keep {period_text(keep)}{retention}{start}" if keep else None

    def _column_sets(self) -> dict[str, list[str]]:
        known = self.job.main.known
        schemas = {name: known.choose([name]) for name in known.set_names}
        return {name: schema.names for name, schema in schemas.items() if schema}

    async def _has_table(self) -> bool:
        table = self.job.sink.require_table("the estimate")
        return await self.job.sink.call("give its columns", table.stored_schema) is not None


def _is_same_set(one: Sequence[str], other: Sequence[str]) -> bool:
    return set(one) == set(other)


def _two_places(number: float | None) -> float | None:
    return None if number is None else round(number, 2)


def rounded(number: float) -> int:
    """To two significant digits, since more would claim a precision that an estimate lacks."""
    return round(number) if number < 100 else round(round(number, 1 - int(math.log10(number))))


def lasts(days: float | None) -> str:
    return "is enough" if days is None else f"lasts {duration_text(days)}"


def duration_text(days: float) -> str:
    if days < 1 / 24:
        return "less than an hour"
    if days < 2:
        return counted(round(days * 24), "hour")
    return counted(round(days), "day") if days < 730 else counted(round(days / 365), "year")
