"""The static CT API: a checkpoint, tiles of 256 entries, and issuers by fingerprint."""

import hashlib
import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from ctingest_ct_source.model.entries import Malformed, ServedEntries, fingerprints_in, from_tile
from ctingest_ct_source.model.log import TILE_WIDTH, tile_path
from ctingest_ct_source.model.tree_head import SignedTreeHead, parse_checkpoint
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.protocols.static_proofs import HashTiles
from ctingest_ct_source.x509.chains import Chains

logger = logging.getLogger("ctingest.ct")

T = TypeVar("T")

_ISSUER_RETRY_DELAY = 300.0
_ISSUER_BYTES = 32 << 20
_MAX_ISSUER_WARNINGS = 3


class StaticApi:
    divisible = False

    def __init__(self, client: LogClient, chains: Chains) -> None:
        self._client, self._chains = client, chains
        self._issuers = _Issuers(client)

    async def head(self) -> SignedTreeHead:
        client = self._client
        return await client.request("checkpoint", parse_checkpoint, must_exist=client.has_answered)

    def cut(self, start: int, stop: int) -> int:
        return min(stop, start - start % TILE_WIDTH + TILE_WIDTH)

    def tree(self, head: SignedTreeHead) -> HashTiles:
        return HashTiles(self._client, head, self.tile)

    def bridges(self, stop: int, start: int) -> bool:
        return (stop - 1) // TILE_WIDTH == start // TILE_WIDTH

    async def leaf(self, index: int, head: SignedTreeHead, seconds: float) -> bytes:
        number, offset = divmod(index, TILE_WIDTH)
        return (await self._data(number, head, seconds)).entries.leaf(offset)

    async def page(self, start: int, stop: int, head: SignedTreeHead, seconds: float) -> Page:
        """Returns the whole tile, so that proving it needs no level-0 hash tile."""
        number = start // TILE_WIDTH
        served = await self._data(number, head, seconds)
        distinct = set(served.issuers)
        issuers = await self._issuers.get({f for each in distinct for f in fingerprints_in(each)})
        known = {framed: self._chains.of_fingerprints(framed, issuers) for framed in distinct}
        chains = [known[framed] for framed in served.issuers]
        return Page(number * TILE_WIDTH, served.entries, chains)

    async def _data(self, number: int, head: SignedTreeHead, seconds: float) -> ServedEntries:
        width = min(TILE_WIDTH, head.size - number * TILE_WIDTH)
        attempt = partial(self.tile, "data", number, width, partial(from_tile, width=width))
        return await self._client.retry(attempt, seconds)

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


class _Issuers:
    """Fetches each issuer once, however many tiles want it at the same moment."""

    def __init__(self, client: LogClient) -> None:
        self._client = client
        self._known: dict[bytes, bytes] = {}
        self._bytes = 0
        self._is_failing = False
        self._unavailable_until: dict[bytes, float] = {}
        self._fetching: dict[bytes, trio.Lock] = {}

    async def get(self, fingerprints: set[bytes]) -> dict[bytes, bytes | None]:
        found = {fingerprint: self._known.get(fingerprint) for fingerprint in fingerprints}

        async def fetch(fingerprint: bytes) -> None:
            async with self._fetching.setdefault(fingerprint, trio.Lock()):
                found[fingerprint] = self._known.get(fingerprint) or await self._fetch(fingerprint)

        async with trio.open_nursery() as nursery:
            for fingerprint in [f for f, data in found.items() if data is None]:
                nursery.start_soon(fetch, fingerprint)
        return found

    async def _fetch(self, fingerprint: bytes) -> bytes | None:
        if trio.current_time() < self._unavailable_until.get(fingerprint, 0):
            return None
        client, path = self._client, f"issuer/{fingerprint.hex()}"
        attempt = partial(client.request, path, partial(_checked, fingerprint), must_exist=True)
        try:
            # As with entries, once one has been given up, the next get only a few attempts.
            data = await client.retry(attempt, 0 if self._is_failing else client.retry_for)
        except FetchError as error:
            self._is_failing = True
            if (
                fingerprint not in self._unavailable_until
                and len(self._unavailable_until) < _MAX_ISSUER_WARNINGS
            ):
                logger.warning("%s/%s: %s; chains get only its sha256", client.url, path, error)
            self._unavailable_until[fingerprint] = trio.current_time() + _ISSUER_RETRY_DELAY
            return None
        self._is_failing = False
        if self._bytes > _ISSUER_BYTES:
            self._known, self._bytes = {}, 0
        self._known[fingerprint] = data
        self._bytes += len(data)
        return data


def _checked(fingerprint: bytes, data: bytes) -> bytes:
    if hashlib.sha256(data).digest() != fingerprint:
        raise Malformed("is not the issuer with that fingerprint")
    return data
