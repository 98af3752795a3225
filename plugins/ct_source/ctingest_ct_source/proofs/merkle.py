"""The Merkle tree of RFC 6962, section 2.1. A node is named by the leaves under it."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

Node = tuple[int, int]

EMPTY_ROOT = sha256().digest()


def leaf_hashes(leaves: Iterable[bytes | memoryview]) -> list[bytes]:
    # Copying a hash that has had the prefix is cheaper than copying each leaf behind one.
    begin, hashes = sha256(b"\0").copy, []
    for leaf in leaves:
        (state := begin()).update(leaf)
        hashes.append(state.digest())
    return hashes


def parent_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def root_of(hashes: Sequence[bytes]) -> bytes:
    """The hash of the node above some hashes of one level, all of which are under it."""
    while len(hashes) > 1:
        pairs = zip(hashes[::2], hashes[1::2], strict=False)
        above = [sha256(b"\1" + left + right).digest() for left, right in pairs]
        hashes = [*above, hashes[-1]] if len(hashes) % 2 else above
    return hashes[0] if hashes else EMPTY_ROOT


def fold(hashes: Sequence[bytes]) -> bytes:
    """The root of a tree, from the whole subtrees that it is made of, largest first."""
    *rest, root = hashes or [EMPTY_ROOT]
    for left in reversed(rest):
        root = parent_hash(left, root)
    return root


def children(node: Node) -> tuple[Node, Node]:
    start, stop = node
    middle = start + (1 << (stop - start - 1).bit_length() - 1)
    return (start, middle), (middle, stop)


def cover(node: Node, start: int, stop: int) -> Iterator[Node]:
    """The fewest nodes at or below `node` that hold exactly its leaves from `start` to `stop`."""
    if start <= node[0] < node[1] <= stop:
        yield node
    elif max(start, node[0]) < min(stop, node[1]):
        for child in children(node):
            yield from cover(child, start, stop)


def siblings(node: Node, size: int) -> list[Node]:
    """The siblings on the path from `node` to the root, lowest first, as proofs list them."""
    found, at = [], (0, size)
    while at != node:
        left, right = children(at)
        at, other = (left, right) if node[0] < left[1] else (right, left)
        found.append(other)
    return found[::-1]


def nodes_from_inclusion_proof(
    node: Node, value: bytes, path: Sequence[bytes], size: int
) -> dict[Node, bytes]:
    """Every hash that a proof for `node` states or implies, the root's among them.

    They are correct only if that root is. A path of the wrong length implies nothing.
    """
    beside = siblings(node, size)
    if len(beside) != len(path):
        return {}
    hashes = {node: value, **dict(zip(beside, path, strict=True))}
    for sibling in beside:
        left, right = sorted((node, sibling))
        node = (left[0], right[1])
        hashes[node] = parent_hash(hashes[left], hashes[right])
    return hashes


def nodes_from_consistency_proof(
    old: int, old_root: bytes, path: Sequence[bytes], size: int
) -> dict[Node, bytes]:
    """A consistency proof is an inclusion proof for the old tree's last complete subtree."""
    node = (old - (old & -old), old)
    # If that subtree is the old tree itself, the proof leaves its hash out.
    first, *rest = [old_root, *path] if node[0] == 0 else path or [b""]
    return nodes_from_inclusion_proof(node, first, rest, size)
