"""A part: one Parquet file of sorted entries. The entries of one kind may fill several, in order.

key       Null where it is the same as the one before, in its row group.
log       A position in the segment's list of logs.
index     The row's `cert_index`.
time      Its `seen` in whole seconds, or null if that is not known.
verbatim  Whether the key is a name as the row has it, but for its case.

The footer lists each row group's first key, extent and CRC-32, and the manifest has the footer's
own. So every byte is checked before it is used.
"""

import io
import secrets
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cachetools
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from ctingest import Folder
from ctingest.disk import partial_file
from ctingest_search.index.keys import Key, Range

_GROUP_ENTRIES, _PART_GROUPS = 8192, 256
# A longer key counts as several entries, and is cut to this length where it is a bound.
_BOUND_BYTES = 128
# Each takes about a megabyte.
_CACHED_FOOTERS = 48
_GROUPS_KEY = b"ctingest.groups"


class Damaged(Exception):
    """A file of the index is gone, cannot be read, or is not as it was written."""


class Extent(msgspec.Struct, array_like=True):
    """Some bytes of a part."""

    start: int
    stop: int
    checksum: int


class Part(msgspec.Struct, array_like=True):
    name: str
    first: Key
    """A lower bound on its keys."""
    footer: Extent
    """It ends the file."""


class _RowGroup(msgspec.Struct, array_like=True):
    first: Key
    extent: Extent


def write_parts(folder: Folder, kind: str, batches: Iterable[pa.Table]) -> Iterator[Part]:
    """The batches have entries in the order of their keys, none of which is null."""
    groups = _row_groups(batches)
    while (first := next(groups, None)) is not None:
        name, out, listed = f"{kind}-{secrets.token_hex(12)}.parquet", io.BytesIO(), []
        with _writer(out, first.schema) as writer:
            group: pa.Table | None = first
            while group is not None:
                start = out.tell()
                writer.write_table(_without_repeats(group))
                listed.append(_RowGroup(_bound(group["key"][0].as_py()), _extent(out, start)))
                group = next(groups, None) if len(listed) < _PART_GROUPS else None
            writer.add_key_value_metadata({_GROUPS_KEY: msgspec.msgpack.encode(listed).hex()})
        part = Part(name, listed[0].first, _extent(out, listed[-1].extent.stop))
        folder.write(name, out.getvalue())
        yield part


def overlapping(firsts: Sequence[Any], ranges: Iterable[Range]) -> list[int]:
    """Which of some parts or row groups may have keys in the ranges, from their first keys."""
    found: set[int] = set()
    for first, last in ranges:
        before = max(bisect_left(firsts, _bound(first)) - 1, 0)
        found.update(range(before, bisect_right(firsts, _bound(last))))
    return sorted(found)


def with_repeats(entries: pa.Table) -> pa.Table:
    """Whole row groups, with a key in every entry."""
    return entries.set_column(0, "key", pc.fill_null_forward(entries["key"]))


@dataclass(frozen=True)
class Block:
    """Some neighbouring row groups, in memory."""

    parquet: pq.ParquetFile
    groups: Sequence[int]

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self.parquet.read_row_groups(self.groups, columns, use_threads=False)


@dataclass(frozen=True)
class PartFooter:
    metadata: pq.FileMetaData
    groups: Sequence[_RowGroup]


def read_footer(folder: Folder, part: Part) -> PartFooter:
    metadata = pq.read_metadata(pa.BufferReader(_read(folder, part, [part.footer])))
    listed = bytes.fromhex(metadata.metadata[_GROUPS_KEY].decode())
    return PartFooter(metadata, msgspec.msgpack.decode(listed, type=list[_RowGroup]))


cached_footer = cachetools.cached(
    cachetools.LRUCache(_CACHED_FOOTERS), key=lambda folder, part: part.name, lock=threading.Lock()
)(read_footer)


class PartReader:
    def __init__(self, folder: Folder, part: Part, footer: PartFooter | None = None) -> None:
        self._folder, self._part = folder, part
        self._footer = footer or read_footer(folder, part)
        self.firsts = [group.first for group in self._footer.groups]

    def blocks(self, groups: Iterable[int] | None, longest: int) -> Iterator[Block]:
        """Some row groups, or all. Up to `longest` neighbours are read in one request."""
        run: list[int] = []
        for group in range(len(self.firsts)) if groups is None else groups:
            if run and (group != run[-1] + 1 or len(run) == longest):
                yield self._block(run)
                run = []
            run.append(group)
        if run:
            yield self._block(run)

    def _block(self, groups: Sequence[int]) -> Block:
        extents = [self._footer.groups[group].extent for group in groups]
        memory = partial_file(extents[0].start, _read(self._folder, self._part, extents))
        parquet = pq.ParquetFile(
            pa.BufferReader(memory), metadata=self._footer.metadata, pre_buffer=False
        )
        return Block(parquet, groups)


def _read(folder: Folder, part: Part, extents: Sequence[Extent]) -> bytes:
    start = extents[0].start
    try:
        data = folder.read(part.name, start, extents[-1].stop - start)
    except OSError as error:
        raise Damaged(f"{part.name}: {error.strerror}") from error
    view = memoryview(data)
    if any(crc32(view[e.start - start : e.stop - start]) != e.checksum for e in extents):
        raise Damaged(f"{part.name} has changed since it was written")
    return data


def _writer(out: io.BytesIO, schema: pa.Schema) -> pq.ParquetWriter:
    is_text = schema.field("key").type == pa.binary()
    encodings = {"key": "DELTA_BYTE_ARRAY" if is_text else "DELTA_BINARY_PACKED"}
    return pq.ParquetWriter(
        out,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=False,
        column_encoding=encodings | dict.fromkeys(("log", "index", "time"), "BYTE_STREAM_SPLIT"),
        write_statistics=False,
        store_schema=False,
    )


def _row_groups(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    rest = None
    for batch in batches:
        entries = batch if rest is None else pa.concat_tables([rest, batch])
        weights = np.ones(len(entries), np.int32)
        if entries["key"].type == pa.binary():
            weights += pc.binary_length(entries["key"]).to_numpy() // _BOUND_BYTES
        start = 0
        for stop in (
            np.flatnonzero(np.diff((weights.cumsum() - 1) // _GROUP_ENTRIES)) + 1
        ).tolist():
            yield entries[start:stop]
            start = stop
        rest = entries[start:]
    if rest:
        yield rest


def _without_repeats(entries: pa.Table) -> pa.Table:
    keys = entries["key"].combine_chunks()
    is_repeat = pa.concat_arrays([pa.array([False]), pc.equal(keys[1:], keys[:-1])])
    return entries.set_column(0, "key", pc.if_else(is_repeat, None, keys))


def _extent(out: io.BytesIO, start: int) -> Extent:
    with out.getbuffer() as written:
        return Extent(start, len(written), crc32(written[start:]))


def _bound(key: Key) -> Key:
    return key[:_BOUND_BYTES] if isinstance(key, bytes) else key
