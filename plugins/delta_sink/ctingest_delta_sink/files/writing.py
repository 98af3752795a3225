"""Writing data files: small ones from memory, and large ones as a stream."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from ctingest import Partition
from ctingest.coverage import Keys, count_keys, keys_of
from ctingest_delta_sink.files import data_file
from ctingest_delta_sink.files.clustering import Clustering, Period, arrange, period_of
from ctingest_delta_sink.files.columns import conform, has_dictionary, parquet_path, respelled
from ctingest_delta_sink.files.data_file import DataFile, path_of
from ctingest_delta_sink.files.file_keys import Ints, Ranks, to_text
from ctingest_delta_sink.files.footer import encode_groups
from ctingest_delta_sink.files.inspection import checksum_of
from ctingest_delta_sink.storage.base import Store

# A reader that wants one row has to decode its whole row group.
_GROUP_ROWS, _GROUP_BYTES = 4096, 32 << 20
_SAMPLE_ROWS = 512
# A dictionary pays only for values that repeat more often than a certificate does.
_ROWS_PER_DICTIONARY_VALUE = 8
# Rows that are further apart in time are compacted into different files, so a row group ends there.
_GAP_MILLISECONDS, _ROWS_BEFORE_A_GAP = 60_000, 256


@dataclass(frozen=True)
class FileWriter:
    """The half of the sink that runs on workers."""

    store: Store
    schema: pa.Schema
    partition_by: list[str]
    clustering: Clustering
    spellings: Mapping[str, str]

    def write(self, batch: pa.Table) -> list[DataFile]:
        rows = respelled(batch, self.spellings)
        # The framework sends every column but those that another program added.
        for field in self.schema:
            if field.name not in rows.column_names:
                rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
        return write(self.store, conform(rows, self.schema), self.partition_by, self.clustering)


def write(
    store: Store, rows: pa.Table, partition_by: list[str], clustering: Clustering
) -> list[DataFile]:
    """Write rows, with no key twice, as one file for each partition."""
    rows = rows.unify_dictionaries()
    if not partition_by:
        return [_write_one(store, rows, {}, clustering)]
    (name,) = partition_by
    column, rows = rows[name].cast(pa.string()), rows.drop_columns(name)
    values = column.unique().to_pylist()
    parts = (rows.filter(pc.equal(column, v)) if len(values) > 1 else rows for v in values)
    return [
        _write_one(store, part, {name: value}, clustering)
        for value, part in zip(values, parts, strict=True)
    ]


def write_stream(
    store: Store,
    batches: Iterable[pa.Table],
    partition: Partition,
    keys: Keys,
    period: Period | None,
) -> DataFile:
    """Write one file of any size. The batches have those keys in order, and no partition.

    The file is a clustered one, or without a period a sorted one.
    """
    # The name needs the checksum. A draft that a kill leaves is named so that vacuum deletes it.
    with store.draft(path_of(partition, keys, period, 0)) as draft:
        _encode(draft, _row_groups(batches), keys, period)
        size = draft.tell()
        draft.seek(0)
        path = path_of(partition, keys, period, checksum_of(draft))
        store.put_draft(path, draft)
    return DataFile(path, size, partition, count_keys(keys), keys)


def _sorted(rows: pa.Table) -> pa.Table:
    """Rows mostly come in long runs, which can be put in order without a copy."""
    indexes = np.asarray(rows["cert_index"])
    edges = np.r_[0, np.flatnonzero(np.diff(indexes) != 1) + 1, len(rows)]
    if len(edges) == 2:
        return rows
    if len(edges) > len(rows) // 64 + 2:
        return rows.take(np.argsort(indexes))
    order = np.argsort(indexes[edges[:-1]])
    return pa.concat_tables(rows[edges[run] : edges[run + 1]] for run in order)


def _write_one(
    store: Store, rows: pa.Table, partition: Partition, clustering: Clustering
) -> DataFile:
    if len(keys := keys_of(rows)) == 1:
        period, runs = None, [_sorted(rows)]
    else:
        order, times = arrange(clustering.times(rows), clustering.items(rows))
        period, clustered = period_of(times), rows.take(order)
        runs = [clustered[start:stop] for start, stop in pairwise(_edges_at_gaps(times))]
    groups = (group for run in runs for group in _row_groups([run]))
    _encode(out := pa.BufferOutputStream(), groups, keys, period)
    data = out.getvalue()
    path = path_of(partition, keys, period, crc32(data))
    store.put(path, data)
    return DataFile(path, data.size, partition, len(rows), keys)


def _edges_at_gaps(times: Ints) -> list[int]:
    edges = [0]
    for edge in (np.flatnonzero(np.diff(times) > _GAP_MILLISECONDS) + 1).tolist():
        if min(edge - edges[-1], len(times) - edge) >= _ROWS_BEFORE_A_GAP:
            edges.append(edge)
    return [*edges, len(times)]


def _encode(
    out: pa.NativeFile | BinaryIO, groups: Iterator[pa.Table], keys: Keys, period: Period | None
) -> None:
    first = next(groups)
    by_index = {
        "column_encoding": {"cert_index": "DELTA_BINARY_PACKED"},
        "sorting_columns": [pq.SortingColumn(first.schema.get_field_index("cert_index"))],
    }
    with pq.ParquetWriter(
        out,
        first.schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=list(_repetitive_columns(first)),
        dictionary_pagesize_limit=16 << 20,
        write_statistics=[
            "source_url",
            *(f.name for f in first.schema if pa.types.is_primitive(f.type)),
        ],
        write_page_checksum=True,
        # With the Arrow schema stored, readers would see our dictionaries as a type of their own.
        store_schema=False,
        **(by_index if period is None else {}),
    ) as writer:
        write_groups = _write_sorted if period is None else _write_clustered
        footer = write_groups(writer, chain([first], groups), keys)
        writer.add_key_value_metadata({**footer, data_file.BOUNDED_KEY: str(_GROUP_BYTES)})


def _write_sorted(
    writer: pq.ParquetWriter, groups: Iterable[pa.Table], keys: Keys
) -> dict[bytes, str | bytes]:
    """Returns what the footer says of the keys."""
    for group in groups:
        writer.write_table(group)
    ((url, indexes),) = keys.items()
    spans = {"starts": indexes.starts.tolist(), "stops": indexes.stops.tolist()}
    return {data_file.COVERAGE_KEY: json.dumps({"source_url": url, **spans})}


def _write_clustered(
    writer: pq.ParquetWriter, groups: Iterable[pa.Table], keys: Keys
) -> dict[bytes, str | bytes]:
    """Returns what the footer says of the keys."""
    ranks = Ranks(keys)
    group_of_each_key = np.zeros(len(ranks), np.int32)
    for number, group in enumerate(groups):
        writer.write_table(group)
        group_of_each_key[ranks.of(group)] = number
    return {
        data_file.KEYS_KEY: to_text(keys),
        data_file.GROUPS_KEY: encode_groups(group_of_each_key),
    }


def _row_groups(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    count = size = 0
    for rows in batches:
        while len(rows):
            part, rows = rows[: _GROUP_ROWS - count], rows[_GROUP_ROWS - count :]
            held.append(part)
            count += len(part)
            if count == _GROUP_ROWS or (size := size + part.nbytes) >= _GROUP_BYTES:
                yield from _within_limit(pa.concat_tables(held))
                held, count, size = [], 0, 0
    if held:
        yield from _within_limit(pa.concat_tables(held))


def _within_limit(rows: pa.Table) -> Iterator[pa.Table]:
    """The rows as one row group, or as several if they decode to too many bytes."""
    rows = pa.Table.from_arrays(list(map(_without_unused_values, rows.columns)), schema=rows.schema)
    if len(rows) == 1 or sum(map(_decoded_bytes, rows.columns)) <= _GROUP_BYTES:
        yield rows
    else:
        yield from _within_limit(rows[: len(rows) // 2])
        yield from _within_limit(rows[len(rows) // 2 :])


def _without_unused_values(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Parquet would repeat the whole of a batch's dictionary in each of its row groups."""
    if not has_dictionary(column.type):
        return column
    array = column.combine_chunks()
    values = _elements(array)
    used = values.indices.dictionary_encode()
    values = pa.DictionaryArray.from_arrays(
        used.indices.cast(values.indices.type), values.dictionary.take(used.dictionary)
    )
    if not pa.types.is_list(array.type):
        return values
    offsets = np.r_[0, np.asarray(array.value_lengths().fill_null(0)).cumsum()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, array.type, mask=array.is_null())


def _decoded_bytes(column: pa.ChunkedArray) -> int:
    if not has_dictionary(column.type):
        return int(column.nbytes)
    values = _elements(column.chunk(0))
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


def _elements(array: pa.Array) -> pa.Array:
    return array.flatten() if pa.types.is_list(array.type) else array


def _repetitive_columns(rows: pa.Table) -> Iterator[str]:
    """The Parquet columns worth a dictionary, judged by a sample. Trying one on all is slow."""
    for field, column in zip(rows.schema, rows[:_SAMPLE_ROWS].columns, strict=True):
        sample = pc.list_flatten(column) if pa.types.is_list(field.type) else column
        is_text = pa.types.is_string(sample.type)
        if has_dictionary(field.type) or (
            is_text and len(sample.unique()) * _ROWS_PER_DICTIONARY_VALUE <= len(sample)
        ):
            yield parquet_path(field)
