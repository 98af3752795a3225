"""Data files: writing them, reading them, and finding which keys they hold.

A file that ctingest writes ("ours") has one log and one partition, is sorted by index, and has no
key twice. It is called

    ct1-LOG-START-STOP-CRC-UNIQUE.parquet

where 1 is the format's version, LOG a hash of the `source_url`, and CRC the CRC-32 of the file. If
its row count equals STOP - START, its name and statistics give all its keys; otherwise its
footer lists the spans. Any other file is foreign, and its key columns are read.
"""

import json
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction, RemoveAction
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from ctingest import Error, Filter, canonical_url, disk
from ctingest.coverage import IndexSet, keys_of
from ctingest_delta_sink.schema import conform
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.txlog.base import Damaged

NAME = re.compile(r"ct1-([0-9a-f]{16})-([0-9]+)-([0-9]+)-([0-9a-f]{8})-[0-9a-f]{16}\.parquet")
KEY = ["source_url", "cert_index"]

_FOOTER_KEY = b"ctingest.coverage"
_ROW_GROUP = 1 << 15


@dataclass(frozen=True)
class DataFile:
    """A file of a table, or the receipt for one that is yet to be committed."""

    path: str
    size: int
    partition: Mapping[str, str | None]
    rows: int
    keys: Mapping[str, IndexSet]
    """The indexes under each spelling of `source_url`. A file of ours has one spelling."""
    has_statistics: bool = True

    @property
    def is_ours(self) -> bool:
        return NAME.fullmatch(self.path.rpartition("/")[2]) is not None and len(self.keys) == 1

    @property
    def url(self) -> str:
        (url,) = self.keys
        return url

    def renamed(self) -> "DataFile":
        """The same file under a new, unique name."""
        return replace(self, path=f"{self.path.rpartition('-')[0]}-{_unique()}")

    def add(self, changes_rows: bool) -> AddAction:
        start, stop = self.keys[self.url].bounds
        statistics = {
            "numRecords": self.rows,
            "minValues": {"cert_index": start, "source_url": self.url},
            "maxValues": {"cert_index": stop - 1, "source_url": self.url},
            "nullCount": dict.fromkeys(KEY, 0),
        }
        return AddAction(
            self.path, self.size, self.partition, _now(), changes_rows, json.dumps(statistics)
        )

    def remove(self, changes_rows: bool) -> RemoveAction:
        return RemoveAction(self.path, changes_rows, _now(), self.size, dict(self.partition))


def count_rows(files: Iterable[DataFile]) -> int:
    return sum(file.rows for file in files)


def keys_in(files: Iterable[DataFile]) -> dict[str, IndexSet]:
    """The keys that the files hold together, by the canonical URL of each log."""
    by_log = defaultdict(list)
    for file in files:
        for url, indexes in file.keys.items():
            by_log[canonical_url(url)].append(indexes)
    return {log: IndexSet.union(sets) for log, sets in by_log.items()}


def write(store: Store, rows: pa.Table, partition_by: list[str]) -> list[DataFile]:
    """Write rows of one log, with no key twice, as one file for each partition."""
    rows = _sorted(rows.unify_dictionaries())
    if not partition_by:
        return [_write_one(store, rows, {})]
    (name,) = partition_by
    column, rows = rows[name].cast(pa.string()), rows.drop_columns(name)
    values = column.unique().to_pylist()
    return [
        _write_one(store, rows.filter(pc.equal(column, v)) if len(values) > 1 else rows, {name: v})
        for v in values
    ]


def _sorted(rows: pa.Table) -> pa.Table:
    """Rows mostly come in long runs, which can be put in order without a copy."""
    indexes = np.asarray(rows["cert_index"])
    edges = np.r_[0, np.flatnonzero(np.diff(indexes) != 1) + 1, len(rows)]
    if len(edges) > len(rows) // 64 + 2:
        return rows.take(np.argsort(indexes))
    order = np.argsort(indexes[edges[:-1]])
    return pa.concat_tables(rows[edges[run] : edges[run + 1]] for run in order)


def _write_one(store: Store, rows: pa.Table, partition: Mapping[str, str]) -> DataFile:
    ((url, indexes),) = keys_of(rows).items()
    out = pa.BufferOutputStream()
    with pq.ParquetWriter(
        out,
        rows.schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=list(_repetitive_columns(rows)),
        dictionary_pagesize_limit=16 << 20,
        column_encoding={"cert_index": "DELTA_BINARY_PACKED"},
        write_statistics=[
            "source_url",
            *(f.name for f in rows.schema if pa.types.is_primitive(f.type)),
        ],
        write_page_checksum=True,
        sorting_columns=[pq.SortingColumn(rows.schema.get_field_index("cert_index"))],
        # With the Arrow schema stored, readers would see our dictionaries as a type of their own.
        store_schema=False,
    ) as writer:
        writer.write_table(rows, _ROW_GROUP)
        footer = {
            "source_url": url,
            "starts": indexes.starts.tolist(),
            "stops": indexes.stops.tolist(),
        }
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})
    data = out.getvalue()
    path = path_of(partition, url, indexes, crc32(data))
    store.put(path, data)
    return DataFile(path, data.size, partition, len(rows), {url: indexes})


def _repetitive_columns(rows: pa.Table) -> Iterator[str]:
    """The Parquet columns worth a dictionary, judged by a sample. Trying one on all is slow."""
    for name, sample in zip(rows.column_names, rows.slice(0, 512).columns, strict=True):
        if pa.types.is_list(sample.type):
            name, sample = f"{name}.list.element", pc.list_flatten(sample)
        values = sample.cast(pa.string()) if pa.types.is_dictionary(sample.type) else sample
        if pa.types.is_string(values.type) and len(values.unique()) * 2 <= len(values):
            yield name


