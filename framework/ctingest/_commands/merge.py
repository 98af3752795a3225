"""`merge`: move staged rows into the main table."""

from dataclasses import asdict
from functools import partial

from ctingest._base.console import logger
from ctingest._base.errors import UsageError
from ctingest._base.progress import Progress
from ctingest._base.redaction import redact
from ctingest._base.signals import run_interruptible
from ctingest._base.text import counted
from ctingest._plugin.command import Context, Report
from ctingest._plugin.protocols import Merged
from ctingest._plugin.resolve import find_merger, find_route, find_source


def run(context: Context) -> Report:
    route = find_route(context)
    if route.staging is None:
        flag = context.plugins.flag_for("route")
        remedy = f"name it with {flag}" if flag else "turn on a plugin that offers a route"
        raise UsageError("merge needs a staging table", remedy=remedy)
    merger, route, guard = find_merger(context, route, find_source(context)[0])
    with Progress("Merging", 0) as progress:
        merged = guard.expect(run_interruptible(partial(merger.merge, progress)), Merged, "merge()")
    data = {key: count for key, count in asdict(merged).items() if count is not None}
    lines = []
    if context.settings["dry-run"]:
        lines = [f"A merge into {redact(route.main)} would give: {_describe(merged)}"]
    elif merged.inserted or merged.skipped:
        logger.info("Merged into %s: %s", route.main, _describe(merged))
    return Report(data, lines, make_result=lambda: merged)


def _describe(merged: Merged) -> str:
    text = f"{counted(merged.inserted, 'row')} inserted, {merged.skipped:,} skipped as duplicates"
    ways = {
        "in adopted files": merged.adopted,
        "by MERGE INTO": merged.merge_into,
        "appended": merged.appended,
    }
    details = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
    return f"{text} (inserted: {details})" if details else text
