"""Gathering pages into batches that are large enough to decode cheaply."""

from collections.abc import Awaitable, Callable

import trio

from ctingest import Deliver, Missing
from ctingest.coverage import IndexSet
from ctingest_ct_source.decode import decode
from ctingest_ct_source.logs import Log
from ctingest_ct_source.page import Page
from ctingest_ct_source.reader import Receive

_BATCH_BYTES = 4 << 20
_LONGEST_WAIT = 0.5


class Gatherer:
    """Takes pages in any order, and delivers the wanted entries of them."""

    def __init__(self, log: Log, wanted: IndexSet, deliver: Deliver) -> None:
        self._log, self._wanted, self._deliver = log, wanted, deliver
        self._pages: list[Page] = []
        self._bytes = 0
        self._flushing = trio.Lock()

    async def receive(self, item: Page | Missing) -> None:
        if isinstance(item, Missing):
            await self._deliver(item)
            return
        self._pages.append(item)
        self._bytes += item.size
        if self._bytes >= _BATCH_BYTES:
            await self.flush()

    async def run(self, read: Callable[[Receive], Awaitable[None]]) -> None:
        """Deliver what `read` gives, even if it fails or is cancelled partway."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._flush_by_age)
                await read(self.receive)
                nursery.cancel_scope.cancel()
        finally:
            await self.flush()

    async def _flush_by_age(self) -> None:
        while True:
            await trio.sleep(_LONGEST_WAIT)
            await self.flush()

    async def flush(self) -> None:
        with trio.CancelScope(shield=True):
            await self._flush()

    async def _flush(self) -> None:
        async with self._flushing:
            pages, self._pages, self._bytes = self._pages, [], 0
            parts = [
                page.part(*span)
                for page in sorted(pages, key=lambda page: page.start)
                for span in IndexSet.spanning(page.start, page.stop) & self._wanted
            ]
            if parts:
                await self._deliver(decode(self._log, parts))
