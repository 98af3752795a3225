"""Consecutive entries that came in one reply."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctingest_ct_source.model.chains import Chain
from ctingest_ct_source.model.entry_buffer import EntryBuffer


@dataclass(frozen=True)
class Page:
    start: int
    entries: EntryBuffer
    chains: list[Chain]

    @property
    def stop(self) -> int:
        return self.start + len(self.chains)

    @property
    def size(self) -> int:
        """In bytes."""
        return len(self.entries.data)

    def part(self, start: int, stop: int) -> "Page":
        first, last = start - self.start, stop - self.start
        return Page(start, self.entries.part(first, last), self.chains[first:last])

    def split(self, size: int) -> Iterator["Page"]:
        """Parts of about `size` bytes at most, or of one entry if that is larger."""
        if self.size <= size or len(self.chains) == 1:
            yield self
        else:
            middle = (self.start + self.stop) // 2
            yield from self.part(self.start, middle).split(size)
            yield from self.part(middle, self.stop).split(size)
