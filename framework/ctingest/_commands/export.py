"""`ctingest export`: copy to a sink what it lacks of the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.spans import MAX_INDEX, Span
from ctingest._commands.run import fetch, report
from ctingest._plugin.command import Context, Report
from ctingest._plugin.protocols import Batch, Deliver
from ctingest._plugin.resolve import table_url
from ctingest._sink.handle import SinkHandle, open_sink
from ctingest._sink.projection import Projection
from ctingest.coverage import IndexSet
from ctingest.jobs import open_job


@dataclass(frozen=True)
class _TableConnection:
    """The table as a source."""

    table: SinkHandle
    columns: list[str]

    async def select(self, named: Sequence[str]) -> Sequence[str]:
        return named

    async def size(self, log: str) -> int:
        return (await self.table.coverage())[log].bounds[1]

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        url, wanted = spans[0].source_url, IndexSet.covering(spans)
        async for rows in self.table.read(Span(url, *wanted.bounds), self.columns):
            # Another program's table may repeat a key, and spell a log in several ways.
            indexes, firsts = np.unique(np.asarray(rows["cert_index"]), return_index=True)
            rows = rows.take(firsts[wanted.holds(indexes)]).select(self.columns)
            wanted -= IndexSet.of(indexes)
            spelt = pa.repeat(url, len(rows))
            await deliver(
                Batch(rows.set_column(self.columns.index("source_url"), "source_url", spelt))
            )


def run(context: Context) -> Report:
    if not context.settings["sink"] or context.settings.get("staging-path"):
        raise UsageError(
            "export copies --table to a sink; name it with --sink URL, without staging"
        )
    return trio.run(_export, context)


async def _export(context: Context) -> Report:
    settings = context.settings
    async with (
        open_job(context, to_sink=True) as job,
        open_sink(table_url(settings), context, Projection(job.source.schema)) as table,
    ):
        table.require("read")
        named = {job.source.log_url(text) for text in settings["log"]}
        held = {
            url: keys for url, keys in (await table.coverage()).items() if not named or url in named
        }
        if not held:
            raise Error(f"{table.url} has no rows to export; check --table and --log")
        sent = await job.sink.coverage()
        job.sink.mention_ledger(sent, held)
        within = IndexSet.spanning(
            settings["from"] or 0, MAX_INDEX if settings["to"] is None else settings["to"]
        )
        gaps = {
            url: (keys & within) - sent.get(url, IndexSet.spanning()) for url, keys in held.items()
        }
        if not any(gaps.values()):
            logger.info("Nothing to do: %s lacks nothing of %s", job.sink.url, table.url)
        tally = await fetch(
            replace(job, connection=_TableConnection(table, job.sink.thinning.needs)), gaps
        )
    return report(tally, sum(map(len, gaps.values())))
