"""`ctingest follow`: the live service."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

import trio

from ctingest._base.console import counted, logger
from ctingest._base.signals import stoppable
from ctingest._follow.follower import Follower
from ctingest._follow.metrics import collect, health
from ctingest._plugin.command import Context, Report
from ctingest.jobs import Job, open_job
from ctingest.monitoring import serve


def run(context: Context) -> Report:
    return trio.run(_follow, context)


async def _follow(context: Context) -> Report:
    async with open_job(context) as job:
        follower = Follower(job)
        with _metrics(job, follower):
            await stoppable(follower.run, follower.stop)
    written = sum(at.written for at in follower.positions.values())
    logger.info(
        "Stopped after %s in %s", counted(written), counted(follower.committer.commits, "commit")
    )
    failure = next((at.last_error for at in follower.followed if at.stopped), None)
    return Report({"written": written, "commits": follower.committer.commits}, failure=failure)


def _metrics(job: Job, follower: Follower) -> AbstractContextManager[None]:
    if (address := job.context.settings["metrics"]) is None:
        return nullcontext()
    return serve(address, partial(collect, job, follower), partial(health, follower))
