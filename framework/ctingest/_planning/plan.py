"""The plan of a run: for each log, the range to check and the gaps in that range."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import trio

from ctingest import coverage
from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.progress import Progress
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._planning.ceiling import Ceiling, configured_ceiling, lowest
from ctingest._planning.state_file import live_indexes, read_state
from ctingest._plugin.command import Context
from ctingest.coverage import IndexSet
from ctingest.jobs import Job
from ctingest.results import LogRange

Keys = Mapping[str, IndexSet]


@dataclass(frozen=True)
class LogPlan:
    source_url: str
    start: int | None
    """None if neither a setting nor a stored row says where to start."""
    ceiling: Ceiling | None
    gaps: IndexSet = field(default_factory=IndexSet.empty)
    error: Error | None = None

    @property
    def wanted(self) -> Span:
        start = self.start or 0
        return Span(self.source_url, start, max(start, self.ceiling.index if self.ceiling else 0))

    @property
    def spans(self) -> list[Span]:
        return [Span(self.source_url, start, stop) for start, stop in self.gaps.spans()]

    def under(self, ceiling: Ceiling) -> "LogPlan":
        gaps = self.gaps & IndexSet.spanning(0, ceiling.index)
        return replace(self, ceiling=lowest([self.ceiling, ceiling]), gaps=gaps)

    def describe(self) -> str:
        if self.start is None or self.ceiling is None:
            return (
                f"{self.source_url}: skipped, as it has no rows; start it with --from N or --last N"
            )
        ceiling = f"the ceiling is {self.ceiling.index}, set by {self.ceiling.set_by}"
        if not self.wanted:
            return f"{self.source_url}: nothing to do from {self.start} on, as {ceiling}"
        gaps = f"{counted(len(self.gaps))} missing in {counted(len(self.gaps.starts), 'gap')}"
        return f"{self.wanted}: {gaps if self.gaps else 'no gaps'}; {ceiling}"

    def as_result(self) -> LogRange:
        set_by = self.ceiling.set_by if self.ceiling else None
        error = str(self.error) if self.error else None
        return LogRange(self.source_url, self.wanted.start, self.wanted.stop, set_by, error)


async def make_plan(job: Job, *, to_fetch: bool) -> list[LogPlan]:
    """Plan each log. When catching up, only `to_fetch` makes it contact the logs with gaps."""
    settings = job.context.settings
    state = read_state(settings["state-file"], job.log_url)
    is_historical = bool(settings.given.keys() & {"from", "last", "since"})
    with Progress("Planning"):
        named = set(await job.logs.select(settings["log"]))
        held = [await sink.coverage() for sink in job.sinks]
        logs = sorted(named or {*state.current_index, *(url for each in held for url in each)})
        if is_historical and not logs:
            raise UsageError("there is no log to fetch", remedy="name one with --log URL")
        followers = await trio.to_thread.run_sync(live_indexes, job.notes)
        plans = [
            LogPlan(
                url, settings["from"], configured_ceiling(url, settings["to"], state, followers)
            )
            for url in logs
        ]
        if is_historical:
            plans = await _ask_logs(job, plans, logs)
            plans = [_start_from_last(plan, settings["last"]) for plan in plans]
        else:
            plans = [_within_stored_range(plan, held) for plan in plans]
        wanted = [plan.wanted for plan in plans if plan.start is not None]
        gaps = await find_gaps(job.context, wanted, held)
        plans = [replace(plan, gaps=gaps.get(plan.source_url, plan.gaps)) for plan in plans]
        if to_fetch and not is_historical:
            plans = await _ask_logs(job, plans, [plan.source_url for plan in plans if plan.gaps])
    if not plans:
        logger.warning("%s has no rows; start a log with --log URL --last 10000", job.sinks[-1].url)
    for sink, keys in zip(job.sinks, held, strict=True):
        sink.mention_ledger(keys, logs)
    return plans


async def find_gaps(context: Context, wanted: Sequence[Span], held: Sequence[Keys]) -> Keys:
    """Ask the planner for the parts of `wanted` that are in none of `held`."""
    spans = [span for span in wanted if span]

    def ask_planner() -> Keys:
        offer = context.plugins.require("planner", settings=context.settings)
        with offer.guard.calling("plan()"):
            gaps = offer.value.plan(spans, [coverage.to_arrow(keys) for keys in held])
            if not isinstance(gaps, pa.Table | pa.RecordBatch):
                raise offer.guard.wrong_result("plan()", gaps, "a pyarrow.Table")
            return coverage.from_arrow(gaps)

    return await trio.to_thread.run_sync(ask_planner) if spans else {}


def _start_from_last(plan: LogPlan, last: int | None) -> LogPlan:
    if last is None or plan.ceiling is None:
        return plan
    return replace(plan, start=max(0, plan.ceiling.index - last))


def _within_stored_range(plan: LogPlan, held: Iterable[Keys]) -> LogPlan:
    bounds = [each[plan.source_url].bounds for each in held if plan.source_url in each]
    if not bounds:
        return plan
    starts, stops = zip(*bounds, strict=True)
    return replace(plan, start=min(starts)).under(Ceiling.of_stored_rows(max(stops)))


async def _ask_logs(job: Job, plans: list[LogPlan], logs: Iterable[str]) -> list[LogPlan]:
    """Add to the plans of some logs their tree size, and the index for `--since`."""
    by_url = {plan.source_url: plan for plan in plans}

    async def ask(url: str) -> None:
        try:
            by_url[url] = by_url[url].under(Ceiling.of_tree_size(await job.logs.size(url)))
            if since := job.context.settings["since"]:
                by_url[url] = replace(by_url[url], start=await job.index_at(url, since))
        except UsageError:
            raise
        except Error as error:
            by_url[url] = replace(by_url[url], error=error)

    async with trio.open_nursery() as nursery:
        for url in logs:
            nursery.start_soon(ask, url)
    return list(by_url.values())