def inspect(store: Store, file: DataFile, url: str | None) -> DataFile:
    """Fill in the keys of a file, as cheaply as it allows. `url` is from its statistics."""
    name = NAME.fullmatch(file.path.rpartition("/")[2])
    file = replace(file, has_statistics=url is not None)
    if name and url and name[1] == _hash(url) and file.rows == int(name[3]) - int(name[2]):
        return replace(
            file, keys={url: IndexSet(np.array([int(name[2])]), np.array([int(name[3])]))}
        )
    if name:
        with store.open(file.path) as stream:
            metadata = pq.read_metadata(stream)
        footer = json.loads((metadata.metadata or {}).get(_FOOTER_KEY, "{}"))
        indexes = IndexSet.spanning(footer["starts"], footer["stops"])
        return replace(file, rows=metadata.num_rows, keys={footer["source_url"]: indexes})
    return _scan_keys(store, file)


def verify_checksum(store: Store, file: DataFile) -> None:
    """Raise `Damaged` if a local file of ours does not match the checksum in its name."""
    if not store.is_remote and (name := NAME.fullmatch(file.path.rpartition("/")[2])):
        checksum = 0
        with store.open(file.path) as stream:
            while block := stream.read(1 << 20):
                checksum = crc32(block, checksum)
        if checksum != int(name[4], 16):
            raise Damaged("its bytes have changed since it was written")


def require_keys(rows: pa.Table) -> None:
    if any(rows[name].null_count for name in KEY):
        raise Error(
            "some rows have no source_url or no cert_index", remedy="correct or remove those rows"
        )


def _scan_keys(store: Store, file: DataFile) -> DataFile:
    """Fill in the keys and the row count from the rows themselves."""
    found: dict[str, list[IndexSet]] = defaultdict(list)
    rows = 0
    with store.open(file.path) as stream:
        parquet = pq.ParquetFile(
            stream, read_dictionary=["source_url"], page_checksum_verification=True
        )
        for batch in parquet.iter_batches(1 << 18, columns=KEY, use_threads=False):
            rows += len(batch)
            for url, indexes in keys_of(pa.table(batch)).items():
                found[url].append(indexes)
    return replace(file, rows=rows, keys={url: IndexSet.union(sets) for url, sets in found.items()})


def read(
    store: Store, file: DataFile, schema: pa.Schema, *, keep_dictionaries: bool = False
) -> Iterator[pa.Table]:
    """A file's rows, a few thousand at a time, with the columns and types of `schema`.

    `keep_dictionaries` reads whole row groups, and leaves lists of text dictionary-encoded.
    """
    lists = [f"{f.name}.list.element" for f in schema if f.type == pa.list_(pa.string())]
    with store.open(file.path, whole=len(schema) > len(KEY) + 2) as stream:
        parquet = pq.ParquetFile(
            stream,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            read_dictionary=lists if keep_dictionaries else None,
        )
        yield from _batches(parquet, file, schema, _ROW_GROUP if keep_dictionaries else 2048)


def search(
    store: Store, file: DataFile, column: pa.Schema, row_filter: Filter
) -> dict[int, NDArray[np.bool_]]:
    """For each row group in which a filter keeps any row, the mask of those rows."""
    masks = {}
    with store.open(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        for group in range(parquet.num_row_groups):
            parts = [
                np.asarray(row_filter(rows))
                for rows in _batches(parquet, file, column, _ROW_GROUP, group)
            ]
            if any(part.any() for part in parts):
                masks[group] = np.concatenate(parts)
    return masks


def read_matches(
    store: Store, file: DataFile, schema: pa.Schema, masks: Mapping[int, NDArray[np.bool_]]
) -> Iterator[pa.Table]:
    """The rows that `search` found."""
    for group, mask in masks.items():
        with store.open(file.path) as stream:
            parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            for rows in _batches(parquet, file, schema, 8192, group):
                kept, mask = mask[: len(rows)], mask[len(rows) :]
                if kept.any():
                    yield rows.filter(kept)
                if not mask.any():
                    break


def _batches(
    parquet: pq.ParquetFile, file: DataFile, schema: pa.Schema, size: int, group: int | None = None
) -> Iterator[pa.Table]:
    stored = [
        n for n in parquet.schema_arrow.names if n in schema.names and n not in file.partition
    ]
    for batch in parquet.iter_batches(
        size, None if group is None else [group], stored, use_threads=False
    ):
        rows = pa.table(batch).cast(pa.schema(map(_plain, batch.schema)))
        for name in set(schema.names) - set(stored):
            rows = rows.append_column(name, pa.repeat(file.partition.get(name), len(rows)))
        yield conform(rows, schema)


def _plain(field: pa.Field) -> pa.Field:
    """Other writers use Arrow's large and view types. Convert them to the plain ones."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    plain = {pa.large_string(): pa.string(), pa.string_view(): pa.string()}
    plain |= {pa.large_binary(): pa.binary(), pa.binary_view(): pa.binary()}
    return field.with_type(plain.get(kind, kind))


def path_of(partition: Mapping[str, str | None], url: str, indexes: IndexSet, checksum: int) -> str:
    folders = "".join(f"{name}={quote(value or '', safe='')}/" for name, value in partition.items())
    start, stop = indexes.bounds
    return f"{folders}ct1-{_hash(url)}-{start:012}-{stop:012}-{checksum:08x}-{_unique()}"


def _unique() -> str:
    return f"{secrets.token_hex(8)}.parquet"


@lru_cache(maxsize=4096)
def _hash(url: str) -> str:
    return disk.short_hash(url)


def _now() -> int:
    return time.time_ns() // 1_000_000
