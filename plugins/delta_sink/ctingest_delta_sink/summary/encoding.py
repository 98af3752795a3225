"""The bytes of a summary's parts: MessagePack in gzip, whose CRC shows any damage."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from isal import isal_zlib

from ctingest.coverage import IndexSet
from ctingest_delta_sink.files.data_file import DataFile

T = TypeVar("T")

_GZIP = 31


class Sets(msgspec.Struct, array_like=True):
    """Many sets of indexes in one array, of the steps from each start or stop to the next."""

    span_counts: list[int]
    steps: bytes

    @classmethod
    def of(cls, sets: Sequence[IndexSet]) -> "Sets":
        counts = [len(each.starts) for each in sets]
        edges = np.empty(2 * sum(counts), "<i8")
        if sets:
            edges[0::2] = np.concatenate([each.starts for each in sets])
            edges[1::2] = np.concatenate([each.stops for each in sets])
        return cls(counts, np.diff(edges, prepend=0).tobytes())

    def __iter__(self) -> Iterator[IndexSet]:
        edges, at = np.frombuffer(self.steps, "<i8").cumsum(), 0
        starts, stops = edges[0::2].copy(), edges[1::2].copy()
        for count in self.span_counts:
            yield IndexSet(starts[at : at + count], stops[at : at + count])
            at += count


class Files(msgspec.Struct, array_like=True):
    """A list of data files."""

    fields: list[tuple[str, int, dict[str, str | None], int, list[str], bool]]
    keys: Sets

    @classmethod
    def of(cls, files: Iterable[DataFile]) -> "Files":
        fields, sets = [], list[IndexSet]()
        for f in files:
            fields.append((f.path, f.size, dict(f.partition), f.rows, [*f.keys], f.has_statistics))
            sets += f.keys.values()
        return cls(fields, Sets.of(sets))

    def __iter__(self) -> Iterator[DataFile]:
        sets = iter(self.keys)
        for path, size, partition, rows, urls, has_statistics in self.fields:
            keys = {url: next(sets) for url in urls}
            yield DataFile(path, size, partition, rows, keys, has_statistics)


def encode(value: object) -> bytes:
    return bytes(isal_zlib.compress(msgspec.msgpack.encode(value), 1, _GZIP))


def decode(data: bytes, kind: type[T]) -> T:
    """Raises `ValueError` if the bytes are damaged, or are not of that kind."""
    try:
        return msgspec.msgpack.decode(isal_zlib.decompress(data, _GZIP), type=kind)
    except isal_zlib.error as error:  # type: ignore[misc]  # the stub has it as an instance
        raise ValueError(str(error)) from None
