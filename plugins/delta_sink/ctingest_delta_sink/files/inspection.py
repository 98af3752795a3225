"""Finding which keys a data file holds, and whether it is intact."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from ctingest.coverage import IndexSet, Keys, keys_of
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files.data_file import (
    COVERAGE_KEY,
    KEYS_KEY,
    DamagedFile,
    DataFile,
    parse_name,
    url_hash,
)
from ctingest_delta_sink.files.file_keys import PackedKeys, from_text
from ctingest_delta_sink.storage.base import Store


def stated_keys(path: str, rows: int, url: str | None, tag: str | None) -> Keys | None:
    """The keys of a file of ours, if its name, its statistics and its tag give them all."""
    if not (name := parse_name(path)):
        return None
    if not name["log"]:
        with suppress(ValueError, OverflowError):
            keys = from_text(tag or "")
            return keys if (keys.stops - keys.starts).sum() == rows else None
        return None
    start, stop = int(name["start"]), int(name["stop"])
    if not (url and name["log"] == url_hash(url) and rows == stop - start and start < stop < 2**63):
        return None
    edges = np.array([start, stop])
    return PackedKeys([url], [1], edges[:1], edges[1:])


def read_keys(store: Store, file: DataFile) -> DataFile:
    """Fill in the keys and the row count from the file itself."""
    if not (name := parse_name(file.path)):
        return scan_keys(store, file)
    with store.open(file.path) as stream:
        metadata = pq.read_metadata(stream)
    footer = metadata.metadata or {}
    if not name["log"]:
        return replace(file, rows=metadata.num_rows, keys=from_text(footer[KEYS_KEY]))
    spans = json.loads(footer.get(COVERAGE_KEY, "{}"))
    indexes = IndexSet.spanning(spans["starts"], spans["stops"])
    keys = {spans["source_url"]: indexes} if indexes else {}
    return replace(file, rows=metadata.num_rows, keys=keys)


def verify_checksum(store: Store, file: DataFile) -> None:
    """Raise `DamagedFile` if a local file of ours does not match the checksum in its name."""
    if not store.is_remote and (name := parse_name(file.path)):
        with store.open(file.path) as stream:
            if checksum_of(stream) != int(name["crc"], 16):
                raise DamagedFile("its bytes have changed since it was written")


def checksum_of(stream: BinaryIO) -> int:
    checksum = 0
    while block := stream.read(1 << 20):
        checksum = crc32(block, checksum)
    return checksum


def scan_keys(store: Store, file: DataFile) -> DataFile:
    """Like `read_keys`, but from its rows, whatever its footer says."""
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
