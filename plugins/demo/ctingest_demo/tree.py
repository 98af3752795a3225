"""A Merkle tree, by the recursive definitions of RFC 6962, section 2.1."""

import hashlib
from collections.abc import Iterable


class Tree:
    """The leaves below `first` are all empty, so a tree of billions costs little."""

    def __init__(self, leaves: Iterable[bytes], first: int = 0) -> None:
        self._first = first
        self._hashes = [hashlib.sha256(b"\0" + leaf).digest() for leaf in leaves]
        self._known: dict[tuple[int, int], bytes] = {}
        self.index_of = {h: first + n for n, h in reversed(list(enumerate(self._hashes)))}

    def append(self, leaf: bytes) -> None:
        self._hashes.append(hashlib.sha256(b"\0" + leaf).digest())
        self.index_of.setdefault(self._hashes[-1], self._first + len(self._hashes) - 1)

    def root(self, start: int, stop: int) -> bytes:
        if stop <= self._first:
            start, stop = 0, stop - start
        if stop - start <= 1:
            if stop > self._first and stop > start:
                return self._hashes[start - self._first]
            return hashlib.sha256(b"\0" * (stop - start)).digest()
        if (start, stop) not in self._known:
            middle = _split(start, stop)
            halves = self.root(start, middle) + self.root(middle, stop)
            self._known[start, stop] = hashlib.sha256(b"\1" + halves).digest()
        return self._known[start, stop]

    def inclusion(self, index: int, start: int, stop: int) -> list[bytes]:
        if stop - start == 1:
            return []
        middle = _split(start, stop)
        if index < middle:
            return [*self.inclusion(index, start, middle), self.root(middle, stop)]
        return [*self.inclusion(index, middle, stop), self.root(start, middle)]

    def consistency(self, old: int, start: int, stop: int) -> list[bytes]:
        if old == stop:
            return [self.root(start, stop)] if start else []
        middle = _split(start, stop)
        if old <= middle:
            return [*self.consistency(old, start, middle), self.root(middle, stop)]
        return [*self.consistency(old, middle, stop), self.root(start, middle)]


def _split(start: int, stop: int) -> int:
    return start + (1 << (stop - start - 1).bit_length() - 1)
