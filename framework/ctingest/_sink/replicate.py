"""Reading a table as if it were a log, so that its rows can be copied to another sink."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ctingest._base.spans import Span
from ctingest._plugin.protocols import Batch, Deliver
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import IndexSet, first_rows


@dataclass(frozen=True)
class TableConnection:
    """A `Connection` whose entries come from a table."""

    table: SinkHandle
    columns: list[str]

    async def select(self, named: Sequence[str]) -> Sequence[str]:
        return named

    async def size(self, log: str) -> int:
        return (await self.table.coverage())[log].bounds[1]

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        url, wanted = spans[0].source_url, IndexSet.covering(spans)
        url_column = self.columns.index("source_url")
        async for stored in self.table.read(Span(url, *wanted.bounds), self.columns):
            # Another program's table may repeat a key, and spell a log's URL in several ways.
            indexes, positions = first_rows(stored)
            rows = stored.take(positions[wanted.holds(indexes)]).select(self.columns)
            wanted -= IndexSet.of(indexes)
            rows = rows.set_column(url_column, "source_url", pa.repeat(url, len(rows)))
            await deliver(Batch(rows))
