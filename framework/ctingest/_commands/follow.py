"""`follow`: fetch new entries continuously."""

from contextlib import ExitStack
from functools import partial

import trio

from ctingest._base.console import logger
from ctingest._base.signals import stoppable
from ctingest._base.text import counted
from ctingest._commands.filters import state_sink_filters
from ctingest._ingest.follow.follower import Follower
from ctingest._ingest.follow.metrics import collect, health
from ctingest._plugin.command import Context, Report
from ctingest._replicas.replicator import replicas_of
from ctingest.jobs import open_job
from ctingest.monitoring import serve
from ctingest.results import FollowResult


def run(context: Context) -> Report:
    return trio.run(_follow, context)


async def _follow(context: Context) -> Report:
    async with open_job(context) as job, replicas_of(context, job.sinks) as replicator:
        state_sink_filters(context)
        follower = Follower(job, replicator)
        with ExitStack() as stack:
            if address := context.settings["metrics"]:
                reports = partial(collect, job, follower), partial(health, follower)
                stack.enter_context(serve(address, *reports))
            await stoppable(follower.run, follower.stop)
    stats = follower.storage.stats
    logger.info("Stopped after %s in %s", counted(stats.written), counted(stats.commits, "commit"))
    failure = next((p.stopped_by for p in follower.followed if p.stopped_by), None)
    result = FollowResult(stats.written, stats.commits, stats.incomplete.total())
    return Report(result, failure=failure)
