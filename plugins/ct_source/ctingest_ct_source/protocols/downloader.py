"""Downloading many pages at once, over either API, and deciding when to give up."""

import heapq
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol

import trio

from ctingest import Error, Missing, Span
from ctingest.coverage import IndexSet
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient, retry
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs.proof import SignedTree
from ctingest_ct_source.protocols.page import Page

# Pages that are waiting to be tried again hold no connection, so they need their own limit.
PAGES_AT_ONCE = 64

Receive = Callable[[Page | Missing], Awaitable[None]]


class LogApi(Protocol):
    """RFC 6962 or static CT."""

    divisible: bool
    """Whether part of a page can be asked for."""

    async def head(self) -> SignedTreeHead:
        """One attempt at the latest head."""

    def tree(self, head: SignedTreeHead) -> SignedTree:
        """A source of verified hashes under a head."""

    def bridges(self, stop: int, start: int) -> bool:
        """Whether reading the unwanted entries from `stop` to `start` saves requests."""

    def cut(self, start: int, stop: int) -> int:
        """Where the request for the entries from `start` should end."""

    async def leaf(self, index: int, head: SignedTreeHead, seconds: float) -> bytes:
        """One leaf, without its chain. Retries for `seconds`."""

    async def page(self, start: int, stop: int, head: SignedTreeHead, seconds: float) -> Page:
        """A page with the entry at `start` in it. Retries for `seconds`."""


@dataclass
class DownloadHealth:
    last_success_at: float = 0.0
    stalled: bool = False


class Downloader:
    """Downloads under one head. `health` is shared by all of a log's downloaders."""

    def __init__(
        self, log: str, client: LogClient, api: LogApi, head: SignedTreeHead, health: DownloadHealth
    ) -> None:
        self._log = log
        self.client, self.api, self._head, self._health = client, api, head, health

    async def read(
        self, wanted: IndexSet, receive: Receive, until: Callable[[], bool] = lambda: False
    ) -> list[Span]:
        """Pass on each wanted entry, or the reason for its absence. Pages may have others too.

        Once `until` is true, it makes no new request, and returns the spans that are left.
        """
        waiting = [Span(self._log, *wanted.bounds)] if wanted else []
        pending = trio.Semaphore(PAGES_AT_ONCE)
        ended = trio.Event()

        async def read_one(span: Span | None) -> None:
            if span and (reached := await self._read(span, receive)) < span.stop:
                heapq.heappush(waiting, Span(span.source_url, reached, span.stop))
            pending.release()
            ended.set()

        async with trio.open_nursery() as nursery:
            while waiting or pending.value < PAGES_AT_ONCE:
                if not waiting:
                    await ended.wait()
                    ended = trio.Event()
                    continue
                await pending.acquire()
                await self.client.wait_for_room()
                if until():
                    break
                nursery.start_soon(read_one, self._next(waiting, wanted))
        return waiting

    def _next(self, waiting: list[Span], wanted: IndexSet) -> Span | None:
        """The next request. It is chosen only now, because the size of a page is being learned."""
        span = heapq.heappop(waiting)
        start = skipped[1] if (skipped := self._skipped_around(span.start, wanted)) else span.start
        if start >= span.stop:
            return None
        end = self.api.cut(start, span.stop)
        if end < span.stop:
            heapq.heappush(waiting, replace(span, start=end))
        if skipped := self._skipped_around(end - 1, wanted):
            end = skipped[0]
        return replace(span, start=start, stop=end)

    def _skipped_around(self, index: int, wanted: IndexSet) -> tuple[int, int] | None:
        """The unwanted range that has the index, if that range is not to be read."""
        after = int(wanted.stops.searchsorted(index, side="right"))
        if wanted.starts[after] <= index:
            return None
        unwanted = int(wanted.stops[after - 1]), int(wanted.starts[after])
        return None if self.api.bridges(*unwanted) else unwanted

    async def _read(self, span: Span, receive: Receive) -> int:
        """Download or give up the first part of a span, and return where that part ends."""
        began = trio.current_time()
        try:
            # Once a range is known to be failing, its other pages get only a few attempts.
            page = await self._page(
                span.start, span.stop, 0 if self._health.stalled else self.client.retry_for
            )
        except FetchError as error:
            await self._check_alive(error, began)
            await self._salvage(span, error, receive)
            return span.stop
        await receive(page)
        return page.stop

    async def _page(self, start: int, stop: int, seconds: float) -> Page:
        page = await self.api.page(start, stop, self._head, seconds)
        self._health.last_success_at, self._health.stalled = trio.current_time(), False
        return page

    async def _check_alive(self, error: FetchError, since: float) -> None:
        """Give up the whole log if it is down, since every page would fail equally slowly."""
        if self._health.last_success_at > since:
            return
        # A 403 may instead be for one lost file. If so, the head is still served.
        if error.kind is FetchErrorKind.THROTTLED and error.status != 403:
            raise Error(f"the log keeps refusing our requests ({error})")
        if not self._health.stalled:
            try:
                await retry(self.api.head, 2)
            except FetchError:
                raise error.as_error("the log", "") from None
            self._health.stalled = True

    async def _salvage(self, span: Span, error: FetchError, receive: Receive) -> None:
        """Fetch the good parts of a page that failed, so that one bad entry loses no others."""
        url, start, stop = span.source_url, span.start, span.stop
        if self.api.divisible and len(span) > 1:
            # If a few samples all fail, the whole span is given up, to limit requests. One
            # sample is random, so that the next run can succeed where this one did not.
            samples = (stop - 1, (start + stop) // 2, start, random.randrange(start, stop))
            for index in dict.fromkeys(samples):
                try:
                    await receive(await self._page(index, index + 1, 0))
                except FetchError:
                    continue
                for rest in (Span(url, start, index), Span(url, index + 1, stop)):
                    await self._bisect(rest, receive)
                return
        await receive(Missing(span, str(error), error.remedy))

    async def _bisect(self, span: Span, receive: Receive) -> None:
        middle = (span.start + span.stop) // 2
        for start, stop in ((span.start, middle), (middle, span.stop)):
            while start < stop:
                try:
                    page = await self._page(start, stop, 0)
                except FetchError as error:
                    await self._salvage(Span(span.source_url, start, stop), error, receive)
                    break
                await receive(page)
                start = page.stop
