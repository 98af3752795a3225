"""`export`: copy to a sink the rows of the table that it lacks."""

from dataclasses import replace

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.spans import MAX_INDEX, Span
from ctingest._commands.filters import state_sink_filters
from ctingest._commands.run import fetch, summarize
from ctingest._planning.plan import find_gaps
from ctingest._plugin.capabilities import SupportsRead
from ctingest._plugin.command import Context, Report
from ctingest._plugin.guard import Guard
from ctingest._plugin.resolve import find_route, table_url
from ctingest._sink.handle import open_sink
from ctingest._sink.projection import Projection
from ctingest._sink.replicate import TableConnection
from ctingest.coverage import IndexSet
from ctingest.jobs import open_job
from ctingest.results import ExportResult


def run(context: Context) -> Report:
    if not context.settings["sink"] or find_route(context, to_sink=True).staging:
        remedy = "name one with --sink URL, without staging"
        raise UsageError("export copies --table to a sink", remedy=remedy)
    return trio.run(_export, context)


async def _export(context: Context) -> Report:
    settings = context.settings
    async with (
        open_job(context, to_sink=True) as job,
        open_sink(table_url(context), context, Projection(job.source.schema)) as table,
    ):
        table.require_support(SupportsRead)
        named = {job.log_url(text) for text in settings["log"]}
        filters = state_sink_filters(context, ["log", "from", "to"])
        stored = await table.coverage()
        stored = {url: keys for url, keys in stored.items() if not named or url in named}
        if not stored:
            raise Error(f"{table.url} has no rows to export", remedy="check --table and --log")
        sent = await job.sink.coverage()
        job.sink.mention_ledger(sent, stored)
        start, stop = settings["from"] or 0, MAX_INDEX if settings["to"] is None else settings["to"]
        # What the table lacks cannot be sent, so it counts as covered.
        absent = {url: IndexSet.spanning(start, stop) - keys for url, keys in stored.items()}
        gaps = await find_gaps(context, [Span(url, start, stop) for url in stored], [sent, absent])
        if not gaps:
            logger.info("Nothing to do: %s has every row of %s", job.sink.url, table.url)
        connection = TableConnection(table, job.sink.projection.needs)
        stats = await fetch(replace(job, connection=connection, source_guard=Guard()), gaps)
    data, failure = summarize(stats, sum(map(len, gaps.values())))
    return Report.of(ExportResult, {**data, "filters": filters}, failure=failure)
