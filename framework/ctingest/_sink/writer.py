"""The first phase of storing a batch: projecting and writing it. Runs on workers."""

from collections import defaultdict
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
from ctingest.coverage import IndexSet, Keys, keys_of


@dataclass(frozen=True)
class WriteResult:
    """A batch that has been written, and is ready to commit."""

    receipts: Sequence[Any]
    """One receipt, or none if the filter kept no row, or another batch's receipt has the rows."""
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
    mixes_logs: bool = False
    """Whether the sink takes rows of several logs in one batch."""

    async def write(self, batch: Batch) -> WriteResult:
        (result,) = await self._write_as_one([batch])
        return result

    async def write_all(self, batches: Sequence[Batch]) -> list[WriteResult]:
        """Write batches that will be committed together. A table gets its logs' rows as one."""
        if not self.mixes_logs or len(set(map(_log_of, batches))) == 1:
            return [await self.write(batch) for batch in batches]
        by_schema = defaultdict(list)
        for batch in batches:
            by_schema[batch.rows.schema].append(batch)
        return [each for alike in by_schema.values() for each in await self._write_as_one(alike)]

    async def _write_as_one(self, batches: Sequence[Batch]) -> list[WriteResult]:
        """The first result has the receipt."""

        def project_and_write() -> tuple[list[Any], Keys | None]:
            rows = self.projection(pa.concat_tables(batch.rows for batch in batches))
            kept = keys_of(rows) if self.projection.filter else None
            return [self.writer.write(rows)] if len(rows) else [], kept

        attempt = partial(
            trio.to_thread.run_sync, project_and_write, abandon_on_cancel=self.can_abandon
        )
        receipts, kept = await self.invoker.call("write a batch", attempt)
        results: list[WriteResult] = []
        for batch in batches:
            log, indexes = _log_of(batch), IndexSet.of(batch.rows["cert_index"])
            rows = (
                len(batch.rows) if kept is None else len(indexes & kept.get(log, IndexSet.empty()))
            )
            counts = batch.unparsed, batch.verified, batch.incomplete, IndexSet.of(batch.to_refetch)
            results.append(WriteResult([] if results else receipts, rows, log, indexes, *counts))
        return results


def _log_of(batch: Batch) -> str:
    return str(batch.rows["source_url"][0].as_py())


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
