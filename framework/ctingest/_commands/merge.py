"""`merge`: move staged rows into the main table."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import asdict
from functools import partial

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.progress import Progress
from ctingest._base.redaction import redact
from ctingest._base.signals import interruptible
from ctingest._base.text import counted
from ctingest._consume.consumers import Consumers
from ctingest._contracts.merger import Merged
from ctingest._plugin.command import Context, Report
from ctingest._plugin.manager import NoOffer
from ctingest._plugin.resolve import find_merger, find_route, find_source
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import IndexSet, count_keys, subtract
from ctingest.jobs import Job, compare_rows, open_job, open_table


async def merge(context: Context, *, dry_run: bool) -> Report[Merged]:
    """Move staged rows into the main table, or with `dry_run` only count them."""
    route = find_route(context)
    if route.staging is None:
        flag = context.plugins.flag_for("route")
        remedy = f"name it with {flag}" if flag else "turn on a plugin that offers a route"
        raise UsageError("merge needs a staging table", remedy=remedy)
    merger, route, guard = find_merger(context, route, find_source(context)[0])
    schema = None
    try:
        async with open_job(context) as job:
            # Main may be created with the columns of staging.
            staged, schema = await job.sink.coverage(), job.sink.columns
            await _require_one_history(job, staged)
            if dry_run:
                merged = await _predict(job, staged)
                text = f"A merge into {redact(route.main)} would give: {_describe(merged)}"
                return _report(merged, [text])
    except NoOffer:  # only the merger knows these places, so neither has heads
        if dry_run:
            raise
    async with AsyncExitStack() as stack:
        if consumers := Consumers.of_command(context, "merge"):
            main = await stack.enter_async_context(open_table(context, route.main, schema))
            await stack.enter_async_context(consumers.running(main))
            await consumers.start()
        with Progress("Merging", 0) as progress:
            merge = partial(merger.merge, progress)
            result = await interruptible(lambda check: trio.to_thread.run_sync(merge, check))
        merged = guard.expect(result, Merged, "merge()")
        if merged.inserted or merged.skipped:
            logger.info("Merged into %s: %s", route.main, _describe(merged))
        return _report(merged, [], await consumers.finish())


async def _require_one_history(job: Job, staged: Mapping[str, IndexSet]) -> None:
    staging, main = job.sinks
    stores = await staging.notes(), await main.notes()
    is_forced = job.context.settings.get("force")
    for log, keys in staged.items():
        try:
            is_consistent = await job.logs.compare_heads(log, *stores, keys.bounds[1])
            # Rows are not signed as heads are, so --force overrides what they show.
            if is_consistent is None and not is_forced:
                is_consistent = await compare_rows(job, staging, log)
        except Error as error:
            if is_forced:
                logger.warning("%s", error.cause)
                continue
            raise Error(
                f"nothing was merged, as the tables may hold different histories: {error.cause}",
                remedy="try later, or if the log has never changed its history, pass --force",
            ) from None
        if is_consistent is False:
            raise Error(
                f"nothing was merged, as {staging.url} and {main.url} hold different histories "
                f"of {log}",
                remedy="keep them apart; `ctingest verify` shows which one the log still serves",
            )


async def _predict(job: Job, staged: Mapping[str, IndexSet]) -> Merged:
    """From the two sinks alone. The merger is not called, so it cannot change anything."""
    staging, main = job.sinks
    held = await main.coverage()
    floors = main.policy.lowered_to(staging.policy.floors).floors
    given_up = {log: IndexSet.spanning(0, floor.index) for log, floor in floors.items()}
    inserted = count_keys(subtract(subtract(staged, held), given_up))
    return Merged(inserted, await _count_rows(staging, staged) - inserted)


async def _count_rows(sink: SinkHandle, keys: Mapping[str, IndexSet]) -> int:
    """Another program's table may repeat a key, so the keys that it may repeat are read."""
    if sink.table is None:
        return count_keys(keys)
    distinct = await sink.call("count its rows", sink.latest.distinct_keys)
    count = count_keys(distinct)
    async for rows in sink.read(subtract(keys, distinct), []):
        count += len(rows)
    return count


def _report(merged: Merged, lines: list[str], failure: Error | None = None) -> Report[Merged]:
    unknown = [name for name, count in asdict(merged).items() if count is None]
    return Report(merged, lines, failure, omit=unknown)


def _describe(merged: Merged) -> str:
    text = f"{counted(merged.inserted, 'row')} inserted, {merged.skipped:,} skipped"
    ways = {
        "in adopted files": merged.adopted,
        "by MERGE INTO": merged.merge_into,
        "appended": merged.appended,
    }
    details = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
    return f"{text} (inserted: {details})" if details else text
