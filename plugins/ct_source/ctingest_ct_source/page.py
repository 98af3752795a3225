"""A run of entries that came in one reply."""

from dataclasses import dataclass
from functools import cached_property

from ctingest_ct_source.chains import Chain


@dataclass(frozen=True)
class Page:
    start: int
    leaves: list[bytes]
    precertificates: list[bytes]
    chains: list[Chain]

    @property
    def stop(self) -> int:
        return self.start + len(self.leaves)

    @cached_property
    def size(self) -> int:
        """Roughly, in bytes."""
        return sum(map(len, self.leaves)) + sum(map(len, self.precertificates))

    def part(self, start: int, stop: int) -> "Page":
        within = slice(start - self.start, stop - self.start)
        return Page(start, self.leaves[within], self.precertificates[within], self.chains[within])
