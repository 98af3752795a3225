"""`ctingest follow`: the live service."""

from contextlib import AbstractContextManager, nullcontext

import trio

from ctingest._command import Context, Report
from ctingest._console import counted, log
from ctingest._errors import UsageError
from ctingest._follow.follower import Follower
from ctingest._signals import stoppable
from ctingest.jobs import Job, open_job


def run(context: Context) -> Report:
    return trio.run(_follow, context)


async def _follow(context: Context) -> Report:
    async with open_job(context) as job:
        follower = Follower(job)
        with _metrics(job, follower):
            await stoppable(follower.run, follower.stop)
    written = sum(at.written for at in follower.positions.values())
    log.info(
        "Stopped after %s in %s", counted(written), counted(follower.committer.commits, "commit")
    )
    failure = next((at.trouble for at in follower.followed if at.stopped), None)
    return Report({"written": written, "commits": follower.committer.commits}, failure=failure)


def _metrics(job: Job, follower: Follower) -> AbstractContextManager[None]:
    if (address := job.context.settings["metrics"]) is None:
        return nullcontext()
    try:
        from ctingest._follow.metrics import serve
    except ImportError:
        raise UsageError("--metrics needs prometheus-client; install the `metrics` extra") from None
    return serve(address, follower, getattr(job.connection, "requests", dict))
