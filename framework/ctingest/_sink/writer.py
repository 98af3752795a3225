"""The first phase of storing a batch: projecting and writing it. Runs on workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import trio

from ctingest._contracts.sink import Writer
from ctingest._contracts.source import Batch
from ctingest._sink.columns.projection import Projection
from ctingest._sink.invoker import SinkInvoker
from ctingest.coverage import IndexSet


@dataclass(frozen=True)
class WriteResult:
    """A batch that has been written, and is ready to commit."""

    receipts: Sequence[Any]
    """One receipt, or none if the filter kept no row."""
    rows: int
    """How many rows the filter kept."""
    log: str
    indexes: IndexSet
    """All of the batch's indexes, including those that the filter dropped."""
    unparsed: int
    verified: int
    incomplete: int
    to_refetch: IndexSet = field(default_factory=IndexSet.empty)


@dataclass(frozen=True)
class BatchWriter:
    writer: Writer
    projection: Projection
    invoker: SinkInvoker
    batch_rows: int | None
    """The most rows that the sink takes at once."""
    can_abandon: bool = False
    """Whether a write that is cancelled is left to its thread."""

    async def write(self, batch: Batch) -> WriteResult:
        def project_and_write() -> tuple[list[Any], int]:
            rows = self.projection(batch.rows)
            return [self.writer.write(rows)] if len(rows) else [], len(rows)

        attempt = partial(
            trio.to_thread.run_sync, project_and_write, abandon_on_cancel=self.can_abandon
        )
        receipts, rows = await self.invoker.call("write a batch", attempt)
        log, indexes = batch.rows["source_url"][0].as_py(), IndexSet.of(batch.rows["cert_index"])
        counts = batch.unparsed, batch.verified, batch.incomplete
        return WriteResult(receipts, rows, log, indexes, *counts, IndexSet.of(batch.to_refetch))


def regroup(batches: Sequence[Batch], max_rows: int | None) -> Iterator[Batch]:
    """Join batches of one log, and split them again to the size that a sink takes."""
    rows = pa.concat_tables(batch.rows for batch in batches)
    step = max_rows or len(rows)
    to_refetch = [index for batch in batches for index in batch.to_refetch]
    for offset in range(0, len(rows), step):
        part = Batch(rows.slice(offset, step))
        if to_refetch:  # they have to be recorded with the commit that has their rows
            own = np.intersect1d(to_refetch, part.rows["cert_index"])
            part = replace(part, to_refetch=own.tolist())
        if offset + step >= len(rows):
            # The counts are only known for whole batches, so the last part carries them.
            part = replace(
                part,
                unparsed=sum(batch.unparsed for batch in batches),
                verified=sum(batch.verified for batch in batches),
                incomplete=sum(batch.incomplete for batch in batches),
            )
        yield part
