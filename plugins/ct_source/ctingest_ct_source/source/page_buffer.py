"""Holding pages until they make a stretch that is worth proving and decoding in one go."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from ctingest_ct_source.protocols.page import Page

PageRun = list[Page]
"""Pages that follow one another with no hole."""

_TICK = 0.25
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class FlushPolicy:
    """A stretch is passed on once it has this many pages and bytes, or has waited too long."""

    pages: int
    bytes: int
    seconds: Callable[[], float]


class PageBuffer:
    def __init__(
        self, ripe: FlushPolicy, settle: Callable[[list[PageRun]], Awaitable[None]]
    ) -> None:
        self._ripe, self._settle = ripe, settle
        self._pages: dict[int, tuple[Page, float]] = {}
        self._bytes = 0
        self._last_arrival = trio.current_time()
        self._settling = trio.Lock()

    async def add(self, page: Page) -> None:
        self._last_arrival = trio.current_time()
        self._pages[page.start] = page, self._last_arrival
        self._bytes += page.size
        if self._is_enough(len(self._pages)):
            await self._release(self._is_ripe)

    async def release_by_age(self) -> None:
        """Runs until cancelled."""
        while True:
            await trio.sleep(_TICK)
            await self._release(self._is_ripe)

    async def release_all(self) -> None:
        await self._release(lambda stretch: True)

    def _is_ripe(self, stretch: PageRun) -> bool:
        now, patience = trio.current_time(), self._ripe.seconds()
        # While pages keep coming, the stretch is still growing, and may wait longer.
        oldest = min(self._pages[page.start][1] for page in stretch)
        if now - self._last_arrival > patience or now - oldest > max(patience, 5):
            return True
        return self._is_enough(len(stretch)) or self._bytes >= _MOST_BYTES

    def _is_enough(self, pages: int) -> bool:
        return pages >= self._ripe.pages and self._bytes >= self._ripe.bytes

    async def _release(self, is_ripe: Callable[[PageRun], bool]) -> None:
        async with self._settling:
            stretches = [
                s for s in stretches_of([p for p, _ in self._pages.values()]) if is_ripe(s)
            ]
            if stretches:
                await self._settle(stretches)
            # Only now, so that pages are not lost if settling is cancelled before it delivers them.
            for page in (page for stretch in stretches for page in stretch):
                del self._pages[page.start]
                self._bytes -= page.size


def stretches_of(pages: list[Page]) -> list[PageRun]:
    stretches: list[PageRun] = []
    for page in sorted(pages, key=lambda page: page.start):
        if stretches and stretches[-1][-1].stop == page.start:
            stretches[-1].append(page)
        else:
            stretches.append([page])
    return stretches
