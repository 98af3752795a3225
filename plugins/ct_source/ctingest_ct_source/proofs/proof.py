"""Verifying leaves, and earlier heads, against a signed tree head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from ctingest.coverage import IndexSet
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.merkle import Node


class ProofEffort(Enum):
    """How many more proofs to request, if it cannot find a node's leaves by their hashes."""

    LEAST = auto()  # the leaves are probably not in the tree
    NARROWING = auto()  # the node lies in one that is known to be wrong
    MOST = auto()


class SignedTree(Protocol):
    """The hashes of one head's tree. It returns only those that are verified against the root."""

    head: SignedTreeHead

    async def hash_of(
        self, node: Node, leaves: Sequence[bytes], effort: ProofEffort
    ) -> bytes | None:
        """The true hash of a node, or None if the log does not serve a proof.

        `leaves` are the leaf hashes that we expect under it, if we have them.
        """

    async def prepare(self, old: SignedTreeHead) -> None:
        """Fetch, if the protocol has one, the proof made for comparing an older head."""


@dataclass
class ProofResult:
    """The outcome for some leaves. Those in neither list could not be proved either way."""

    proven: list[Node] = field(default_factory=list)
    contradicted: list[Node] = field(default_factory=list)


def indexes(nodes: Sequence[Node]) -> IndexSet:
    return IndexSet.spanning([start for start, _ in nodes], [stop for _, stop in nodes])


async def prove(
    tree: SignedTree,
    start: int,
    hashes: Sequence[bytes],
    result: ProofResult,
    effort: ProofEffort = ProofEffort.MOST,
) -> None:
    """Verify the leaf hashes from index `start` on, and narrow down any mismatch."""

    async def verify_node(node: Node, effort: ProofEffort) -> bool:
        """False if the log serves no proof for the node."""
        expected = hashes[node[0] - start : node[1] - start]
        actual = await tree.hash_of(node, expected, effort)
        if actual is None:
            return False
        if actual == merkle.root_of(expected):
            result.proven.append(node)
        elif len(expected) == 1:
            result.contradicted.append(node)
        else:
            # The mismatch is in this node, so a part that has no proof counts as contradicted.
            unanswered = await verify_nodes(
                merkle.children(node),
                ProofEffort.NARROWING if effort is ProofEffort.MOST else effort,
            )
            result.contradicted += unanswered
        return True

    async def verify_nodes(nodes: Sequence[Node], effort: ProofEffort) -> list[Node]:
        unanswered = [node for node in nodes if not await verify_node(node, effort)]
        if len(unanswered) == len(nodes):
            return unanswered
        # The proof for one node often shows another.
        return [node for node in unanswered if not await verify_node(node, effort)]

    nodes = list(merkle.cover((0, tree.head.size), start, start + len(hashes)))
    # The proofs for the two outermost nodes show all those further in.
    await verify_nodes(nodes[:1] + nodes[:0:-1], effort)


async def is_prefix(old: SignedTreeHead, tree: SignedTree) -> bool | None:
    """Whether the tree extends an older head's, or None if the log serves no proof."""
    if old.size in (0, tree.head.size):
        return old.size == 0 or old.root == tree.head.root
    await tree.prepare(old)
    parts = []
    for node in merkle.cover((0, tree.head.size), 0, old.size):
        if (part := await tree.hash_of(node, (), ProofEffort.MOST)) is None:
            return None
        parts.append(part)
    return merkle.fold(parts) == old.root
