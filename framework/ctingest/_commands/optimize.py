"""`optimize`: compact small files, and delete unused ones."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial

import trio

from ctingest._base.console import logger
from ctingest._base.progress import Progress
from ctingest._base.signals import interruptible
from ctingest._base.text import counted
from ctingest._config.core_options import retention_of
from ctingest._plugin.command import Context, Report
from ctingest.jobs import open_job
from ctingest.results import OptimizeResult


def run(context: Context) -> Report:
    counts = trio.run(_optimize, context)
    # A plugin's sink may report more counts, which only the JSON shows.
    result = OptimizeResult(*(counts[field.name] for field in fields(OptimizeResult)))
    logger.info(
        "Rewrote %s as %s, dropped %s, deleted %s",
        counted(result.removed, "file"),
        f"{result.added:,}",
        counted(result.repeats, "duplicate row"),
        counted(result.vacuumed, "unused file"),
    )
    return Report(counts, make_result=lambda: result)


async def _optimize(context: Context) -> Mapping[str, int]:
    retention = retention_of(context.settings) if context.settings["vacuum"] else None
    async with open_job(context) as job:
        with Progress("Optimizing", 0) as progress:
            return await interruptible(
                partial(job.sink.optimize, progress, retention=retention, lazily=False)
            )
