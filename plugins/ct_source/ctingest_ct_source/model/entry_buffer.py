"""Entries in one buffer. An object for each would cost a copy, and a cache miss at each step.

    data    ... | leaf | ... | precertificate | ... | leaf | ...
    edges       0      1     2                3     0      1 ...

The edges never go backwards. An entry that has no precertificate has an empty one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class EntryBuffer:
    data: memoryview
    edges: NDArray[np.int64]
    """A row of four offsets for each entry."""

    @classmethod
    def of(cls, leaves: Sequence[bytes], precertificates: Sequence[bytes]) -> "EntryBuffer":
        parts = list(chain.from_iterable(zip(leaves, precertificates, strict=True)))
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        stops = sizes.cumsum()
        edges = np.stack([stops - sizes, stops], axis=1).reshape(-1, 4)
        return cls(memoryview(b"".join(parts)), edges)

    @classmethod
    def join(cls, parts: Sequence["EntryBuffer"], padding: int) -> "EntryBuffer":
        """With `padding` zero bytes at the end."""
        sizes = np.array([len(part.data) for part in parts])
        shifts = np.repeat(sizes.cumsum() - sizes, list(map(len, parts)))
        edges = np.concatenate([part.edges for part in parts]) + shifts[:, None]
        return cls(memoryview(b"".join([*(part.data for part in parts), bytes(padding)])), edges)

    def __len__(self) -> int:
        return len(self.edges)

    def part(self, start: int, stop: int) -> "EntryBuffer":
        edges = self.edges[start:stop]
        return EntryBuffer(self.data[edges[0, 0] : edges[-1, 3]], edges - edges[0, 0])

    def leaves(self) -> Iterator[memoryview]:
        """The MerkleTreeLeaf of each, which is all that the tree covers."""
        data, starts, stops = self.data, self.edges[:, 0].tolist(), self.edges[:, 1].tolist()
        return (data[start:stop] for start, stop in zip(starts, stops, strict=True))

    def leaf(self, row: int) -> bytes:
        return bytes(self.data[self.edges[row, 0] : self.edges[row, 1]])

    def precertificate(self, row: int) -> bytes:
        return bytes(self.data[self.edges[row, 2] : self.edges[row, 3]])
