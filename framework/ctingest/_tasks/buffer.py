"""Rows on their way from the source to a writer."""

from collections.abc import Awaitable, Callable, Iterator, Sequence

import pyarrow as pa
import trio

from ctingest._plugin.protocols import Batch


class Buffer:
    """Gathers batches, and flushes them by size, by age, and at the end."""

    def __init__(
        self,
        most_bytes: int,
        seconds: Callable[[], float],
        flush: Callable[[list[Batch]], Awaitable[None]],
    ) -> None:
        self._most_bytes, self._seconds, self._flush = most_bytes, seconds, flush
        self._held: list[Batch] = []
        self._bytes = 0
        self._flushing = trio.Lock()

    async def fill(self, fetch: Callable[[], Awaitable[None]]) -> None:
        """Run `fetch`, which adds batches. What is in hand is flushed even if that is cancelled."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._flush_by_age)
                await fetch()
                nursery.cancel_scope.cancel()
        finally:
            await self.flush()

    async def add(self, batch: Batch) -> None:
        """Blocks while the buffer is full, which is what slows the source down."""
        self._held.append(batch)
        self._bytes += batch.rows.get_total_buffer_size()
        if self._bytes >= self._most_bytes:
            await self.flush()

    async def flush(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._flushing:
                held, self._held, self._bytes = self._held, [], 0
                if held:
                    await self._flush(held)

    async def _flush_by_age(self) -> None:
        due = trio.current_time()
        while True:
            due = max(due + self._seconds(), trio.current_time() + 0.01)
            await trio.sleep_until(due)
            await self.flush()


def regroup(batches: Sequence[Batch], most_rows: int | None) -> Iterator[Batch]:
    """Batches of one log, joined and cut again to the size that a sink takes."""
    rows = pa.concat_tables(batch.rows for batch in batches)
    step = most_rows or len(rows)
    for offset in range(0, len(rows) - step, step):
        yield Batch(rows.slice(offset, step))
    # Counts are known for whole batches, so they go with the last part.
    counts = sum(b.unparsed for b in batches), sum(b.verified for b in batches)
    yield Batch(rows.slice((len(rows) - 1) // step * step), *counts)
