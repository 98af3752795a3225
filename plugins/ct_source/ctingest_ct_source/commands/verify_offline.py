"""Proving the rows of a log that has closed for good, against the last head that was stored."""

from ctingest_ct_source.commands.verify_rows import Run
from ctingest_ct_source.proofs import merkle


class WholeTree:
    """Computes the root from all of a log's leaves, in order. That needs no proof from the log."""

    def __init__(self, size: int) -> None:
        self._size, self._next = size, 0
        self.is_all_ours = True
        self._subtrees: list[tuple[int, bytes]] = []
        """The width and the hash of each complete subtree so far, from the left."""

    def add(self, run: Run) -> None:
        """After a hole, the root can no longer be known, and runs are ignored."""
        if run.start != self._next:
            return
        self.is_all_ours &= run.is_ours
        self._next += len(run.hashes)
        for start, stop in merkle.cover((0, 1 << 63), run.start, self._next):
            width = stop - start
            node = run.root or merkle.root_of(run.hashes[start - run.start : stop - run.start])
            while self._subtrees and self._subtrees[-1][0] == width:
                width, node = 2 * width, merkle.parent_hash(self._subtrees.pop()[1], node)
            self._subtrees.append((width, node))

    @property
    def root(self) -> bytes | None:
        is_whole = self._next == self._size
        return merkle.fold([node for _, node in self._subtrees]) if is_whole else None
