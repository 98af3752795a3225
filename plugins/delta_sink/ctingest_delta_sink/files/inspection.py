"""Finding which keys a data file holds, and whether it is intact."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from ctingest.coverage import IndexSet, keys_of
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files.data_file import (
    COVERAGE_KEY,
    DamagedFile,
    DataFile,
    parse_name,
    url_hash,
)
from ctingest_delta_sink.storage.base import Store


def keys_in_name(path: str, rows: int, url: str | None) -> dict[str, IndexSet] | None:
    """The keys of a file of ours that is one span. `rows` and `url` are from its statistics."""
    name = parse_name(path)
    if not (name and url and name[1] == url_hash(url) and rows == int(name[3]) - int(name[2])):
        return None
    if not 0 <= int(name[2]) < int(name[3]) < 2**63:
        return None
    edges = np.array([int(name[2]), int(name[3])])
    return {url: IndexSet(edges[:1], edges[1:])}


def read_keys(store: Store, file: DataFile) -> DataFile:
    """Fill in the keys and the row count from the file itself."""
    if not parse_name(file.path):
        return _scan_keys(store, file)
    with store.open(file.path) as stream:
        metadata = pq.read_metadata(stream)
    footer = json.loads((metadata.metadata or {}).get(COVERAGE_KEY, "{}"))
    indexes = IndexSet.spanning(footer["starts"], footer["stops"])
    keys = {footer["source_url"]: indexes} if indexes else {}
    return replace(file, rows=metadata.num_rows, keys=keys)


def verify_checksum(store: Store, file: DataFile) -> None:
    """Raise `DamagedFile` if a local file of ours does not match the checksum in its name."""
    if not store.is_remote and (name := parse_name(file.path)):
        with store.open(file.path) as stream:
            if checksum_of(stream) != int(name[4], 16):
                raise DamagedFile("its bytes have changed since it was written")


def checksum_of(stream: BinaryIO) -> int:
    checksum = 0
    while block := stream.read(1 << 20):
        checksum = crc32(block, checksum)
    return checksum


def _scan_keys(store: Store, file: DataFile) -> DataFile:
    found: dict[str, list[IndexSet]] = defaultdict(list)
    rows = 0
    with store.open(file.path) as stream:
        parquet = pq.ParquetFile(
            stream, read_dictionary=["source_url"], page_checksum_verification=True
        )
        for batch in parquet.iter_batches(1 << 18, columns=KEY, use_threads=False):
            rows += len(batch)
            for url, indexes in keys_of(pa.table(batch)).items():
                if indexes:
                    found[url].append(indexes)
    return replace(file, rows=rows, keys={url: IndexSet.union(sets) for url, sets in found.items()})
