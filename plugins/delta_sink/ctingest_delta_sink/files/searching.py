"""Finding some rows of a data file, by a filter or by their keys, and reading only those."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctingest.coverage import IndexSet, Keys, are_among
from ctingest.disk import partial_file
from ctingest_delta_sink.files import reading
from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.files.footer import Footer
from ctingest_delta_sink.storage.base import Store
from ctingest_shared.batches import joined

_SEARCH_ROWS, _SEARCH_BYTES = 1 << 15, 2 << 20
# Up to this size, one request that includes unwanted columns is quicker than several.
_ONE_REQUEST_BYTES = 2 << 20

Choice = Callable[[pa.Table, int], pa.Table]
"""Given consecutive rows of a file and the number of the first, it returns the wanted ones."""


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
            for rows in reading.read_group(store, stream, footer, group, file, inputs)
        )
        masks = [np.asarray(keeps(rows)) for rows in joined(tables, _SEARCH_BYTES, _SEARCH_ROWS)]
    if not any(mask.any() for mask in masks):
        return IndexSet.empty()
    numbers = np.concatenate([np.arange(*footer.edges[group : group + 2]) for group in groups])
    return IndexSet.of(numbers[np.concatenate(masks)])


def with_numbers(numbers: IndexSet, rows: pa.Table, first: int) -> pa.Table:
    """With the numbers of some rows, a `Choice`."""
    kept = numbers & IndexSet.spanning(first, first + len(rows))
    if len(kept.starts) == 1:
        start, stop = kept.bounds
        return rows if stop - start == len(rows) else rows.take(np.arange(start, stop) - first)
    return rows.filter(kept.holds(np.arange(first, first + len(rows))))


def with_keys(keys: Keys, rows: pa.Table, first: int) -> pa.Table:
    """With some keys, a `Choice` among rows that have the key's columns."""
    is_wanted = are_among(rows, keys)
    return rows if is_wanted.all() else rows.take(np.flatnonzero(is_wanted))


def read_rows(
    store: Store,
    file: DataFile,
    footer: Footer,
    schema: pa.Schema,
    groups: Sequence[int],
    wanted: Choice,
) -> Iterator[pa.Table]:
    """The wanted rows of some row groups."""
    with store.open(file.path, size=file.size) as stream:
        if footer.has_small_groups:
            tables = _read_small_groups(store, stream, file, footer, schema, groups)
            found = [wanted(rows, footer.edges[g]) for g, rows in zip(groups, tables, strict=True)]
            yield reading.complete(pa.concat_tables(found).combine_chunks(), file, schema)
            return
        for group in groups:
            at = footer.edges[group]
            for rows in reading.read_group(store, stream, footer, group, file, schema):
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
        pq.ParquetFile,
        metadata=footer.metadata,
        # So that a URL, or a long list such as a chain, is copied only for the wanted rows.
        read_dictionary=[p for p in footer.dictionary_paths if "." in p or p == "source_url"],
        page_checksum_verification=True,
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
