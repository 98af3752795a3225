"""Writing checkpoints of `_delta_log`, and deciding how often."""

import json
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.txlog.replay import (
    ACTIONS,
    POINTER,
    checkpoint_path,
    find_segment,
    read_pointer,
    replay,
)
from ctingest_delta_sink.txlog.statistics import StatisticsFormat

INTERVAL_PROPERTY = "delta.checkpointInterval"
"""The table property that holds the number of versions between checkpoints."""
TOMBSTONE_PROPERTY = "delta.deletedFileRetentionDuration"
TOMBSTONE_DEFAULT = "1 week"

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 100, 1600
# A checkpoint lists every file, so its cost for each commit is bounded only if they get rarer.
_ACTIONS_PER_COMMIT = 250
_UNITS = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1}
_UNITS |= {"minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}


def is_checkpoint_due(
    version: int, properties: Mapping[str, str], count_actions: Callable[[], int]
) -> bool:
    """Whether a version gets a checkpoint. `count_actions` estimates the size of one."""
    stated = properties.get(INTERVAL_PROPERTY, "")
    if stated.isdecimal() and int(stated):
        return version % int(stated) == 0
    if version % _SHORTEST_INTERVAL:
        return False
    interval, actions = _SHORTEST_INTERVAL, count_actions()
    while interval < _LONGEST_INTERVAL and interval * _ACTIONS_PER_COMMIT < actions:
        interval *= 2
    return version % interval == 0


def write(store: Store, version: int, metadata: Mapping[str, Any]) -> None:
    """Write a version's checkpoint, unless it has one. `metadata` is its `metaData` action."""
    if (segment := find_segment(store, version)).checkpoint_version == version:
        return
    retention = seconds_in(metadata["configuration"].get(TOMBSTONE_PROPERTY, TOMBSTONE_DEFAULT))
    oldest = int(max(time.time() - retention, 0) * 1000)
    statistics = StatisticsFormat.of(metadata)
    out, rows, schema = pa.BufferOutputStream(), 0, statistics.schema(ACTIONS)
    with pq.ParquetWriter(out, schema, use_dictionary=False, store_schema=False) as writer:
        for batch in replay(store, segment, ACTIONS.names):
            expired = pc.less(pc.struct_field(batch["remove"], "deletionTimestamp"), oldest)
            if len(kept := batch.filter(pc.invert(expired.fill_null(False)))):
                writer.write_batch(statistics.apply(kept))
                rows += len(kept)
    data = out.getvalue().to_pybytes()
    if store.create(checkpoint_path(version), data) and read_pointer(store)[0] < version:
        store.publish(POINTER, pointer(version, rows, len(data)))


def delete_stale_pointer(store: Store, version: int) -> bool:
    """Delete `_last_checkpoint` if its checkpoint is gone, since other readers then fail.

    Raises `DamagedFile` if the version could not be loaded without it either.
    """
    pointed, _ = read_pointer(store)
    if pointed < 0 or store.sizes([checkpoint_path(pointed)]):
        return False
    # The checkpoint may have several parts, or another name.
    if find_segment(store, max(version, pointed), by_pointer=False).checkpoint_version >= pointed:
        return False
    store.delete([POINTER])
    return True


def pointer(version: int, actions: int, size: int) -> bytes:
    """The contents of `_last_checkpoint`."""
    fields = {"version": version, "size": actions, "sizeInBytes": size}
    return json.dumps(fields, separators=(",", ":")).encode()


def seconds_in(interval: str | None) -> float:
    """Of a table property such as `interval 1 week 2 days`. An unreadable one is infinite."""
    words = (interval or "0 seconds").lower().strip().removeprefix("interval").split()
    try:
        pairs = list(zip(words[::2], words[1::2], strict=True))
        seconds = [float(number) * _UNITS[unit.removesuffix("s")] for number, unit in pairs]
    except (ValueError, KeyError):
        return math.inf
    return sum(seconds) if seconds and all(each >= 0 for each in seconds) else math.inf
