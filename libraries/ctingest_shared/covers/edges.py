"""The times of the rows at either end of a log's stored range. Times are in Unix seconds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import MAX_INDEX, Span, canonical_url, disk
from ctingest.coverage import IndexSet, Keys
from ctingest.jobs import SinkHandle

Cached = dict[str, tuple[int, int, float | None]]
"""For each log, its first index, how many rows were read from there, and the time they gave."""

_EDGE_ROWS = 256
_LONGEST_MERGE_DELAY = 86_400


async def first_times(sinks: Sequence[SinkHandle], stored: Keys) -> dict[str, float]:
    """The time from which the rows of each log are held. A log with no times is left out.

    The times are cached, so that a search does not read a row of every log.
    """
    if not (stored and _has_times(sinks)):
        return {}
    edges = {log: keys & _span_from(keys.bounds[0]) for log, keys in stored.items()}
    places = {log: (keys.bounds[0], len(keys)) for log, keys in edges.items()}
    path = _cache_path(sinks[-1])
    cached = _read_cache(path)
    if unread := {log: edges[log] for log in edges if cached.get(log, ())[:2] != places[log]}:
        times = await _read_times(sinks, unread)
        cached |= {log: (*places[log], _held_from(times[log])) for log in unread}
        if path:
            with suppress(OSError):
                disk.publish(path, msgspec.json.encode(cached))
    return {log: time for log in stored if (time := cached[log][2]) is not None}


async def has_row_since(sinks: Sequence[SinkHandle], log: str, keys: IndexSet, time: float) -> bool:
    """Whether one of a log's last rows is at least that recent."""
    if not keys:
        return False
    edge = keys & _span_from(max(keys.bounds[1] - _EDGE_ROWS, 0))
    dates = await _dates(sinks, Span(log, *edge.bounds))
    date = str(datetime.fromtimestamp(max(time, 0), UTC).date())
    if dates and all(dates) and max(dates) != date:
        return max(dates) > date
    times = (await _read_times(sinks, {log: edge}))[log] if _has_times(sinks) else []
    return any(each >= time for each in times)


def _held_from(times: Sequence[float]) -> float | None:
    """The time of the first row, or a later one if the log's times are out of order.

    In such a log, an entry before the first row may be as recent as the rows that follow it, but
    it is not more recent than the first row by more than the merge delay.
    """
    if not times:
        return None
    latest = np.maximum.accumulate(times)
    disordered = latest[latest > times]
    return float(min(disordered.max(initial=times[0]), times[0] + _LONGEST_MERGE_DELAY))


async def _read_times(sinks: Sequence[SinkHandle], keys: Keys) -> dict[str, list[float]]:
    """For each log, the times of the rows that have one, in the order of their indexes."""
    found: dict[str, dict[int, float]] = defaultdict(dict)
    for sink in sinks:
        names = ["source_url", "cert_index", "seen"]
        async for rows in sink.batches(
            partial(sink.latest.scan, keys=keys, columns=names, read_ahead=True)
        ):
            rows = rows.filter(pc.is_valid(rows["seen"]))
            seen = rows["seen"].cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64())
            columns = (each.to_pylist() for each in (rows["source_url"], rows["cert_index"], seen))
            for url, index, microseconds in zip(*columns, strict=True):
                found[url][index] = microseconds / 1e6
    by_log: dict[str, dict[int, float]] = {log: {} for log in keys}
    for url, times in found.items():
        by_log[canonical_url(url)] |= times
    return {log: [times[index] for index in sorted(times)] for log, times in by_log.items()}


async def _dates(sinks: Sequence[SinkHandle], span: Span) -> list[str]:
    return [date or "" for sink in sinks for date in await sink.dates_in(span, "seen")]


def _has_times(sinks: Sequence[SinkHandle]) -> bool:
    return all("seen" in sink.columns.names for sink in sinks)


def _span_from(index: int) -> IndexSet:
    return IndexSet.spanning(index, min(index + _EDGE_ROWS, MAX_INDEX))


def _cache_path(table: SinkHandle) -> Path | None:
    identity = table.latest.id
    return disk.cache_folder() / "first-times-1" / disk.short_hash(identity) if identity else None


def _read_cache(path: Path | None) -> Cached:
    with suppress(OSError, msgspec.DecodeError):
        if path:
            return msgspec.json.decode(path.read_bytes(), type=Cached)
    return {}
