"""Reading the live actions of `_delta_log` as a stream.

deltalake holds them all in memory, which takes 700 MB for 500,000 files.
"""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctingest_delta_sink.files.data_file import DamagedFile
from ctingest_delta_sink.storage.base import Store, concurrently
from ctingest_delta_sink.txlog.statistics import PARSED, with_json_statistics

LOG = "_delta_log"
"""The folder of Delta's transaction log."""
POINTER = f"{LOG}/_last_checkpoint"
"""The path of the file that names the latest checkpoint."""
COMMIT = re.compile(r"([0-9]{20})\.json")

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
ACTIONS = pa.schema({kind: pa.struct(fields) for kind, fields in _FIELDS.items()})
"""The schema of a checkpoint: a column for each kind of action that is part of a table's state."""

# In one file, in numbered parts, or under a unique name.
_CHECKPOINT = re.compile(
    r"([0-9]{20})\.checkpoint\.(?:[0-9]{10}\.([0-9]{10})\.|([0-9a-f-]{36})\.)?(?:parquet|json)"
)
_DECODER = msgspec.json.Decoder(dict[str, dict[str, Any] | None])
_SUBJECTS = {"add": "path", "remove": "path", "txn": "appId"}
_BATCH_ROWS = 8192

JsonAction = Mapping[str, Any]


@dataclass(frozen=True)
class LogSegment:
    """The files that make up one version: a checkpoint, and the commits after it."""

    version: int
    checkpoint_version: int
    """-1 if there is no checkpoint."""
    checkpoint: Sequence[str]


def commit_path(version: int) -> str:
    """The path of a version's commit file."""
    return f"{LOG}/{version:020}.json"


def checkpoint_path(version: int) -> str:
    """The path of a version's checkpoint, if that is one file."""
    return f"{LOG}/{version:020}.checkpoint.parquet"


def read_pointer(store: Store) -> tuple[int, int]:
    """The version of the latest checkpoint and its number of actions, or else -1 and 0."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, OverflowError):
        pointer = json.loads(store.get(POINTER))
        return int(pointer["version"]), int(pointer.get("size", 0))
    return -1, 0


def find_segment(
    store: Store, version: int | None = None, *, by_pointer: bool = True
) -> LogSegment:
    """Of a version, or of the latest. Raises `DamagedFile` if a reader could not load it.

    Without `by_pointer`, it is found as if there were no `_last_checkpoint`.
    """
    pointed = read_pointer(store)[0] if by_pointer else -1
    commits: set[int] = set()
    parts: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for name, stat in sorted(store.stats(LOG).items()):
        if commit := COMMIT.fullmatch(name):
            if stat.size == 0:  # other readers would take it for a commit that changed nothing
                raise DamagedFile(f"{LOG}/{name} is empty")
            commits.add(int(commit[1]))
        elif part := _CHECKPOINT.fullmatch(name):
            parts[int(part[1]), int(part[2] or 1), part[3] or ""].append(f"{LOG}/{name}")
    whole = {at: paths for (at, count, _), paths in parts.items() if len(paths) == count}
    if version is None:
        version = max([0, pointed, *commits, *whole])
    base = max((at for at in whole if at <= version), default=-1)
    if base < pointed <= version:
        raise DamagedFile(f"{POINTER} names a checkpoint that is missing")
    if lost := set(range(base + 1, version + 1)) - commits:
        raise DamagedFile(f"{commit_path(min(lost))} is missing")
    return LogSegment(version, base, whole.get(base, []))


def parse_commit(data: bytes) -> Iterator[JsonAction]:
    return (_DECODER.decode(line) for line in io.BytesIO(data) if not line.isspace())


def replay(store: Store, segment: LogSegment, kinds: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The live actions of some kinds, newest first. A row has a value in one column."""
    schema, seen = pa.schema(map(ACTIONS.field, kinds)), _Seen(kinds)
    paths = map(commit_path, range(segment.version, segment.checkpoint_version, -1))
    commits = concurrently(store, store.get, paths)
    yield from _as_batches((a for data in commits for a in seen.fresh(parse_commit(data))), schema)
    for path in segment.checkpoint:
        yield from _read_checkpoint(store, path, schema, seen)


