"""Parsing many DER structures at once: each step is a few NumPy operations over all of them.

This parser is strict. Anything but plain, minimal DER marks its row in `needs_fallback`, for the
tolerant parser in `x509`. Positions in such a row are meaningless, but always safe to read.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

PADDING = 64

# One round for each child. A row with more is cheaper to read on its own.
_MAX_CHILDREN = 256


@dataclass(frozen=True, slots=True)
class Slices:
    """Byte ranges, each in one row of a `DerCursor`. An element's range excludes its header."""

    row: Ints
    start: Ints
    stop: Ints
    tag: NDArray[np.uint8]

    def __getitem__(self, which: Mask | Ints) -> "Slices":
        # NumPy takes by position several times faster than by a mask.
        at = np.flatnonzero(which) if which.dtype == bool else which
        return Slices(self.row.take(at), self.start.take(at), self.stop.take(at), self.tag.take(at))

    @property
    def size(self) -> Ints:
        return self.stop - self.start

    def between(self, start: Ints, stop: Ints) -> "Slices":
        return Slices(self.row, start, stop, self.tag)


class DerCursor:
    def __init__(self, data: memoryview, starts: Ints, stops: Ints) -> None:
        """The rows are in order, and `data` has `PADDING` bytes after the last."""
        self._data, self._end = data, len(data) - PADDING
        self._bytes = np.frombuffer(data, np.uint8)
        # The eight bytes from each position, as one big-endian number.
        self._words = np.ndarray((len(data) - 7,), ">i8", data, strides=(1,))
        numbers = np.arange(len(starts))
        self.rows = Slices(numbers, starts.copy(), stops.copy(), np.zeros(len(starts), np.uint8))
        self.needs_fallback: Mask = np.zeros(len(starts), bool)

    @classmethod
    def of(cls, values: pa.BinaryArray) -> "DerCursor":
        """A row for each value. None may be null."""
        offsets, data = contents(pa.concat_arrays([values, pa.array([bytes(PADDING)])]))
        edges = offsets.astype(np.int64)
        return cls(data.data, edges[:-2], edges[1:-1])

    def __len__(self) -> int:
        return len(self.needs_fallback)

    def with_fallback(self, column: pa.Array, values: Iterable[object]) -> pa.Array:
        """A column in which the rows that need the fallback have these values, in order."""
        if not len(others := pa.array(list(values), column.type)):
            return column
        place = np.arange(len(column))
        place[self.needs_fallback] = len(column) + np.arange(len(others))
        return pa.concat_arrays([column, others]).take(place)

    def require(self, where: Slices, holds: Mask) -> None:
        self.needs_fallback[where.row[~holds]] = True

    def number(self, at: Ints, width: int) -> Ints:
        """The `width` bytes at each position. Eight of them may come out negative."""
        words = self._words[np.minimum(at, self._end)].astype(np.int64)
        return words if width == 8 else words >> 64 - 8 * width & (1 << 8 * width) - 1

    def matrix(self, at: Ints, width: int) -> NDArray[np.uint8]:
        """The `width` bytes at each position, as one row each."""
        windows = np.lib.stride_tricks.sliding_window_view(self._bytes, width)
        return windows[np.minimum(at, self._end)]

    def element(self, within: Slices, at: Ints | None = None, tag: int | None = None) -> Slices:
        """The element at `at`, by default the first, which has to end within its parent."""
        at = within.start if at is None else at
        # A header is  tag size,  tag 81 size  or  tag 82 size size.  Single bytes are the quickest.
        kind, form, first, second = (self._bytes[n:].take(at, mode="clip") for n in range(4))
        short, one, two = form < 0x80, form == 0x81, form == 0x82
        high, low = first * two, form * short + first * one + second * two
        start = at + 2 + one + 2 * two
        found = Slices(within.row, start, start + (high.astype(np.int64) << 8) + low, kind)
        minimal = short | one & (low >= 0x80) | (high > 0)
        valid = minimal & (found.stop <= within.stop)
        self.require(found, valid if tag is None else valid & (found.tag == tag))
        return found

    def last(self, within: Slices, at: Ints | None = None, tag: int | None = None) -> Slices:
        """An element that has to end exactly where its parent does."""
        found = self.element(within, at, tag)
        self.require(found, found.stop == within.stop)
        return found

    def children(self, parents: Slices) -> Slices:
        """All the elements directly inside the parents, in order."""
        rounds = []
        for _ in range(_MAX_CHILDREN):
            parents = parents[(parents.size > 0) & ~self.needs_fallback[parents.row]]
            rounds.append(found := self.element(parents))
            if not len(parents.row):
                break
            parents = parents.between(found.stop, parents.stop)
        self.require(parents, parents.size <= 0)
        return self.in_order(*rounds)

    def in_order(self, *parts: Slices) -> Slices:
        """The slices of rows that need no fallback, sorted by position."""
        every = Slices(
            *(np.concatenate([getattr(p, name) for p in parts]) for name in Slices.__slots__)
        )
        (valid,) = np.nonzero(~self.needs_fallback[every.row])
        return every[valid[np.argsort(every.start[valid], kind="stable")]]

    def gather(self, slices: Slices) -> pa.BinaryArray:
        """Copy out sorted slices that do not overlap. They are empty for fallback rows."""
        return self.splice(slices.row, np.stack([slices.start, slices.stop], axis=1))

    def splice(self, rows: Ints, edges: Ints) -> pa.BinaryArray:
        """`gather`, with each value made of several slices: a row of `edges` has their ends."""
        return cut_out(self._data, edges * ~self.needs_fallback[rows, None])

    def text(self, slices: Slices) -> pa.StringArray:
        """`gather`, for slices that have to be printable ASCII."""
        values = self.gather(slices)
        offsets, data = contents(values)
        (unprintable,) = np.nonzero((data < 0x20) | (data > 0x7E))
        self.needs_fallback[slices.row[np.searchsorted(offsets, unprintable, side="right") - 1]] = (
            True
        )
        return values.view(pa.string())


