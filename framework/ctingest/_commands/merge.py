"""`ctingest merge`: move staged rows into the main table."""

from collections.abc import Callable
from dataclasses import asdict

import trio

from ctingest._base.console import Progress, counted, logger, redact
from ctingest._base.errors import UsageError
from ctingest._base.signals import interruptible
from ctingest._plugin.command import Context, Report
from ctingest._plugin.protocols import Merged
from ctingest._plugin.resolve import find_merger, find_route, find_source


def run(context: Context) -> Report:
    route = find_route(context)
    if route.staging is None:
        raise UsageError("merge needs the staging table; name it with --staging-path URI")
    merger = find_merger(context, route, find_source(context))
    route = merger.pair()

    async def merge(checkpoint: Callable[[], None]) -> Merged:
        return await trio.to_thread.run_sync(merger.merge, progress, checkpoint)

    with Progress("Merging", 0) as progress:
        merged = trio.run(interruptible, merge)
    counts = (
        f"{counted(merged.inserted, 'row')} inserted, {merged.skipped:,} skipped as already there"
    )
    if context.settings["dry-run"]:
        return Report(asdict(merged), [f"A merge into {redact(route.main)} would give: {counts}"])
    if merged.inserted or merged.skipped:
        logger.info("Merged into %s: %s", route.main, counts)
    return Report(asdict(merged))
