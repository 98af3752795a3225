"""Holding leaves, and earlier heads, against a head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from ctingest.coverage import IndexSet
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.merkle import Node


class Effort(Enum):
    """How much to ask of the log, if it cannot find a node's leaves by their hashes."""

    LEAST = auto()  # the leaves are probably not in the tree
    NARROWING = auto()  # the node lies in one that is known to be wrong
    MOST = auto()


class SignedTree(Protocol):
    """The hashes of one head's tree. It gives out only those that it has traced to the root."""

    head: SignedTreeHead

    async def hash_of(self, node: Node, leaves: Sequence[bytes], effort: Effort) -> bytes | None:
        """The true hash of a node, or None if the log will not show it.

        `leaves` are what we take the leaf hashes under it to be, if we have them.
        """

    async def prepare(self, old: SignedTreeHead) -> None:
        """Fetch, if the protocol has one, the proof made for comparing an older head."""


@dataclass
class ProofResult:
    """What became of some leaves. Those in neither list could not be proved either way."""

    proven: list[Node] = field(default_factory=list)
    contradicted: list[Node] = field(default_factory=list)


def indexes(nodes: Sequence[Node]) -> IndexSet:
    return IndexSet.spanning([start for start, _ in nodes], [stop for _, stop in nodes])


async def prove(
    tree: SignedTree,
    start: int,
    hashes: Sequence[bytes],
    verdict: ProofResult,
    effort: Effort = Effort.MOST,
) -> None:
    """Judge the leaf hashes from index `start` on, and narrow any mismatch down."""

    async def verify_node(node: Node, effort: Effort) -> bool:
        """False if the log will not show the node."""
        ours = hashes[node[0] - start : node[1] - start]
        theirs = await tree.hash_of(node, ours, effort)
        if theirs is None:
            return False
        if theirs == merkle.root_of(ours):
            verdict.proven.append(node)
        elif len(ours) == 1:
            verdict.contradicted.append(node)
        else:
            # The fault is in here, so a part that cannot be looked into stays under suspicion.
            unshown = await verify_nodes(
                merkle.children(node), Effort.NARROWING if effort is Effort.MOST else effort
            )
            verdict.contradicted += unshown
        return True

    async def verify_nodes(nodes: Sequence[Node], effort: Effort) -> list[Node]:
        unshown = [node for node in nodes if not await verify_node(node, effort)]
        if len(unshown) == len(nodes):
            return unshown
        # The proof for one node often shows another.
        return [node for node in unshown if not await verify_node(node, effort)]

    nodes = list(merkle.cover((0, tree.head.size), start, start + len(hashes)))
    # The proofs for the two outermost nodes show all those further in.
    await verify_nodes(nodes[:1] + nodes[:0:-1], effort)


async def is_prefix(old: SignedTreeHead, tree: SignedTree) -> bool | None:
    """Whether the tree extends an older head's, or None if the log will not show either."""
    if old.size in (0, tree.head.size):
        return old.size == 0 or old.root == tree.head.root
    await tree.prepare(old)
    parts = []
    for node in merkle.cover((0, tree.head.size), 0, old.size):
        if (part := await tree.hash_of(node, (), Effort.MOST)) is None:
            return None
        parts.append(part)
    return merkle.fold(parts) == old.root