def cut_out(data: memoryview, edges: Ints) -> pa.BinaryArray:
    """A value for each row of `edges`: its first edge to its second, third to fourth, and on."""
    # Seen as the edges of one Arrow array, every other item is a slice.
    offsets = np.zeros(edges.size + 1, np.int32)
    offsets[1:] = edges.ravel()
    buffers = [None, pa.py_buffer(np.maximum.accumulate(offsets)), pa.py_buffer(data)]
    items = pa.Array.from_buffers(pa.binary(), edges.size, buffers)
    ends, values = contents(items.take(np.arange(1, edges.size, 2)))
    joined = pa.py_buffer(ends[:: edges.shape[1] // 2].copy())
    return pa.Array.from_buffers(pa.binary(), len(edges), [None, joined, pa.py_buffer(values)])


def contents(values: pa.BinaryArray) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets and the bytes of a freshly made array."""
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1)
    return offsets, np.frombuffer(values.buffers()[2] or b"", np.uint8, offsets[-1])


def sizes_of(values: pa.BinaryArray) -> Ints:
    return np.asarray(pc.binary_length(values), np.int64)


def join(*parts: pa.BinaryArray) -> pa.BinaryArray:
    return pc.binary_join_element_wise(*parts, b"")


def big_endian(values: Ints) -> NDArray[np.uint8]:
    return values.astype(">i8").view(np.uint8).reshape(-1, 8)


def header_sizes(sizes: Ints) -> Ints:
    return np.asarray(2 + (sizes >= 0x80) + (sizes >= 0x100))


def headers(tag: int, sizes: Ints) -> pa.BinaryArray:
    """The DER headers for contents of less than 65,536 bytes."""
    widths = header_sizes(sizes)
    length = np.select([widths == 2, widths == 3], [0, 0x8100], 0x820000) | sizes
    stops = np.arange(1, len(sizes) + 1) * 8
    words = big_endian(tag << 8 * (widths - 1) | length)
    return cut_out(words.ravel().data, np.stack([stops - widths, stops], axis=1))
