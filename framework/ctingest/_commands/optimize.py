"""`ctingest optimize`: compact small files, and delete dead ones."""

from collections.abc import Mapping
from functools import partial

import trio

from ctingest._base.console import Progress, counted, logger
from ctingest._base.signals import interruptible
from ctingest._config.core_options import RETENTION
from ctingest._plugin.command import Context, Report
from ctingest.jobs import open_job


def run(context: Context) -> Report:
    counts = trio.run(_optimize, context)
    logger.info(
        "Rewrote %s as %s, dropped %s, deleted %s",
        counted(counts["removed"], "file"),
        f"{counts['added']:,}",
        counted(counts["repeats"], "repeated row"),
        counted(counts["vacuumed"], "dead file"),
    )
    return Report(counts)


async def _optimize(context: Context) -> Mapping[str, int]:
    settings = context.settings
    retention = RETENTION if settings["retention"] is None else settings["retention"]
    async with open_job(context) as job:
        job.sink.require("optimize")
        with Progress("Optimizing", 0) as progress:
            work = partial(job.sink.optimize, progress, lazily=False)
            counts = await interruptible(
                partial(work, retention=retention if settings["vacuum"] else None)
            )
    return counts
