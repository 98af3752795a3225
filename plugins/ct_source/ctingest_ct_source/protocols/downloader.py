"""What both protocols share: asking for many pages at once, and knowing when to give up."""

import heapq
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import trio

from ctingest import Error, Missing, Span
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs.proof import SignedTree
from ctingest_ct_source.protocols.page import Page

# Pages that are waiting to be tried again hold no connection, but there must be an end to them.
_PAGES_AT_ONCE = 64

Receive = Callable[[Page | Missing], Awaitable[None]]


class LogApi(Protocol):
    """One protocol's way to get entries."""

    divisible: bool
    """Whether part of a page can be asked for."""

    async def head(self) -> SignedTreeHead:
        """One attempt at the latest head."""

    def tree(self, head: SignedTreeHead) -> SignedTree:
        """A way to learn the hashes under a head."""

    def join(self, spans: Sequence[Span]) -> list[Span]:
        """Sorted spans, with those joined that one request serves anyway."""

    def cut(self, start: int, stop: int) -> int:
        """Where the request for the entries from `start` should end."""

    async def leaf(self, index: int, head: SignedTreeHead, seconds: float) -> bytes:
        """One leaf, without its chain. Retries for `seconds`."""

    async def page(self, start: int, stop: int, head: SignedTreeHead, seconds: float) -> Page:
        """A page with the entry at `start` in it. Retries for `seconds`."""


@dataclass
class Health:
    last_page: float = 0.0
    stalled: bool = False


class Downloader:
    """Reads under one head. `health` is shared by all of a log's readers."""

    def __init__(
        self, client: LogClient, pages: LogApi, head: SignedTreeHead, health: Health
    ) -> None:
        self.client, self.pages, self._head, self._health = client, pages, head, health

    async def read(self, spans: Sequence[Span], receive: Receive) -> None:
        """Pass on each entry of the spans, or the reason for its absence."""
        waiting = self.pages.join(spans)
        room = trio.Semaphore(_PAGES_AT_ONCE)
        ended = trio.Event()

        async def read_one(span: Span) -> None:
            reached = await self._read(span, receive)
            if reached < span.stop:
                heapq.heappush(waiting, Span(span.source_url, reached, span.stop))
            room.release()
            ended.set()

        async with trio.open_nursery() as nursery:
            while waiting or room.value < _PAGES_AT_ONCE:
                if not waiting:
                    await ended.wait()
                    ended = trio.Event()
                    continue
                await room.acquire()
                await self.client.budget.room()
                nursery.start_soon(read_one, self._next(waiting))

    def _next(self, waiting: list[Span]) -> Span:
        span = heapq.heappop(waiting)
        end = self.pages.cut(span.start, span.stop)
        if end < span.stop:
            heapq.heappush(waiting, Span(span.source_url, end, span.stop))
        return Span(span.source_url, span.start, end)

    async def _read(self, span: Span, receive: Receive) -> int:
        """Settle the first part of a span, and say where that ends."""
        began = trio.current_time()
        try:
            # Once a stretch has proved to be lost, its other pages get just a few tries.
            page = await self._page(
                span.start, span.stop, 0 if self._health.stalled else self.client.retry_for
            )
        except FetchError as failure:
            await self._check_alive(failure, began)
            await self._salvage(span, failure, receive)
            return span.stop
        await receive(page)
        return page.stop

    async def _page(self, start: int, stop: int, seconds: float) -> Page:
        page = await self.pages.page(start, stop, self._head, seconds)
        self._health.last_page, self._health.stalled = trio.current_time(), False
        return page

    async def _check_alive(self, failure: FetchError, since: float) -> None:
        """Tell a lost page from a lost log, whose every page would fail just as slowly."""
        if self._health.last_page > since:
            return
        if failure.fault is FetchErrorKind.THROTTLED:
            raise Error(f"the log keeps refusing us ({failure})")
        if not self._health.stalled:
            try:
                await self.client.retry(self.pages.head, 2)
            except FetchError:
                raise Error(f"the log is down: {failure}") from None
            self._health.stalled = True

    async def _salvage(self, span: Span, failure: FetchError, receive: Receive) -> None:
        """Get what can be had of a page that failed: one bad entry should cost no others."""
        url, start, stop = span.source_url, span.start, span.stop
        if self.pages.divisible and len(span) > 1:
            # If a few samples are all lost, the rest is taken to be, to spare the log. One is
            # drawn by chance, so that the next run does not come to the same wrong end.
            samples = (stop - 1, (start + stop) // 2, start, random.randrange(start, stop))
            for index in dict.fromkeys(samples):
                try:
                    await receive(await self._page(index, index + 1, 0))
                except FetchError:
                    continue
                for rest in (Span(url, start, index), Span(url, index + 1, stop)):
                    await self._halve(rest, receive)
                return
        await receive(Missing(span, str(failure)))

    async def _halve(self, span: Span, receive: Receive) -> None:
        middle = (span.start + span.stop) // 2
        for start, stop in ((span.start, middle), (middle, span.stop)):
            while start < stop:
                try:
                    page = await self._page(start, stop, 0)
                except FetchError as failure:
                    await self._salvage(Span(span.source_url, start, stop), failure, receive)
                    break
                await receive(page)
                start = page.stop
