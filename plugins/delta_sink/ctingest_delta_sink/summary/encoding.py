"""The bytes of a summary's parts: MessagePack in gzip, whose CRC shows any damage."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from isal import isal_zlib

from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.files.file_keys import PackedKeys

T = TypeVar("T")

_GZIP = 31


class Sets(msgspec.Struct, array_like=True):
    """Many sets of indexes in one array, of the steps from each start or stop to the next."""

    span_counts: list[int]
    steps: bytes

    @classmethod
    def of(cls, parts: Sequence[PackedKeys]) -> "Sets":
        counts = [count for each in parts for count in each.span_counts]
        edges = np.empty(2 * sum(counts), "<i8")
        if parts:
            edges[0::2] = np.concatenate([each.starts for each in parts])
            edges[1::2] = np.concatenate([each.stops for each in parts])
        return cls(counts, np.diff(edges, prepend=0).tobytes())

    def grouped(self, url_lists: Iterable[list[str]]) -> Iterator[PackedKeys]:
        """Pair each list of URLs with the next sets, one for each URL."""
        edges, first_set, first_span = np.frombuffer(self.steps, "<i8").cumsum(), 0, 0
        starts, stops = edges[0::2].copy(), edges[1::2].copy()
        for urls in url_lists:
            counts = self.span_counts[first_set : (first_set := first_set + len(urls))]
            spans = slice(first_span, first_span := first_span + sum(counts))
            yield PackedKeys(urls, counts, starts[spans], stops[spans])


class Files(msgspec.Struct, array_like=True):
    """A list of data files."""

    fields: list[tuple[str, int, dict[str, str | None], int, list[str], bool]]
    keys: Sets

    @classmethod
    def of(cls, files: Iterable[DataFile]) -> "Files":
        fields, sets = [], list[PackedKeys]()
        for f in files:
            fields.append((f.path, f.size, dict(f.partition), f.rows, [*f.keys], f.has_statistics))
            sets.append(f.packed)
        return cls(fields, Sets.of(sets))

    def __iter__(self) -> Iterator[DataFile]:
        all_keys = self.keys.grouped([*map(sys.intern, urls)] for *_, urls, _ in self.fields)
        for fields, keys in zip(self.fields, all_keys, strict=True):
            path, size, partition, rows, _, has_statistics = fields
            yield DataFile(path, size, partition, rows, keys, has_statistics)


def encode(value: object) -> bytes:
    return bytes(isal_zlib.compress(msgspec.msgpack.encode(value), 1, _GZIP))


def decode(data: bytes, kind: type[T]) -> T:
    """Raises `ValueError` if the bytes are damaged, or are not of that kind."""
    try:
        return msgspec.msgpack.decode(isal_zlib.decompress(data, _GZIP), type=kind)
    except isal_zlib.error as error:  # type: ignore[misc]  # the stub has it as an instance
        raise ValueError(str(error)) from None