class _Seen:
    """The subjects of newer actions, such as a file's path, which supersede older ones."""

    def __init__(self, kinds: Sequence[str]) -> None:
        self._kinds = kinds
        self._subjects: dict[str, set[str]] = {kind: set() for kind in ACTIONS.names}
        self._subjects["remove"] = self._subjects["add"]
        self._has_files = "add" in kinds or "remove" in kinds

    def fresh(self, actions: Iterable[JsonAction]) -> Iterator[JsonAction]:
        """Those of a commit's actions that are live, and of a wanted kind."""
        removals = []
        for action in actions:
            if action.get("remove"):
                removals.append(action)  # last, since an add of the same path wins
            else:
                yield from self._if_fresh(action)
        for action in removals:
            yield from self._if_fresh(action)

    def is_live(self, kind: str, column: pa.StructArray) -> pa.Array:
        """For each row of a checkpoint, whether it has an action that none has superseded."""
        if not (subjects := self._subjects[kind]) or column.null_count == len(column):
            return column.is_valid()
        if kind not in _SUBJECTS:
            return pa.repeat(False, len(column))
        names = pc.struct_field(column, _SUBJECTS[kind]).to_pylist()
        return pa.array(
            [name is not None and _subject(kind, name) not in subjects for name in names]
        )

    def _if_fresh(self, action: JsonAction) -> Iterator[JsonAction]:
        for kind, fields in action.items():
            is_tracked = kind in self._kinds or (self._has_files and kind in ("add", "remove"))
            if is_tracked and fields is not None:
                subject = _subject(kind, str(fields[_SUBJECTS[kind]])) if kind in _SUBJECTS else ""
                if subject not in self._subjects[kind]:
                    self._subjects[kind].add(subject)
                    if kind in self._kinds:
                        yield {kind: fields}


def _subject(kind: str, name: str) -> str:
    return name if kind == "txn" else unquote(name)


def _read_checkpoint(
    store: Store, path: str, schema: pa.Schema, seen: _Seen
) -> Iterator[pa.RecordBatch]:
    """A checkpoint of Delta's second kind may be JSON, and may keep its files in sidecars."""
    sidecars = []
    if path.endswith(".json"):
        actions = list(parse_commit(store.get(path)))
        sidecars = [action["sidecar"] for action in actions if action.get("sidecar")]
        yield from _as_batches(seen.fresh(actions), schema)
    else:
        with store.open(path, whole=True) as stream:
            parquet = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            yield from _live_batches(parquet, schema, seen)
            if "sidecar" in parquet.schema_arrow.names:
                column = parquet.read(["sidecar.path"], use_threads=False)["sidecar"]
                sidecars = column.drop_null().to_pylist()
    for sidecar in sidecars if {"add", "remove"} & set(schema.names) else ():
        name = unquote(sidecar["path"]).rpartition("/")[2]
        yield from _read_checkpoint(store, f"{LOG}/_sidecars/{name}", schema, seen)


def _live_batches(
    parquet: pq.ParquetFile, schema: pa.Schema, seen: _Seen
) -> Iterator[pa.RecordBatch]:
    columns = [f"{kind.name}.{field}" for kind in schema for field in kind.type.names]
    columns += [f"add.{PARSED}"] if "add" in schema.names else []
    int96_columns = {column.path for column in parquet.schema if column.physical_type == "INT96"}
    for batch in parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
        for kind, column in zip(batch.column_names, batch.columns, strict=True):
            if len(live := column.filter(seen.is_live(kind, column))):
                live = with_json_statistics(live, int96_columns) if kind == "add" else live
                arrays = [
                    live.cast(field.type) if field.name == kind else pa.nulls(len(live), field.type)
                    for field in schema
                ]
                yield pa.record_batch(arrays, schema=schema)


def _as_batches(actions: Iterator[JsonAction], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while some := list(islice(actions, _BATCH_ROWS)):
        yield pa.RecordBatch.from_pylist(some, schema)
