"""Buffering rows between the source and a writer, and the deadline by which they are written."""

import math
from collections.abc import Awaitable, Callable

import trio

from ctingest._contracts.source import Batch

_MIN_FLUSH_INTERVAL, _MAX_FLUSH_INTERVAL = 2.0, 60.0


def flush_interval(elapsed: float) -> float:
    """The most seconds from fetching a row to writing it, in a run that is `elapsed` seconds old.

    It grows with the run: a kill costs a short run little, and a long run writes large files. A
    source that holds rows back should deliver them within this time, and set `Batch.age`.
    """
    return min(max(elapsed / 10, _MIN_FLUSH_INTERVAL), _MAX_FLUSH_INTERVAL)


class Buffer:
    """Collects batches, and flushes them when it is full, at their deadline, and at the end."""

    def __init__(self, max_bytes: int, flush: Callable[[list[Batch]], Awaitable[None]]) -> None:
        self._max_bytes, self._flush = max_bytes, flush
        self._batches: list[Batch] = []
        self._bytes = 0
        self._flushing = trio.Lock()
        self._timer = trio.CancelScope()

    async def fill(self, fetch: Callable[[], Awaitable[None]]) -> None:
        """Run `fetch`, which adds batches. They are flushed even if it is cancelled."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._flush_at_deadlines)
                await fetch()
                nursery.cancel_scope.cancel()
        finally:
            await self.flush()

    async def add(self, batch: Batch, within: float) -> None:
        """Have a batch flushed `within` some seconds. Blocks while the buffer is full."""
        self._batches.append(batch)
        self._bytes += batch.rows.get_total_buffer_size()
        self._timer.deadline = min(self._timer.deadline, trio.current_time() + within)
        if self._bytes >= self._max_bytes:
            await self.flush()

    async def flush(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._flushing:
                batches, self._batches, self._bytes = self._batches, [], 0
                self._timer.deadline = math.inf
                if batches:
                    await self._flush(batches)

    async def _flush_at_deadlines(self) -> None:
        while True:
            with self._timer:
                await trio.sleep_forever()
            self._timer = trio.CancelScope()
            await self.flush()
