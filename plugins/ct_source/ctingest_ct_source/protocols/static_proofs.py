"""The verified hashes of a static log's tree, read from its hash tiles.

A tile of level L holds the roots of up to 256 subtrees of 256^L leaves. A full tile is valid if its
own root is in the tile above. The partial ones, one at the right edge of each level, are valid if
together they give the head's root.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.model.log import TILE_WIDTH
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.merkle import Node
from ctingest_ct_source.proofs.proof import ProofEffort

_CACHE_SIZE = 256

Hashes = list[bytes]
Edge = dict[tuple[int, int, int], tuple[Hashes, Hashes]]
"""For a partial tile's level, number and width: its hashes, and the roots of its subtrees."""
GetTile = Callable[[int, int, int, Callable[[bytes], Hashes]], Awaitable[Hashes]]


def parse_hashes(body: bytes, width: int, root: bytes | None = None) -> Hashes:
    if len(body) not in (32 * width, 32 * TILE_WIDTH):
        raise Malformed("is not a hash tile")
    hashes = [body[at : at + 32] for at in range(0, 32 * width, 32)]
    if root is not None and merkle.root_of(hashes) != root:
        raise Malformed("is a hash tile that does not lead to the signed root")
    return hashes


class HashTiles:
    def __init__(
        self, client: LogClient, head: SignedTreeHead, get: GetTile, last_edge: Edge
    ) -> None:
        """A log's trees share `last_edge`, since its upper tiles seldom change between heads."""
        self.head = head
        self._client, self._get, self._last_edge = client, get, last_edge
        self._edge: dict[int, Hashes] | None = None
        self._full: dict[tuple[int, int], Hashes] = {}
        self._asking = trio.Lock()

    async def hash_of(
        self, node: Node, leaves: Sequence[bytes], effort: ProofEffort
    ) -> bytes | None:
        if node == (0, self.head.size):
            return self.head.root
        async with self._asking:
            self._edge = self._edge or await self._client.proof(self._read_edge, denials=2)
            return await self._hash(node) if self._edge else None

    async def prepare(self, old: SignedTreeHead) -> None:
        """The tiles contain every older tree, so there is nothing to fetch."""

    async def _hash(self, node: Node) -> bytes | None:
        start, stop = node
        if (stop - start).bit_count() > 1:
            left, right = [await self._hash(child) for child in merkle.children(node)]
            return merkle.parent_hash(left, right) if left and right else None
        level = ((stop - start).bit_length() - 1) // 8
        number, offset = divmod(start >> 8 * level, TILE_WIDTH)
        tile = await self._tile(level, number)
        return merkle.root_of(tile[offset : offset + (stop - start >> 8 * level)]) if tile else None

    async def _tile(self, level: int, number: int) -> Hashes | None:
        span = TILE_WIDTH ** (level + 1)
        if number == self.head.size // span:
            return (self._edge or {}).get(level)
        if (level, number) not in self._full:
            root = await self._hash((number * span, (number + 1) * span))
            parse = partial(parse_hashes, width=TILE_WIDTH, root=root)
            attempt = partial(self._get, level, number, TILE_WIDTH, parse)
            if not root or not (tile := await self._client.proof(attempt, denials=2)):
                return None
            if len(self._full) >= _CACHE_SIZE:
                self._full.clear()
            self._full[level, number] = tile
        return self._full[level, number]

    async def _read_edge(self) -> dict[int, Hashes]:
        known, edge = dict(self._last_edge), Edge()
        self._last_edge.clear()
        for level in reversed(range(8)):
            number, width = divmod(self.head.size >> 8 * level, TILE_WIDTH)
            if (place := (level, number, width)) in known:
                edge[place] = known[place]
            elif width:
                attempt = partial(self._get, *place, partial(parse_hashes, width=width))
                if (tile := await self._client.proof(attempt, denials=2)) is None:
                    return {}
                spans = merkle.cover((0, TILE_WIDTH), 0, width)
                edge[place] = tile, [merkle.root_of(tile[a:b]) for a, b in spans]
        subtrees = [root for _, roots in edge.values() for root in roots]
        if merkle.fold(subtrees) != self.head.root:
            if known:  # the log may have changed its history since
                return await self._read_edge()
            raise FetchError(
                FetchErrorKind.MALFORMED, "the hash tiles do not lead to the signed root"
            )
        self._last_edge |= edge
        return {level: tile for (level, _, _), (tile, _) in edge.items()}
