"""The plan of a run: for each log, the range to check and the gaps in that range."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
import trio

from ctingest import coverage
from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.progress import Progress
from ctingest._base.spans import Span
from ctingest._contracts.sink import TwoPhaseSink
from ctingest._contracts.table import Floor
from ctingest._ingest.job import Job
from ctingest._ingest.plan.ceiling import Ceiling, lowest
from ctingest._ingest.plan.departures import Departures
from ctingest._ingest.plan.floors import floor_for
from ctingest._ingest.plan.live_service import LiveService
from ctingest._ingest.plan.log_plan import LogPlan
from ctingest._ingest.plan.start import requested_start
from ctingest._ingest.plan.state_file import find_state, live_indexes
from ctingest._plugin.command import Context
from ctingest.coverage import IndexSet, Keys
from ctingest.notes.following import first_due


async def make_plan(
    job: Job, history: Departures, *, to_fetch: bool, needs_table: bool
) -> list[LogPlan]:
    """Plan each log. When catching up, only `to_fetch` makes it contact the logs with gaps.

    With `needs_table`, it is an error to catch up on a table that does not exist.
    """
    settings = job.context.settings
    state = find_state(settings, job.log_url)
    is_historical = bool(settings.given.keys() & {"from", "last", "since"})
    with Progress("Planning"):
        named = set(await job.logs.select(settings["log"]))
        held = [await sink.coverage() for sink in job.sinks]
        floors = job.main.policy.floors
        await history.load()
        known = {*state.current_index, *floors, *chain.from_iterable(held)}
        departed = history.unfinished(named, coverage.unite(*held))
        logs = sorted((named or known | (set() if is_historical else history.followed)) | departed)
        if is_historical and not logs:
            raise UsageError("there is no log to fetch", remedy="name one with --log URL")
        if needs_table and not (is_historical or state.document or floors or any(held)):
            await _require_a_sink(job)
        followers = await trio.to_thread.run_sync(live_indexes, job.notes)
        is_table = job.main.supports(TwoPhaseSink) and not job.main.ledger
        service = LiveService(job.context, state, followers, held, is_table)
        to = Ceiling.of_flag(settings["to"])
        plans = [LogPlan(url, settings["from"], lowest([to, service.ceiling(url)])) for url in logs]
        if is_historical:
            plans = await _for_each(plans, partial(_find_start, job, held))
            plans = [_without_log(p, settings["last"], floors) if p.error else p for p in plans]
        else:
            plans = [_within_stored_range(plan, held, floors, history) for plan in plans]
            if job.main.policy.period:
                plans = await _for_each(plans, partial(_start_if_new, job, held, named))
        plans = [
            replace(plan, has_left=bool(named) and plan.source_url not in named) for plan in plans
        ]
        wanted = [plan.wanted for plan in plans if plan.start is not None]
        gaps = await find_gaps(job.context, wanted, held)
        plans = [replace(plan, gaps=gaps.get(plan.source_url, plan.gaps)) for plan in plans]
        if to_fetch and not is_historical:
            plans = await _for_each(plans, partial(_within_tree_if_gaps, job))
    if not plans:
        logger.warning("%s has no rows; start a log with --log URL --last 10000", job.main.url)
    for sink, keys in zip(job.sinks, held, strict=True):
        sink.mention_ledger(keys, logs)
    return list(map(service.review, plans))


async def _require_a_sink(job: Job) -> None:
    for sink in job.sinks:
        if await sink.exists():
            return
    raise Error(
        f"{job.main.url} has no rows, or does not exist",
        remedy="check --table, or start a log with --log URL and --from N or --last N",
    )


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


def _within_stored_range(
    plan: LogPlan, held: Iterable[Keys], floors: Mapping[str, Floor], history: Departures
) -> LogPlan:
    url, floor = plan.source_url, floors.get(plan.source_url)
    if not (bounds := [each[url].bounds for each in held if url in each]):
        return plan.over(floor)
    stored = IndexSet.spanning(*zip(*bounds, strict=True))
    start = floor.index if floor else first_due(stored, 0, history.starts.get(url))
    ceiling = Ceiling.of_stored_rows(stored.bounds[1])
    if (end := history.ends.get(url)) and end.size > ceiling.index:
        ceiling = Ceiling.of_tree_size(end.size)
    return replace(plan, start=start, floor=floor).under(ceiling)


def _without_log(plan: LogPlan, last: int | None, floors: Mapping[str, Floor]) -> LogPlan:
    """What is known of the range of a log that cannot be contacted."""
    if last is not None and plan.ceiling:
        plan = replace(plan, start=max(0, plan.ceiling.index - last))
    return plan.over(floors.get(plan.source_url))


async def _within_tree(job: Job, plan: LogPlan) -> LogPlan:
    return plan.under(Ceiling.of_tree_size(await job.logs.size(plan.source_url)))


async def _within_tree_if_gaps(job: Job, plan: LogPlan) -> LogPlan:
    return await _within_tree(job, plan) if plan.gaps else plan


async def _start_if_new(
    job: Job, held: Sequence[Keys], named: Collection[str], plan: LogPlan
) -> LogPlan:
    """Under --keep, a named log that has no rows starts at its floor, or at the period's edge."""
    if plan.start is not None or plan.source_url not in named:
        return plan
    return await _find_start(job, held, replace(plan, start=plan.floor.index if plan.floor else 0))


async def _find_start(job: Job, held: Sequence[Keys], plan: LogPlan) -> LogPlan:
    """Apply the tree size, the requested start, and the floor."""
    url, plan = plan.source_url, await _within_tree(job, plan)
    assert plan.ceiling is not None
    if (start := await requested_start(job, url, plan.ceiling.index)) is not None:
        plan = replace(plan, start=start)
    if not plan.wanted:
        return plan.over(job.main.policy.floors.get(url))
    stored = IndexSet.union(each[url] for each in held if url in each)
    return plan.over(await floor_for(job, url, plan.wanted.start, stored))


async def _for_each(
    plans: Sequence[LogPlan], ask_log: Callable[[LogPlan], Awaitable[LogPlan]]
) -> list[LogPlan]:
    """Change all the plans at once. That of a log that fails gets its error."""
    results = list(plans)

    async def ask(number: int) -> None:
        try:
            results[number] = await ask_log(plans[number])
        except UsageError:
            raise
        except Error as error:
            results[number] = replace(plans[number], error=error)

    async with trio.open_nursery() as nursery:
        for number in range(len(plans)):
            nursery.start_soon(ask, number)
    return results
