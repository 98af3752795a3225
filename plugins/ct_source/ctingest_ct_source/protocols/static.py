"""The static CT API: a checkpoint, tiles of 256 entries, and issuers by fingerprint."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entries import ServedEntries, from_tile
from ctingest_ct_source.model.log import TILE_WIDTH, tile_path
from ctingest_ct_source.model.tree_head import SignedTreeHead, parse_checkpoint
from ctingest_ct_source.net.client import LogClient, retry
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.protocols.issuers import Issuers
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.protocols.static_proofs import Edge, HashTiles

logger = logging.getLogger("ctingest.ct")

T = TypeVar("T")

_MAX_ISSUER_WARNINGS = 3


class StaticApi:
    divisible = False

    def __init__(self, client: LogClient, chains: Chains) -> None:
        self._client = client
        self._issuers = Issuers(self._issuer, chains, client.memory)
        self._last_edge = Edge()
        self._issuers_fail = False
        self._warned_of: set[str] = set()

    async def head(self) -> SignedTreeHead:
        client = self._client
        return await client.request("checkpoint", parse_checkpoint, must_exist=client.has_answered)

    def cut(self, start: int, stop: int) -> int:
        return min(stop, start - start % TILE_WIDTH + TILE_WIDTH)

    def tree(self, head: SignedTreeHead) -> HashTiles:
        return HashTiles(self._client, head, self.tile, self._last_edge)

    def bridges(self, stop: int, start: int) -> bool:
        return (stop - 1) // TILE_WIDTH == start // TILE_WIDTH

    async def leaf(self, index: int, head: SignedTreeHead, seconds: float) -> bytes:
        number, offset = divmod(index, TILE_WIDTH)
        return (await self._data(number, head, seconds)).entries.leaf(offset)

    async def page(self, start: int, stop: int, head: SignedTreeHead, seconds: float) -> Page:
        """Returns the whole tile, so that proving it needs no level-0 hash tile."""
        number = start // TILE_WIDTH
        return await self._issuers.page_of(number, await self._data(number, head, seconds))

    async def _data(self, number: int, head: SignedTreeHead, seconds: float) -> ServedEntries:
        width = min(TILE_WIDTH, head.size - number * TILE_WIDTH)
        attempt = partial(self.tile, "data", number, width, partial(from_tile, width=width))
        return await retry(attempt, seconds)

    async def tile(
        self, level: int | str, number: int, width: int, parse: Callable[[bytes], T]
    ) -> T:
        """One attempt at a tile. A partial one may be deleted as soon as the full one exists."""
        request = partial(self._client.request, parse=parse)
        if width < TILE_WIDTH:
            try:
                return await request(tile_path(level, number, width), must_exist=False)
            except FetchError as error:
                if error.kind is not FetchErrorKind.ABSENT:
                    raise
        return await request(tile_path(level, number), must_exist=True)

    async def _issuer(self, path: str, check: Callable[[bytes], bytes]) -> bytes | None:
        client = self._client
        attempt = partial(client.request, path, check, must_exist=True)
        try:
            # As with entries, once one has been given up, the next get only a few attempts.
            data = await retry(attempt, 0 if self._issuers_fail else client.retry_for)
        except FetchError as error:
            self._issuers_fail = True
            if path not in self._warned_of and len(self._warned_of) < _MAX_ISSUER_WARNINGS:
                self._warned_of.add(path)
                logger.warning("%s/%s: %s; chains get only its sha256", client.url, path, error)
            return None
        self._issuers_fail = False
        return data
