"""What a run should fetch: for each log, the range it speaks for and the gaps in that range."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import trio

from ctingest import coverage
from ctingest._base.console import Progress, counted, logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.spans import Span
from ctingest._config.settings import Settings
from ctingest._planning.state_file import State, live_indexes, read_state
from ctingest.coverage import IndexSet
from ctingest.jobs import Job


@dataclass(frozen=True, order=True)
class Ceiling:
    index: int
    set_by: str


@dataclass(frozen=True)
class LogPlan:
    """One log's share. `start` is None if nothing says where to begin."""

    source_url: str
    start: int | None
    ceiling: Ceiling | None
    gaps: IndexSet = field(default_factory=IndexSet.spanning)
    error: str | None = None

    @property
    def wanted(self) -> Span:
        start = self.start or 0
        return Span(self.source_url, start, max(start, self.ceiling.index if self.ceiling else 0))

    @property
    def spans(self) -> list[Span]:
        return [Span(self.source_url, start, stop) for start, stop in self.gaps.spans()]

    def under(self, ceiling: Ceiling) -> "LogPlan":
        lowest = self.ceiling if self.ceiling and self.ceiling.index <= ceiling.index else ceiling
        return replace(self, ceiling=lowest, gaps=self.gaps & IndexSet.spanning(0, lowest.index))

    def describe(self) -> str:
        if self.error:
            return self.error
        if self.start is None or self.ceiling is None:
            return (
                f"{self.source_url}: skipped, as it has no rows; start it with --from N or --last N"
            )
        ceiling = f"the ceiling is {self.ceiling.index}, set by {self.ceiling.set_by}"
        if not self.wanted:
            return f"{self.source_url}: nothing to do from {self.start} on, as {ceiling}"
        gaps = f"{counted(len(self.gaps))} missing in {counted(len(self.gaps.starts), 'gap')}"
        return f"{self.wanted}: {gaps if self.gaps else 'no gaps'}; {ceiling}"

    def as_json(self) -> dict[str, object]:
        return {
            "source_url": self.source_url,
            "start": self.wanted.start,
            "stop": self.wanted.stop,
            "ceiling": self.ceiling and self.ceiling.set_by,
            "error": self.error,
        }


async def make_plan(job: Job, *, to_fetch: bool) -> list[LogPlan]:
    """Plan each log. In catch-up mode a log is asked only if there is something `to_fetch`."""
    settings = job.context.settings
    state = read_state(settings["state-file"], job.source.log_url)
    historical = bool(settings.given.keys() & {"from", "last", "since"})
    with Progress("Planning"):
        named = set(await job.connection.select(settings["log"]))
        held = [await sink.coverage() for sink in job.sinks]
        logs = sorted(named or {*state.current_index, *(url for each in held for url in each)})
        if historical and not logs:
            raise UsageError("there is no log to start; name one with --log URL")
        plans = [_limit(LogPlan(url, settings["from"], None), settings, state) for url in logs]
        live = await trio.to_thread.run_sync(live_indexes, job.notes)
        plans = [
            p.under(Ceiling(live[p.source_url], "the live follower")) if p.source_url in live else p
            for p in plans
        ]
        if historical:
            plans = await _ask_sizes(job, plans, logs)
            plans = [_start_from_last(plan, settings["last"]) for plan in plans]
        else:
            plans = [_stored_range(plan, held) for plan in plans]
        plans = await trio.to_thread.run_sync(_find_gaps, job, plans, held)
        if to_fetch and not historical:
            plans = await _ask_sizes(job, plans, [p.source_url for p in plans if p.gaps])
    if not plans:
        logger.warning("%s has no rows; start a log with --log URL --last 10000", job.sinks[-1].url)
    for sink, spans in zip(job.sinks, held, strict=True):
        sink.mention_ledger(spans, logs)
    return plans


def _limit(plan: LogPlan, settings: Settings, state: State) -> LogPlan:
    if settings["to"] is not None:
        plan = plan.under(Ceiling(settings["to"], "--to"))
    if plan.source_url in state.current_index:
        index = state.current_index[plan.source_url]
        plan = plan.under(Ceiling(index, f"the state file {state.path}"))
    return plan


def _start_from_last(plan: LogPlan, last: int | None) -> LogPlan:
    if last is None or plan.ceiling is None:
        return plan
    return replace(plan, start=max(0, plan.ceiling.index - last))


def _stored_range(plan: LogPlan, held: Iterable[Mapping[str, IndexSet]]) -> LogPlan:
    bounds = [each[plan.source_url].bounds for each in held if plan.source_url in each]
    if not bounds:
        return plan
    starts, stops = zip(*bounds, strict=True)
    return replace(plan, start=min(starts)).under(Ceiling(max(stops), "the highest stored index"))


async def _ask_sizes(job: Job, plans: list[LogPlan], logs: Iterable[str]) -> list[LogPlan]:
    by_url = {plan.source_url: plan for plan in plans}

    async def ask(url: str) -> None:
        try:
            size = await job.connection.size(url)
            by_url[url] = by_url[url].under(Ceiling(size, "the tree size"))
            if since := job.context.settings["since"]:
                by_url[url] = replace(by_url[url], start=await job.index_at(url, since))
        except UsageError:
            raise
        except Error as error:
            by_url[url] = replace(by_url[url], error=str(error))

    async with trio.open_nursery() as nursery:
        for url in logs:
            nursery.start_soon(ask, url)
    return list(by_url.values())


def _find_gaps(job: Job, plans: list[LogPlan], held: list[dict[str, IndexSet]]) -> list[LogPlan]:
    wanted = [plan.wanted for plan in plans if plan.start is not None and plan.wanted]
    if not wanted:
        return plans
    planner = job.context.plugins.require("planner", settings=job.context.settings).value
    gaps = coverage.from_arrow(planner.plan(wanted, [coverage.to_arrow(each) for each in held]))
    return [replace(plan, gaps=gaps.get(plan.source_url, plan.gaps)) for plan in plans]


def first_error(plans: Iterable[LogPlan]) -> str | None:
    """The line to end on if a log could not be asked. Further such logs are logged here."""
    errors = [plan.error for plan in plans if plan.error]
    for error in errors[1:]:
        logger.error("%s", error)
    return errors[0] if errors else None
