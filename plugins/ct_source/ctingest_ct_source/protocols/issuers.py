"""Fetching the issuers that a data tile names by fingerprint."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entries import Malformed, ServedEntries, fingerprints_in
from ctingest_ct_source.model.log import TILE_WIDTH
from ctingest_ct_source.net.memory import LogMemory
from ctingest_ct_source.protocols.page import Page

# An issuer that is not served holds up its tiles for at most a sixth of the time.
_PAUSE_PER_SECOND_SPENT, _SHORTEST_PAUSE, _LONGEST_PAUSE = 5, 1.0, 300.0
_CACHE_BYTES = 32 << 20

Request = Callable[[str, Callable[[bytes], bytes]], Awaitable[bytes | None]]
"""Given a path and a check of its body, returns the body, or None if it is not served."""


class Issuers:
    """Fetches each issuer once, however many tiles want it at the same moment."""

    def __init__(self, request: Request, chains: Chains, memory: LogMemory) -> None:
        self._request, self._chains, self._memory = request, chains, memory
        self._known: dict[bytes, bytes] = {}
        self._bytes = 0
        self._unavailable_until: dict[bytes, float] = {}
        self._fetching: dict[bytes, trio.Lock] = {}

    async def page_of(self, number: int, tile: ServedEntries) -> Page:
        """A tile's entries with their chains, which are incomplete if an issuer is not served."""
        distinct, size = set(tile.issuers), len(tile.entries.data)
        self._memory.hold_pages(size)
        try:
            issuers = await self._get({f for each in distinct for f in fingerprints_in(each)})
        finally:
            self._memory.release_pages(size)
        known = {framed: self._chains.of_fingerprints(framed, issuers) for framed in distinct}
        return Page(number * TILE_WIDTH, tile.entries, [known[framed] for framed in tile.issuers])

    async def _get(self, fingerprints: set[bytes]) -> dict[bytes, bytes | None]:
        found = {fingerprint: self._known.get(fingerprint) for fingerprint in fingerprints}

        async def fetch(fingerprint: bytes) -> None:
            async with self._fetching.setdefault(fingerprint, trio.Lock()):
                found[fingerprint] = self._known.get(fingerprint) or await self._fetch(fingerprint)

        if unknown := [fingerprint for fingerprint, data in found.items() if data is None]:
            async with trio.open_nursery() as nursery:
                for fingerprint in unknown:
                    nursery.start_soon(fetch, fingerprint)
        return found

    async def _fetch(self, fingerprint: bytes) -> bytes | None:
        if (began := trio.current_time()) < self._unavailable_until.get(fingerprint, 0):
            return None
        data = await self._request(f"issuer/{fingerprint.hex()}", partial(_checked, fingerprint))
        if data is None:
            pause = _PAUSE_PER_SECOND_SPENT * ((now := trio.current_time()) - began)
            pause = min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            self._unavailable_until[fingerprint] = now + pause
            return None
        if self._bytes > _CACHE_BYTES:
            self._known, self._bytes = {}, 0
        self._known[fingerprint] = data
        self._bytes += len(data)
        return data


def _checked(fingerprint: bytes, data: bytes) -> bytes:
    if hashlib.sha256(data).digest() != fingerprint:
        raise Malformed("is not the issuer with that fingerprint")
    return data
