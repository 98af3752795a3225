"""A task is some spans of one log, fetched and written by one worker."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import trio

from ctingest._errors import Error, leaves
from ctingest._roles import Batch, Connection, Missing
from ctingest._spans import Span
from ctingest.coverage import IndexSet, keys_of


@dataclass(frozen=True)
class Limits:
    """How much a task may hold before it writes."""

    bytes: int
    rows: int | None
    seconds: Callable[[], float]


@dataclass(frozen=True)
class Written:
    """A receipt, with what the driver needs to know about its rows."""

    receipt: Any
    log: str
    indexes: IndexSet
    unparsed: int
    verified: int


def cut(log: str, gaps: IndexSet, size: int) -> Iterator[list[Span]]:
    """Tasks of at most `size` entries, made as they are needed.

    Long gaps are cut at multiples of `size`, which are edges of tiles and pages too. Short ones
    share a task, so that a scatter of holes does not become a scatter of files.
    """
    task: list[Span] = []
    room = size
    for start, stop in gaps.spans():
        while start < stop:
            span = Span(log, start, min(stop, start - start % size + size))
            if len(span) > room:
                yield task
                task, room = [], size
            task.append(span)
            room -= len(span)
            start = span.stop
    if task:
        yield task


class Task:
    """Collects what the source delivers and writes it: by size, by age, and at the end."""

    def __init__(
        self,
        spans: list[Span],
        limits: Limits,
        write: Callable[[pa.Table], Awaitable[Any]],
        send: Callable[[Written], Awaitable[None]],
        fetched: Callable[[int], None],
    ) -> None:
        self.spans, self.log = spans, spans[0].source_url
        self.wanted = IndexSet.covering(spans)
        self.outstanding = self.wanted
        self.missing: list[Missing] = []
        self.fatal: str | None = None
        self._limits, self._write, self._send, self._fetched = limits, write, send, fetched
        self._held: list[Batch] = []
        self._bytes = 0
        self._writing = trio.Lock()

    async def perform(self, connection: Connection) -> None:
        """Fetch and write. Rows in hand are written even if this is cancelled."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write_by_age)
                await self._fetch(connection)
                nursery.cancel_scope.cancel()
        finally:
            await self._flush()

    async def _fetch(self, connection: Connection) -> None:
        # The source is handed a channel, so that an error of the sink's never passes through it.
        send, receive = trio.open_memory_channel[Batch | Missing](0)

        async def fetch() -> None:
            with send:
                try:
                    await connection.fetch(self.spans, send.send)
                except* Error as errors:
                    self.fatal = str(next(leaves(errors)))
                except* trio.BrokenResourceError:
                    if receive.statistics().open_receive_channels:
                        raise

        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch)
            # Shielded, so that a source that is cancelled can still hand over what it holds.
            with receive, trio.CancelScope(shield=True):
                async for item in receive:
                    await self._take(item)

    async def _take(self, item: Batch | Missing) -> None:
        if isinstance(item, Missing):
            self.missing.append(item)
            return
        indexes = keys_of(item.rows).get(self.log, IndexSet.spanning())
        if len(indexes & self.outstanding) != len(item.rows):
            raise Error(
                f"the source gave rows that were not asked of {self.log}, or gave them twice; "
                "report that to its author"
            )
        self.outstanding -= indexes
        self._held.append(item)
        self._bytes += item.rows.get_total_buffer_size()
        self._fetched(len(item.rows))
        if self._bytes >= self._limits.bytes:
            await self._flush()

    async def _write_by_age(self) -> None:
        while True:
            await trio.sleep(self._limits.seconds())
            await self._flush()

    async def _flush(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._writing:
                held, self._held, self._bytes = self._held, [], 0
                if not any(len(batch.rows) for batch in held):
                    return
                rows = pa.concat_tables(batch.rows for batch in held)
                counts = sum(b.unparsed for b in held), sum(b.verified for b in held)
                step = self._limits.rows or len(rows)
                for offset in range(0, len(rows), step):
                    part = rows.slice(offset, step)
                    indexes = IndexSet.of(part["cert_index"])
                    # Counts are known for whole batches, so they go with the last part.
                    share = counts if offset + step >= len(rows) else (0, 0)
                    await self._send(Written(await self._write(part), self.log, indexes, *share))
