"""Finding some rows of a data file, by a filter or by their keys, and reading only those."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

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
from ctingest_shared.batches import joined

_SEARCH_ROWS, _SEARCH_BYTES = 1 << 15, 2 << 20
_GROUPS_PER_READ = 16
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

    def runs_with(self, rows: IndexSet) -> Iterator[list[int]]:
        """The row groups that have any of these row numbers, a row group's worth at a time."""
        shares = np.diff(_ranks(rows, self.edges)) / np.maximum(np.diff(self.edges), 1)
        run, total = list[int](), 0.0
        for group in shares.nonzero()[0].tolist():
            run.append(group)
            if (total := total + max(shares[group], 1 / _GROUPS_PER_READ)) >= 1:
                yield run
                run, total = [], 0.0
        if run:
            yield run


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
    wanted = indexes & file.indexes
    return IndexSet.spanning(
        _ranks(file.indexes, wanted.starts), _ranks(file.indexes, wanted.stops)
    )


def by_filter(
    store: Store,
    file: DataFile,
    footer: Footer,
    groups: Sequence[int],
    inputs: pa.Schema,
    keeps: Callable[[pa.Table], object],
) -> IndexSet:
    """The numbers of the rows, in some row groups, that a filter of the columns `inputs` keeps."""
    with store.open(file.path, size=file.size) as stream:
        tables = (
            rows
            for group in groups
            for rows in reading.read_group(store, stream, footer.metadata, group, file, inputs)
        )
        masks = [np.asarray(keeps(rows)) for rows in joined(tables, _SEARCH_BYTES, _SEARCH_ROWS)]
    if not any(mask.any() for mask in masks):
        return IndexSet.empty()
    numbers = np.concatenate([np.arange(*footer.edges[group : group + 2]) for group in groups])
    return IndexSet.of(numbers[np.concatenate(masks)])


def read_rows(
    store: Store,
    file: DataFile,
    footer: Footer,
    schema: pa.Schema,
    groups: Sequence[int],
    numbers: IndexSet,
) -> Iterator[pa.Table]:
    """The rows of some row groups that have those numbers."""

    def wanted(rows: pa.Table, first: int) -> pa.Table:
        kept = numbers & IndexSet.spanning(first, first + len(rows))
        if len(kept.starts) == 1:
            start, stop = kept.bounds
            return rows if stop - start == len(rows) else rows.take(np.arange(start, stop) - first)
        return rows.filter(kept.holds(np.arange(first, first + len(rows))))

    with store.open(file.path, size=file.size) as stream:
        if footer.has_small_groups:
            tables = _read_small_groups(store, stream, file, footer, schema, groups)
            found = [wanted(rows, footer.edges[g]) for g, rows in zip(groups, tables, strict=True)]
            yield reading.complete(pa.concat_tables(found).combine_chunks(), file, schema)
            return
        for group in groups:
            at = footer.edges[group]
            for rows in reading.read_group(store, stream, footer.metadata, group, file, schema):
                yield wanted(rows, at)
                at += len(rows)


def _read_small_groups(
    store: Store,
    stream: pa.NativeFile,
    file: DataFile,
    footer: Footer,
    schema: pa.Schema,
    groups: Sequence[int],
) -> Iterator[pa.Table]:
    """Each whole, with as few calls as possible, since a lookup wants one row of each."""
    open_parquet = partial(
        pq.ParquetFile, metadata=footer.metadata, page_checksum_verification=True
    )
    parquet = open_parquet(stream, pre_buffer=store.is_remote)
    names = reading.stored_columns(parquet, file, schema)
    for group in groups:
        reader = parquet
        if store.is_remote:
            start, length = _extent(footer.metadata.row_group(group), names)
            if length <= _ONE_REQUEST_BYTES:
                data = partial_file(start, store.get_range(file.path, start, length))
                reader = open_parquet(pa.BufferReader(data), pre_buffer=False)
        yield reader.read_row_group(group, names, use_threads=False)


def _extent(group: pq.RowGroupMetaData, names: Sequence[str]) -> tuple[int, int]:
    """The offset and the length of the bytes from the first of some columns to the last."""
    columns = map(group.column, range(group.num_columns))
    wanted = [each for each in columns if each.path_in_schema.partition(".")[0] in names]
    starts = [each.dictionary_page_offset or each.data_page_offset for each in wanted]
    return starts[0], starts[-1] + wanted[-1].total_compressed_size - starts[0]


def _ranks(indexes: IndexSet, limits: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each limit, how many of the indexes are below it."""
    begun = indexes.starts.searchsorted(limits)
    lengths, stops = np.r_[0, (indexes.stops - indexes.starts).cumsum()], np.r_[0, indexes.stops]
    return np.asarray(lengths[begun] - np.maximum(stops[begun] - limits, 0) * (begun > 0))
