"""The verified hashes of an RFC 6962 log's tree, from its inclusion and consistency proofs."""

import base64
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from urllib.parse import quote

import msgspec
import trio

from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.http import FetchError
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.merkle import Node
from ctingest_ct_source.proofs.proof import ProofEffort

_CACHE_SIZE = 100_000


class _Proof(msgspec.Struct):
    leaf_index: int = -1
    audit_path: list[bytes] | None = None
    consistency: list[bytes] | None = None


def parse_proof(body: bytes) -> tuple[int, list[bytes]]:
    """The leaf's index, if it is an inclusion proof, and the path."""
    try:
        proof = msgspec.json.decode(body[: 1 << 16], type=_Proof)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Malformed("is not a proof") from None
    path = proof.audit_path or proof.consistency or []
    # With hashes of other lengths, the same bytes could be split between two nodes another way.
    if any(len(value) != 32 for value in path):
        raise Malformed("is a proof with a hash of the wrong length")
    return proof.leaf_index, path


class AuditPaths:
    def __init__(
        self, client: LogClient, head: SignedTreeHead, leaf_at: Callable[[int], Awaitable[bytes]]
    ) -> None:
        self.head = head
        self._client, self._leaf_at = client, leaf_at
        self._known: dict[Node, bytes] = {}
        self._asking = trio.Lock()
        self._hash_lookup_works = False

    async def hash_of(
        self, node: Node, leaves: Sequence[bytes], effort: ProofEffort
    ) -> bytes | None:
        if node == (0, self.head.size):
            return self.head.root or None
        # One at a time, because one proof often contains the nodes that the next would.
        async with self._asking, aclosing(self._request_proofs(node, leaves, effort)) as attempts:
            while node not in self._known and await anext(attempts, False):
                pass
            return self._known.get(node)

    async def prepare(self, old: SignedTreeHead) -> None:
        await self._request_consistency(old.size, old.root)

    async def _request_proofs(
        self, node: Node, leaves: Sequence[bytes], effort: ProofEffort
    ) -> AsyncGenerator[bool, None]:
        """Request, one at a time, the proofs that could contain the node."""
        count, size = len(leaves), self.head.size
        # The last leaf comes first: its proof also has the hashes that the following pages need.
        positions = (count - 1, 0, count // 2, count // 4, count * 3 // 4) if count else ()
        for position in dict.fromkeys(positions):
            await self._request_inclusion(leaves[position])
            yield True
        if effort is ProofEffort.LEAST or (
            effort is ProofEffort.NARROWING and self._hash_lookup_works
        ):
            return
        # None of those leaves is in the tree, or the log cannot find them. Any leaf under the
        # node's parent will do instead.
        sibling = merkle.siblings(node, size)[0]
        for start, stop in (node, sibling):
            # For an odd size, a consistency proof is an inclusion proof that needs no hash.
            odd = max(start + 1 | 1, 3)
            if odd <= min(stop, size - 1):
                await self._request_consistency(odd, b"")
                yield True
        for index in dict.fromkeys((sibling[0], sibling[1] - 1)):
            with suppress(FetchError):
                await self._request_inclusion(*merkle.leaf_hashes([await self._leaf_at(index)]))
            yield True

    async def _request_inclusion(self, leaf: bytes) -> None:
        def nodes_of(index: int, path: list[bytes]) -> dict[Node, bytes]:
            # A log may name either index of a leaf that it holds twice.
            inside = 0 <= index < self.head.size
            return (
                merkle.nodes_from_inclusion_proof((index, index + 1), leaf, path, self.head.size)
                if inside
                else {}
            )

        query = f"hash={quote(base64.b64encode(leaf), safe='')}&tree_size={self.head.size}"
        self._hash_lookup_works |= await self._request_proof(
            f"ct/v1/get-proof-by-hash?{query}", nodes_of
        )

    async def _request_consistency(self, old: int, root: bytes) -> None:
        await self._request_proof(
            f"ct/v1/get-sth-consistency?first={old}&second={self.head.size}",
            lambda _, path: merkle.nodes_from_consistency_proof(old, root, path, self.head.size),
        )

    async def _request_proof(
        self, path: str, nodes_of: Callable[[int, list[bytes]], dict[Node, bytes]]
    ) -> bool:
        def verified(body: bytes) -> dict[Node, bytes]:
            hashes = nodes_of(*parse_proof(body))
            if hashes.get((0, self.head.size)) != self.head.root:
                raise Malformed("is a proof that does not lead to the signed root")
            return hashes

        client = self._client
        attempt = partial(client.request, path, verified, must_exist=client.gives_proofs)
        if hashes := await client.proof(attempt, denials=1):
            if len(self._known) > _CACHE_SIZE:
                self._known.clear()
            self._known |= hashes
        return bool(hashes)
