"""Buffering pages until there are enough consecutive ones to prove and decode together."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from ctingest_ct_source.net.memory import LogMemory
from ctingest_ct_source.protocols.page import Page

PageRun = list[Page]
"""Consecutive pages, with no gap between them."""
Flush = Callable[[list[PageRun], float], Awaitable[None]]
"""Receives some runs, and the time at which the oldest of their pages arrived."""

_CHECK_INTERVAL = 0.25
_MAX_BYTES = 64 << 20
# While pages keep arriving, a run is still growing, and flushing it would cost an extra proof.
_MIN_WAIT_WHILE_GROWING = 5.0


@dataclass(frozen=True)
class FlushPolicy:
    """A run is flushed once it has this many pages and the buffer this many bytes, or by age."""

    pages: int
    bytes: int
    flush_interval: Callable[[], float]


class PageBuffer:
    def __init__(self, policy: FlushPolicy, memory: LogMemory, flush: Flush) -> None:
        self._policy, self._memory, self._flush = policy, memory, flush
        self._pages: dict[int, tuple[Page, float]] = {}
        self._bytes = 0
        self._last_arrival = trio.current_time()
        self._flushing = trio.Lock()

    async def add(self, page: Page) -> None:
        self._last_arrival = trio.current_time()
        self._pages[page.start] = page, self._last_arrival
        self._bytes += page.size
        self._memory.hold_pages(page.size)
        if self._is_enough(len(self._pages)) or self._is_full:
            # Once another call has flushed this page, it is no longer counted. So this call ends,
            # and does not keep the page in memory while it flushes later ones.
            await self._flush_where(lambda run: page.start in self._pages and self._is_due(run))

    async def flush_by_age(self) -> None:
        """Runs until cancelled."""
        while True:
            await trio.sleep(_CHECK_INTERVAL)
            await self._flush_where(self._is_due)

    async def flush_all(self) -> None:
        await self._flush_where(lambda run: True)

    def close(self) -> None:
        """Drop the pages that a failure has left."""
        self._memory.release_pages(self._bytes)
        self._pages, self._bytes = {}, 0

    @property
    def _is_full(self) -> bool:
        return self._bytes >= _MAX_BYTES or self._memory.budget.is_full_of_pages

    def _is_due(self, run: PageRun) -> bool:
        now, interval = trio.current_time(), self._policy.flush_interval()
        is_idle = now - self._last_arrival > interval
        is_old = now - self._first_arrival(run) > max(interval, _MIN_WAIT_WHILE_GROWING)
        return is_idle or is_old or self._is_enough(len(run)) or self._is_full

    def _is_enough(self, pages: int) -> bool:
        return pages >= self._policy.pages and self._bytes >= self._policy.bytes

    def _first_arrival(self, run: PageRun) -> float:
        return min(self._pages[page.start][1] for page in run)

    async def _flush_where(self, is_due: Callable[[PageRun], bool]) -> None:
        async with self._flushing:
            runs = list(filter(is_due, _runs_of([page for page, _ in self._pages.values()])))
            if runs:
                await self._flush(runs, min(map(self._first_arrival, runs)))
            # Removed only now, so that pages are not lost if the flush is cancelled.
            for page in (page for run in runs for page in run):
                del self._pages[page.start]
                self._bytes -= page.size
                self._memory.release_pages(page.size)


def _runs_of(pages: list[Page]) -> list[PageRun]:
    runs: list[PageRun] = []
    for page in sorted(pages, key=lambda page: page.start):
        if runs and runs[-1][-1].stop == page.start:
            runs[-1].append(page)
        else:
            runs.append([page])
    return runs
