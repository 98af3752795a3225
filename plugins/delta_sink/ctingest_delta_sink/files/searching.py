"""Finding some rows of a data file, by a filter or by their keys, and reading only those."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctingest.coverage import IndexSet
from ctingest.disk import partial_file
from ctingest_delta_sink.files import reading
from ctingest_delta_sink.files.data_file import BOUNDED_KEY, DataFile
from ctingest_delta_sink.storage.base import Store

_SEARCH_ROWS = 1 << 15
# A parsed footer takes about ten times its stored size.
_CACHED_FOOTER_BYTES = 8 << 20
# Up to this size, one request that includes unwanted columns is quicker than several.
_ONE_REQUEST_BYTES = 2 << 20


@dataclass(frozen=True)
class Footer:
    """A file's Parquet metadata."""

    metadata: pq.FileMetaData

    @cached_property
    def edges(self) -> NDArray[np.int64]:
        """The number of each row group's first row, and then the number of rows."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return np.cumsum([0, *(group.num_rows for group in groups)])

    @cached_property
    def has_small_groups(self) -> bool:
        return BOUNDED_KEY in (self.metadata.metadata or {})

    def rows_in(self, groups: Sequence[int]) -> int:
        return int(np.diff(self.edges)[list(groups)].sum())

    def groups_with(self, rows: IndexSet) -> list[int]:
        """The row groups that have any of these row numbers."""
        begun = rows.starts.searchsorted(self.edges[1:])
        return np.flatnonzero(begun > rows.stops.searchsorted(self.edges[:-1], "right")).tolist()


def read_footer(store: Store, file: DataFile) -> Footer:
    with store.open(file.path, size=file.size) as stream:
        return Footer(pq.read_metadata(stream))


cached_footer = cachetools.cached(
    cachetools.LRUCache(_CACHED_FOOTER_BYTES, lambda footer: footer.metadata.serialized_size),
    key=lambda store, file: (str(store), file.path, file.size),
    lock=threading.Lock(),
)(read_footer)
"""For lookups, which parsing a large file's footer would dominate. A file never changes."""


def by_rank(file: DataFile, indexes: IndexSet) -> IndexSet:
    """The numbers of the rows with some indexes, in a file of ours, which is sorted."""
    held, wanted = file.indexes, indexes & file.indexes
    lengths = held.stops - held.starts
    shifts = (lengths.cumsum() - held.stops)[held.starts.searchsorted(wanted.starts, "right") - 1]
    return IndexSet.spanning(wanted.starts + shifts, wanted.stops + shifts)


def by_filter(
    store: Store,
    file: DataFile,
    footer: Footer,
    groups: Sequence[int],
    inputs: pa.Schema,
    keeps: Callable[[pa.Table], object],
) -> IndexSet:
    """The numbers of the rows, in some row groups, that a filter of the columns `inputs` keeps."""
    # Certificates are large, and so are read fewer at a time.
    is_large = any(pa.types.is_binary(field.type) for field in inputs) or len(inputs) > 2
    with store.open(file.path, size=file.size) as stream:
        parquet = pq.ParquetFile(stream, metadata=footer.metadata, page_checksum_verification=True)
        stored = reading.stored_columns(parquet, file, inputs)
        batches = parquet.iter_batches(
            _SEARCH_ROWS // (8 if is_large else 1), groups, stored, use_threads=False
        )
        masks = [np.asarray(keeps(reading.complete(pa.table(b), file, inputs))) for b in batches]
    if not any(mask.any() for mask in masks):
        return IndexSet.empty()
    numbers = np.concatenate([np.arange(*footer.edges[group : group + 2]) for group in groups])
    return IndexSet.of(numbers[np.concatenate(masks)])


def read_rows(
    store: Store, file: DataFile, footer: Footer, schema: pa.Schema, group: int, numbers: IndexSet
) -> Iterator[pa.Table]:
    """The rows of one row group that have those numbers."""
    at = footer.edges[group]
    with _open_group(store, file, footer.metadata.row_group(group), schema) as stream:
        for rows in reading.read_group(store, stream, footer.metadata, group, file, schema):
            (kept,) = numbers.holds(np.arange(at, at := at + len(rows))).nonzero()
            if len(kept):
                yield rows if len(kept) == len(rows) else rows.take(kept)


def _open_group(
    store: Store, file: DataFile, group: pq.RowGroupMetaData, schema: pa.Schema
) -> pa.NativeFile:
    if store.is_remote and file.is_ours:
        columns = map(group.column, range(group.num_columns))
        wanted = [each for each in columns if each.path_in_schema.split(".")[0] in schema.names]
        first, last = (
            c.dictionary_page_offset or c.data_page_offset for c in (wanted[0], wanted[-1])
        )
        if (length := last + wanted[-1].total_compressed_size - first) <= _ONE_REQUEST_BYTES:
            return pa.BufferReader(partial_file(first, store.get_range(file.path, first, length)))
    return store.open(file.path, size=file.size)
