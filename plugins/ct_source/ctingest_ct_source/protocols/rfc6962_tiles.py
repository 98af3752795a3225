"""The full data tiles that some RFC 6962 logs serve too, and that are quicker than their pages.

No specification promises them, so a tile that is absent or wrong is not the log's fault.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import chain

import trio

from ctingest.coverage import IndexSet
from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entries import ServedEntries, from_tile
from ctingest_ct_source.model.log import TILE_WIDTH, tile_path
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.http import FetchError
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.merkle import Node
from ctingest_ct_source.proofs.proof import ProofEffort, SignedTree
from ctingest_ct_source.protocols.downloader import PAGES_AT_ONCE, LogApi
from ctingest_ct_source.protocols.issuers import Issuers
from ctingest_ct_source.protocols.page import Page

_MAX_MISSES_IN_A_ROW = 3
# After a failure, this many entries are read as pages before the next probe. Each further failure
# multiplies the number.
_FIRST_PAUSE, _FIRST_PAUSE_IF_PROVED, _LONGEST_PAUSE = 1 << 14, 1 << 10, 1 << 20
_PAUSE_FACTOR = 4
_SAMPLE_ENTRIES = 32

_parse = partial(from_tile, width=TILE_WIDTH)


def whole_tiles(wanted: IndexSet) -> IndexSet:
    """The numbers of the tiles all of whose entries are wanted."""
    return IndexSet.spanning(-(-wanted.starts // TILE_WIDTH), wanted.stops // TILE_WIDTH)


class Rfc6962Tiles:
    """One log's tiles. They are used from a probe that succeeds until several fail."""

    def __init__(self, client: LogClient, pages: LogApi, chains: Chains) -> None:
        self.are_served = False
        self._client, self._pages = client, pages
        self._issuers = Issuers(client.request_optional, chains, client.memory)
        self._is_probing = self._agree_with_pages = False
        self._misses = self._entries_until_probe = 0
        self._pause = _FIRST_PAUSE

    @property
    def are_worth_trying(self) -> bool:
        return self.are_served or self._entries_until_probe <= 0

    def count_paged(self, entries: int) -> None:
        self._entries_until_probe -= entries

    async def probe(self, number: int, head: SignedTreeHead) -> None:
        """Find out whether tiles are served. If it is cancelled, they count as not served."""
        if self.are_served or self._is_probing:
            return
        self._is_probing = True
        try:
            tile = await self._client.probe(tile_path("data", number), _parse)
            if page := await self._with_chains(number, tile):
                self._agree_with_pages = self._agree_with_pages or await self._agrees(page, head)
                self.are_served, self._misses = self._agree_with_pages, 0
        finally:
            self._is_probing = False
            if not self.are_served:
                self._postpone_probe()

    async def read(self, numbers: IndexSet, receive: Callable[[Page], Awaitable[None]]) -> None:
        """Pass on those of the tiles that are served, with all their issuers."""
        pending = trio.Semaphore(PAGES_AT_ONCE)

        async def read_one(number: int) -> None:
            tile = await self._client.request_optional(tile_path("data", number), _parse)
            if page := await self._with_chains(number, tile):
                self._misses = 0
                await receive(page)
            else:
                self._misses += 1
                if self._misses >= _MAX_MISSES_IN_A_ROW:
                    self._stop()
            pending.release()

        async with trio.open_nursery() as nursery:
            for number in chain.from_iterable(range(*span) for span in numbers.spans()):
                await pending.acquire()
                await self._client.wait_for_room()
                if not self.are_served:
                    break
                nursery.start_soon(read_one, number)

    async def prove(self, tree: SignedTree, start: int, hashes: Sequence[bytes]) -> list[Node]:
        """The tiles, among consecutive ones, that are in the tree."""

        async def proven(node: Node) -> list[Node]:
            leaves = hashes[node[0] - start : node[1] - start]
            # Only one leaf is looked up, since each that the log lacks counts as a failed proof.
            actual = await tree.hash_of(node, leaves[-1:], ProofEffort.MOST)
            if actual == merkle.root_of(leaves):
                return [node]
            if actual is None or len(leaves) <= TILE_WIDTH:
                return []
            return [found for child in merkle.children(node) for found in await proven(child)]

        nodes = list(merkle.cover((0, tree.head.size), start, start + len(hashes)))
        # The proofs for the two outermost nodes show all those further in.
        return [found for node in nodes[:1] + nodes[:0:-1] for found in await proven(node)]

    def record(self, read: int, stored: int) -> None:
        """Of some entries that came in tiles, how many could be stored."""
        if 2 * stored >= read:
            self._pause = _FIRST_PAUSE_IF_PROVED
        else:
            self._stop()

    async def _with_chains(self, number: int, tile: ServedEntries | None) -> Page | None:
        page = await self._issuers.page_of(number, tile) if tile else None
        return page if page and all(each.is_complete for each in page.chains) else None

    async def _agrees(self, tile: Page, head: SignedTreeHead) -> bool:
        """Compare a sample with get-entries, since no proof covers chains or precertificates."""
        try:
            page = await self._pages.page(tile.start, tile.start + _SAMPLE_ENTRIES, head, 0)
        except FetchError:
            return False
        return all(_content(tile, row) == _content(page, row) for row in range(len(page.chains)))

    def _stop(self) -> None:
        if self.are_served:
            self.are_served = False
            self._postpone_probe()

    def _postpone_probe(self) -> None:
        self._entries_until_probe = self._pause
        self._pause = min(self._pause * _PAUSE_FACTOR, _LONGEST_PAUSE)


def _content(page: Page, row: int) -> object:
    return page.entries.leaf(row), page.entries.precertificate(row), page.chains[row].objects
