"""The live actions of a `_delta_log` that another program wrote."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq

from ctingest_catalog.db.actions import KINDS, Record
from ctingest_catalog.mirror.checkpoints import SCHEMA
from ctingest_delta_sink.seam import LOG, Store, commit_path, reading

_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint(?:\.[0-9]{10}\.([0-9]{10}))?\.parquet")


def replay(store: Store, version: int) -> list[Record]:
    state: dict[tuple[str, str], Record] = {}
    with reading(store):
        for action in _actions(store, version):
            for kind in (kind for kind in KINDS if action.get(kind)):
                known = SCHEMA.field(kind).type.names
                record = Record.of(kind, {name: action[kind].get(name) for name in known})
                state["add" if kind == "remove" else kind, record.subject] = record
    return list(state.values())


def _actions(store: Store, version: int) -> Iterator[dict[str, Any]]:
    base, parts = _last_checkpoint(store, version)
    for part in parts:
        with store.open(f"{LOG}/{part}", whole=True) as stream:
            parquet = pq.ParquetFile(stream)
            kinds = [kind for kind in KINDS if kind in parquet.schema_arrow.names]
            for batch in parquet.iter_batches(8192, columns=kinds, use_threads=False):
                yield from batch.to_pylist(maps_as_pydicts="lossy")
    for later in range(base + 1, version + 1):
        yield from map(json.loads, filter(bytes.strip, store.get(commit_path(later)).splitlines()))


def _last_checkpoint(store: Store, version: int) -> tuple[int, list[str]]:
    """The latest one that has all its parts."""
    found: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name in filter(None, map(_CHECKPOINT.fullmatch, sorted(store.names(LOG)))):
        found[int(name[1]), int(name[2] or 1)].append(name[0])
    whole = [(at, names) for (at, n), names in found.items() if at <= version and len(names) == n]
    return max(whole, default=(-1, []))
