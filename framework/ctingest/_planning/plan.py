"""The plan of a run: for each log, the range to check and the gaps in that range."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import trio

from ctingest import coverage
from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.progress import Progress
from ctingest._base.spans import Span
from ctingest._planning.ceiling import (
    Ceiling,
    lowest,
)
from ctingest._planning.live_service import LiveService
from ctingest._planning.log_plan import LogPlan
from ctingest._planning.state_file import find_state, live_indexes
from ctingest._plugin.command import Context
from ctingest._plugin.protocols import TwoPhaseSink
from ctingest.coverage import IndexSet
from ctingest.jobs import Job

Keys = Mapping[str, IndexSet]


async def make_plan(job: Job, *, to_fetch: bool, needs_table: bool) -> list[LogPlan]:
    """Plan each log. When catching up, only `to_fetch` makes it contact the logs with gaps.

    With `needs_table`, it is an error to catch up on a table that does not exist.
    """
    settings = job.context.settings
    state = find_state(settings, job.log_url)
    is_historical = bool(settings.given.keys() & {"from", "last", "since"})
    with Progress("Planning"):
        named = set(await job.logs.select(settings["log"]))
        held = [await sink.coverage() for sink in job.sinks]
        logs = sorted(named or {*state.current_index, *(url for each in held for url in each)})
        if is_historical and not logs:
            raise UsageError("there is no log to fetch", remedy="name one with --log URL")
        if needs_table and not (is_historical or state.document or any(held)):
            await _require_a_sink(job)
        followers = await trio.to_thread.run_sync(live_indexes, job.notes)
        is_table = job.sinks[-1].supports(TwoPhaseSink) and not job.sinks[-1].ledger
        service = LiveService(job.context, state, followers, held, is_table)
        to = Ceiling.of_flag(settings["to"])
        plans = [LogPlan(url, settings["from"], lowest([to, service.ceiling(url)])) for url in logs]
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
    return list(map(service.review, plans))


async def _require_a_sink(job: Job) -> None:
    for sink in job.sinks:
        if await sink.exists():
            return
    raise Error(
        f"{job.sinks[-1].url} has no rows, or does not exist",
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
