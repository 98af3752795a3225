"""`merge`: move staged rows into the main table."""

from dataclasses import asdict
from functools import partial

import trio

from ctingest._base.console import logger
from ctingest._base.errors import UsageError
from ctingest._base.progress import Progress
from ctingest._base.redaction import redact
from ctingest._base.signals import interruptible
from ctingest._base.text import counted
from ctingest._plugin.command import Context, Report
from ctingest._plugin.guard import Guard
from ctingest._plugin.protocols import Merged, Merger, Route
from ctingest._plugin.resolve import find_merger, find_route, find_source
from ctingest._replicas.replicator import replicating
from ctingest._replicas.targets import find_replicas
from ctingest.jobs import open_job


def run(context: Context) -> Report:
    route = find_route(context)
    if route.staging is None:
        flag = context.plugins.flag_for("route")
        remedy = f"name it with {flag}" if flag else "turn on a plugin that offers a route"
        raise UsageError("merge needs a staging table", remedy=remedy)
    merger, route, guard = find_merger(context, route, find_source(context)[0])
    return trio.run(_merge, context, merger, route, guard)


async def _merge(context: Context, merger: Merger, route: Route, guard: Guard) -> Report:
    replicas, schema = [] if context.settings["dry-run"] else find_replicas(context), None
    if replicas:  # main may be created with the columns of staging
        async with open_job(context) as job:
            schema = job.sink.columns
    async with replicating(context, replicas, route.main, schema) as replicator:
        await replicator.start()
        with Progress("Merging", 0) as progress:
            merge = partial(merger.merge, progress)
            result = await interruptible(lambda check: trio.to_thread.run_sync(merge, check))
        merged = guard.expect(result, Merged, "merge()")
        lines = []
        if context.settings["dry-run"]:
            lines = [f"A merge into {redact(route.main)} would give: {_describe(merged)}"]
        elif merged.inserted or merged.skipped:
            logger.info("Merged into %s: %s", route.main, _describe(merged))
        failure = await replicator.finish()
    data = {key: count for key, count in asdict(merged).items() if count is not None}
    return Report(data, lines, failure, make_result=lambda: merged)


def _describe(merged: Merged) -> str:
    text = f"{counted(merged.inserted, 'row')} inserted, {merged.skipped:,} skipped"
    ways = {
        "in adopted files": merged.adopted,
        "by MERGE INTO": merged.merge_into,
        "appended": merged.appended,
    }
    details = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
    return f"{text} (inserted: {details})" if details else text
