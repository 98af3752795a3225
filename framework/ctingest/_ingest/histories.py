"""Telling from their rows whether two tables hold one history of a log, if their heads cannot."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._contracts.hints import SourceHints, hints_of
from ctingest._contracts.source import Batch
from ctingest._ingest.job import Job
from ctingest._ingest.task import Task
from ctingest._sink.handle import SinkHandle
from ctingest._sink.metadata import FolderMetadataStore
from ctingest.coverage import IndexSet


async def compare_rows(job: Job, other: SinkHandle, log: str) -> bool | None:
    """Whether the main table and another agree on a log, or None if their rows cannot show it.

    Histories that have parted do not meet again, so a table's last row stands for all of its rows.
    It asks the log only if the tables do not settle the matter, and raises `Error` if it does not.
    """
    if job.main.table is None or other.table is None:
        return None
    entries, tables = _Entries(job, other, log), (job.main, other)
    held = [(await table.snapshot()).coverage.get(log, IndexSet.empty()) for table in tables]
    if not (all(held) and entries.columns):
        return None
    last = [indexes.bounds[1] - 1 for indexes in held]
    if shared := held[0] & held[1]:
        index = shared.bounds[1] - 1
        pair = [await entries.stored(table, index) for table in tables]
        if None not in pair and (pair[0] != pair[1] or index == min(last)):
            return pair[0] == pair[1]
    stored = [await entries.stored(*place) for place in zip(tables, last, strict=True)]
    if None in stored:
        return None
    served = await entries.served(last)
    matches = [each == served[index] for each, index in zip(stored, last, strict=True)]
    if not any(matches):
        raise Error(f"{log} serves the last entry of neither table", remedy="try later")
    return all(matches)


@dataclass
class _Entries:
    """Finds what identifies the entry at an index, from the columns that both tables have."""

    job: Job
    other: SinkHandle
    log: str

    @cached_property
    def columns(self) -> list[str]:
        schemas = self.job.main.columns, self.other.columns, self.job.source.schema
        names = hints_of(self.job.source, SourceHints).identifying_columns()
        return [name for name in names if all(name in schema.names for schema in schemas)]

    async def stored(self, table: SinkHandle, index: int) -> object:
        async for rows in table.read(Span(self.log, index, index + 1), self.columns):
            if found := self._identify(pa.table(rows), IndexSet.of([index])):
                return found[index]
        return None

    async def served(self, indexes: list[int]) -> dict[int, object]:
        found, wanted = dict[int, object](), IndexSet.of(indexes)

        async def collect(batch: Batch) -> None:
            found.update(self._identify(batch.rows, wanted))

        # The connection has a store of its own, so that no head or evidence reaches a table.
        with TemporaryDirectory() as folder:
            async with self.job.connect(FolderMetadataStore(Path(folder))) as logs:
                if await logs.size(self.log) > max(indexes):
                    spans = [Span(self.log, *span) for span in wanted.spans()]
                    await Task(spans, collect).fetch(logs)
        if lacking := [index for index in indexes if found.get(index) is None]:
            raise Error(f"{self.log} did not serve its entry {lacking[0]}", remedy="try later")
        return found

    def _identify(self, rows: pa.Table, wanted: IndexSet) -> dict[int, object]:
        rows = rows.filter(pa.array(wanted.holds(rows["cert_index"])))
        identify = hints_of(self.job.source, SourceHints).identify
        with self.job.source_guard.calling("identify()"):
            identities = map(identify, rows.select(self.columns).to_pylist())
            return dict(zip(rows["cert_index"].to_pylist(), identities, strict=True))
