"""Canonical Parquet checkpoints: no compression, no statistics, and no library's name."""

import json
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ctingest_catalog.db.actions import Record
from ctingest_delta_sink.seam import LOG

POINTER = f"{LOG}/_last_checkpoint"

_TEXT, _LONG = pa.string(), pa.int64()
_MAP, _TEXTS = pa.map_(_TEXT, _TEXT), pa.list_(_TEXT)
_FIELDS = {
    "protocol": {
        "minReaderVersion": pa.int32(),
        "minWriterVersion": pa.int32(),
        "readerFeatures": _TEXTS,
        "writerFeatures": _TEXTS,
    },
    "metaData": {
        "id": _TEXT,
        "name": _TEXT,
        "description": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _MAP}),
        "schemaString": _TEXT,
        "partitionColumns": _TEXTS,
        "configuration": _MAP,
        "createdTime": _LONG,
    },
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
    "remove": {
        "path": _TEXT,
        "deletionTimestamp": _LONG,
        "dataChange": pa.bool_(),
        "extendedFileMetadata": pa.bool_(),
        "partitionValues": _MAP,
        "size": _LONG,
    },
    "add": {
        "path": _TEXT,
        "partitionValues": _MAP,
        "size": _LONG,
        "modificationTime": _LONG,
        "dataChange": pa.bool_(),
        "stats": _TEXT,
        "tags": _MAP,
    },
}
SCHEMA = pa.schema({kind: pa.struct(fields) for kind, fields in _FIELDS.items()})
_CREATED_BY = b"ctingest version 1"


def path_of(version: int) -> str:
    return f"{LOG}/{version:020}.checkpoint.parquet"


def render(pages: Iterable[list[Record]]) -> bytes:
    """A row group for each page. Raises `ValueError` unless it reads back as a table's state."""
    out, rows = pa.BufferOutputStream(), 0
    with pq.ParquetWriter(
        out,
        SCHEMA,
        version="2.6",
        data_page_version="1.0",
        data_page_size=1 << 20,
        write_batch_size=1024,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        store_schema=False,
    ) as writer:
        for page in pages:
            actions = [{record.kind: record.fields} for record in page]
            writer.write_table(pa.Table.from_pylist(actions, SCHEMA))
            rows += len(page)
    data = _without_library_version(out.getvalue().to_pybytes())
    found = pq.ParquetFile(pa.BufferReader(data)).read(["protocol", "metaData"], use_threads=False)
    if len(found) != rows or any(rows - column.null_count != 1 for column in found.columns):
        raise ValueError("it lacks its protocol or its metadata")
    return data


def pointer(version: int, checkpoint: bytes) -> bytes:
    size = pq.read_metadata(pa.BufferReader(checkpoint)).num_rows
    fields = {"version": version, "size": size, "sizeInBytes": len(checkpoint)}
    return json.dumps(fields, separators=(",", ":")).encode()


def version_in(pointer: bytes | None) -> int:
    """The version that `_last_checkpoint` names, or -1."""
    with suppress(ValueError, LookupError, TypeError, OverflowError):
        return min(int(json.loads(pointer or b"")["version"]), 2**62)
    return -1


def _without_library_version(data: bytes) -> bytes:
    """Take pyarrow's version out of the footer, or each upgrade would change the bytes.

    | data | footer: ... length, created_by ... | u32 length of the footer | PAR1 |
    """
    library = pq.read_metadata(pa.BufferReader(data)).created_by.encode()
    before, _, after = data[:-8].rpartition(bytes([len(library)]) + library)
    length = int.from_bytes(data[-8:-4], "little") + len(_CREATED_BY) - len(library)
    replacement = bytes([len(_CREATED_BY)]) + _CREATED_BY
    return b"".join([before, replacement, after, length.to_bytes(4, "little"), data[-4:]])
