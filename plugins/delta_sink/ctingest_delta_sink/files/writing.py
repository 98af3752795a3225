"""Writing data files: small ones from memory, and large ones as a stream."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from ctingest import Partition
from ctingest.coverage import IndexSet
from ctingest_delta_sink.files.columns import conform, with_source_url
from ctingest_delta_sink.files.data_file import BOUNDED_KEY, COVERAGE_KEY, DataFile, path_of
from ctingest_delta_sink.files.inspection import checksum_of
from ctingest_delta_sink.storage.base import Store

# A reader that wants one row has to decode its whole row group.
_GROUP_ROWS, _GROUP_BYTES = 4096, 32 << 20
_SAMPLE_ROWS = 512


@dataclass(frozen=True)
class FileWriter:
    """The half of the sink that runs on workers."""

    store: Store
    schema: pa.Schema
    partition_by: list[str]
    spellings: Mapping[str, str]

    def write(self, batch: pa.Table) -> list[DataFile]:
        log = batch["source_url"][0].as_py()
        rows = with_source_url(batch, self.spellings.get(log, log))
        # The framework sends every column but those that another program added.
        for field in self.schema:
            if field.name not in rows.column_names:
                rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
        conformed = conform(rows, self.schema)
        return write(self.store, conformed, self.partition_by)


def write(store: Store, rows: pa.Table, partition_by: list[str]) -> list[DataFile]:
    """Write rows of one log, with no key twice, as one file for each partition."""
    rows = sort(rows.unify_dictionaries())
    if not partition_by:
        return [_write_one(store, rows, {})]
    (name,) = partition_by
    column, rows = rows[name].cast(pa.string()), rows.drop_columns(name)
    values = column.unique().to_pylist()
    return [
        _write_one(store, rows.filter(pc.equal(column, v)) if len(values) > 1 else rows, {name: v})
        for v in values
    ]


def write_stream(
    store: Store, batches: Iterable[pa.Table], partition: Partition, url: str, indexes: IndexSet
) -> DataFile:
    """Write one file of any size. The batches have those indexes in order, and no partition."""
    # The name needs the checksum. A draft that a kill leaves is named so that vacuum deletes it.
    with store.draft(path_of(partition, url, indexes, 0)) as draft:
        _encode(draft, batches, url, indexes)
        size = draft.tell()
        draft.seek(0)
        path = path_of(partition, url, indexes, checksum_of(draft))
        store.put_draft(path, draft)
    return DataFile(path, size, partition, len(indexes), {url: indexes})


def sort(rows: pa.Table) -> pa.Table:
    """Rows mostly come in long runs, which can be put in order without a copy."""
    indexes = np.asarray(rows["cert_index"])
    edges = np.r_[0, np.flatnonzero(np.diff(indexes) != 1) + 1, len(rows)]
    if len(edges) == 2:
        return rows
    if len(edges) > len(rows) // 64 + 2:
        return rows.take(np.argsort(indexes))
    order = np.argsort(indexes[edges[:-1]])
    return pa.concat_tables(rows[edges[run] : edges[run + 1]] for run in order)


def _write_one(store: Store, rows: pa.Table, partition: Partition) -> DataFile:
    url, indexes = rows["source_url"][0].as_py(), IndexSet.of(rows["cert_index"])
    _encode(out := pa.BufferOutputStream(), [rows], url, indexes)
    data = out.getvalue()
    path = path_of(partition, url, indexes, crc32(data))
    store.put(path, data)
    return DataFile(path, data.size, partition, len(rows), {url: indexes})


def _encode(
    out: pa.NativeFile | BinaryIO, batches: Iterable[pa.Table], url: str, indexes: IndexSet
) -> None:
    groups = _row_groups(batches)
    first = next(groups)
    with pq.ParquetWriter(
        out,
        first.schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=list(_repetitive_columns(first)),
        dictionary_pagesize_limit=16 << 20,
        column_encoding={"cert_index": "DELTA_BINARY_PACKED"},
        write_statistics=[
            "source_url",
            *(f.name for f in first.schema if pa.types.is_primitive(f.type)),
        ],
        write_page_checksum=True,
        sorting_columns=[pq.SortingColumn(first.schema.get_field_index("cert_index"))],
        # With the Arrow schema stored, readers would see our dictionaries as a type of their own.
        store_schema=False,
    ) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
        spans = {"starts": indexes.starts.tolist(), "stops": indexes.stops.tolist()}
        writer.add_key_value_metadata(
            {COVERAGE_KEY: json.dumps({"source_url": url, **spans}), BOUNDED_KEY: str(_GROUP_BYTES)}
        )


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
    if not _has_dictionary(column.type):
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
    if not _has_dictionary(column.type):
        return int(column.nbytes)
    values = _elements(column.chunk(0))
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


def _has_dictionary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind.value_type if pa.types.is_list(kind) else kind))


def _elements(array: pa.Array) -> pa.Array:
    return array.flatten() if pa.types.is_list(array.type) else array


def _repetitive_columns(rows: pa.Table) -> Iterator[str]:
    """The Parquet columns worth a dictionary, judged by a sample. Trying one on all is slow."""
    for name, sample in zip(rows.column_names, rows[:_SAMPLE_ROWS].columns, strict=True):
        if pa.types.is_list(sample.type):
            name, sample = f"{name}.list.element", pc.list_flatten(sample)
        if pa.types.is_dictionary(sample.type) or (
            pa.types.is_string(sample.type) and len(sample.unique()) * 2 <= len(sample)
        ):
            yield name
