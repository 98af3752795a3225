"""`follow`: fetch new entries continuously."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ctingest._base.console import logger
from ctingest._base.signals import stoppable
from ctingest._base.text import counted
from ctingest._config.filters import state_filters
from ctingest._consume.consumers import Consumers
from ctingest._ingest.follow.follower import Follower
from ctingest._ingest.follow.metrics import collect, health
from ctingest._plugin.command import Context, Report
from ctingest.jobs import open_job
from ctingest.monitoring import serve
from ctingest.results import FollowResult


async def run(context: Context) -> Report[FollowResult]:
    async with open_job(replace(context, is_follower=True)) as job:
        state_filters(context.settings, context.plugins.options_of("thinning"))
        follower = Follower(job, Consumers.of_command(context, "follow"))
        metrics, report = partial(collect, job, follower), partial(health, follower)
        with ExitStack() as stack:
            if address := context.settings["metrics"]:
                stack.enter_context(
                    serve(address, lambda: [*metrics(), *follower.consumers.metrics()], report)
                )
            await stoppable(partial(follower.run, metrics, report), follower.stop)
    stats = follower.storage.stats
    logger.info("Stopped after %s in %s", counted(stats.written), counted(stats.commits, "commit"))
    failure = next((p.stopped_by for p in follower.followed if p.stopped_by), None)
    result = FollowResult(stats.written, stats.commits, stats.incomplete.total())
    return Report(result, failure=failure)
