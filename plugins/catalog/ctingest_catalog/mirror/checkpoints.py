"""Canonical Parquet checkpoints: no compression, no statistics, and no library's name."""

import io
import json
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ctingest_catalog.db.actions import ActionRecord
from ctingest_delta_sink import seam

_CREATED_BY = b"ctingest version 1"
_SLICE = 2000


def render(pages: Iterable[list[ActionRecord]], metadata: ActionRecord) -> bytes:
    """A row group for each page. Raises `ValueError` unless it reads back as a table's state."""
    # It can be hundreds of megabytes, and Arrow's own buffer would need three times that.
    out, rows = io.BytesIO(), 0
    statistics = seam.StatisticsFormat.of(metadata.fields)
    with pq.ParquetWriter(
        out,
        statistics.schema(seam.ACTIONS),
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
            parts = (page[at : at + _SLICE] for at in range(0, len(page), _SLICE))
            writer.write_batch(
                pa.concat_batches(statistics.apply(_as_batch(part)) for part in parts)
            )
            rows += len(page)
    _remove_library_version(out)
    data = out.getvalue()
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


def _as_batch(records: list[ActionRecord]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([{each.kind: each.fields} for each in records], seam.ACTIONS)


def _remove_library_version(file: io.BytesIO) -> None:
    """Take pyarrow's version out of the footer, or each upgrade would change the bytes.

    | data | footer: ... length, created_by ... | u32 length of the footer | PAR1 |
    """
    library = pq.read_metadata(file).created_by.encode()
    file.seek(-8, io.SEEK_END)
    length, magic = int.from_bytes(file.read(4), "little"), file.read()
    start = file.seek(-8 - length, io.SEEK_END)
    before, _, after = file.read(length).rpartition(bytes([len(library)]) + library)
    footer = b"".join([before, bytes([len(_CREATED_BY)]), _CREATED_BY, after])
    file.truncate(file.seek(start))
    file.write(footer + len(footer).to_bytes(4, "little") + magic)
