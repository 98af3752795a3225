"""The workers' half of a sink: thinning rows and writing them, for a receipt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from ctingest._plugin.protocols import Batch, Writer
from ctingest._sink.invoker import SinkInvoker
from ctingest._sink.projection import Projection
from ctingest.coverage import IndexSet


@dataclass(frozen=True)
class WriteResult:
    """A receipt, with what the driver needs to know about its rows."""

    receipts: Sequence[Any]
    """One, or none if a filter kept no row."""
    log: str
    indexes: IndexSet
    unparsed: int
    verified: int


@dataclass(frozen=True)
class BatchWriter:
    writer: Writer
    thinning: Projection
    caller: SinkInvoker
    batch_rows: int | None
    """The most that the sink takes at once."""

    async def write(self, batch: Batch) -> WriteResult:
        def thin_and_write() -> list[Any]:
            return [self.writer.write(rows)] if len(rows := self.thinning(batch.rows)) else []

        attempt = partial(trio.to_thread.run_sync, thin_and_write)
        receipts = await self.caller.call("write a batch", attempt)
        log, indexes = batch.rows["source_url"][0].as_py(), IndexSet.of(batch.rows["cert_index"])
        return WriteResult(receipts, log, indexes, batch.unparsed, batch.verified)


def keys_by_log(written: Sequence[WriteResult]) -> dict[str, IndexSet]:
    logs = {item.log for item in written}
    return {url: IndexSet.union(i.indexes for i in written if i.log == url) for url in logs}


def receipts_of(written: Sequence[WriteResult]) -> list[Any]:
    return [receipt for item in written for receipt in item.receipts]
