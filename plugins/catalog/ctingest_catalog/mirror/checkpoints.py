"""Canonical Parquet checkpoints: no compression, no statistics, and no library's name."""

import json
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ctingest_catalog.db.actions import Record
from ctingest_delta_sink import seam

_CREATED_BY = b"ctingest version 1"


def render(pages: Iterable[list[Record]]) -> bytes:
    """A row group for each page. Raises `ValueError` unless it reads back as a table's state."""
    out, rows = pa.BufferOutputStream(), 0
    with pq.ParquetWriter(
        out,
        seam.ACTIONS,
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
            writer.write_table(pa.Table.from_pylist(actions, seam.ACTIONS))
            rows += len(page)
    data = _without_library_version(out.getvalue())
    found = pq.ParquetFile(pa.BufferReader(data)).read(["protocol", "metaData"], use_threads=False)
    if len(found) != rows or any(rows - column.null_count != 1 for column in found.columns):
        raise ValueError("it lacks its protocol or its metadata")
    return data


def pointer(version: int, checkpoint: bytes) -> bytes:
    size = pq.read_metadata(pa.BufferReader(checkpoint)).num_rows
    return seam.pointer(version, size, len(checkpoint))


def version_in(pointer: bytes | None) -> int:
    """The version that `_last_checkpoint` names, or -1."""
    with suppress(ValueError, LookupError, TypeError, OverflowError):
        return min(int(json.loads(pointer or b"")["version"]), 2**62)
    return -1


def _without_library_version(data: pa.Buffer) -> bytes:
    """Take pyarrow's version out of the footer, or each upgrade would change the bytes.

    | data | footer: ... length, created_by ... | u32 length of the footer | PAR1 |
    """
    library = pq.read_metadata(pa.BufferReader(data)).created_by.encode()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    before, _, after = data[start:-8].to_pybytes().rpartition(bytes([len(library)]) + library)
    footer = b"".join([before, bytes([len(_CREATED_BY)]), _CREATED_BY, after])
    return b"".join([data[:start], footer, len(footer).to_bytes(4, "little"), data[-4:]])
