"""Delta's add and remove actions, in their JSON form."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

import msgspec
import pyarrow as pa
from deltalake.transaction import AddAction, RemoveAction

from ctingest_delta_sink.files.data_file import KEYS_KEY


@dataclass(frozen=True)
class SetProperties:
    """The action that replaces a table's properties."""

    properties: Mapping[str, str]
    """All of them."""
    data_change: bool = False
    """Always false. The other actions have this attribute too."""


@dataclass
class TaggedAdd(AddAction):
    """An add action with Delta's tags, which deltalake's own class lacks."""

    tags: Mapping[str, str]


Action = AddAction | RemoveAction | SetProperties
"""deltalake's action for adding or removing a data file, or else `SetProperties`."""


@dataclass(frozen=True, slots=True)
class Added:
    """What an add action says about a file. `url` is the least `source_url` in its statistics."""

    size: int
    partition: Mapping[str, str | None]
    rows: int
    url: str | None
    keys: str | None
    """Its tag that lists the file's keys."""


Changes = dict[str, Added | None]
"""For each path, its add action, or None if it was removed."""


class _Least(msgspec.Struct):
    source_url: str | None = None


class _Statistics(msgspec.Struct, rename="camel"):
    num_records: int | None = None
    min_values: _Least | None = None


class _Remove(msgspec.Struct):
    path: str


class _Add(msgspec.Struct, rename="camel"):
    path: str
    size: int
    partition_values: dict[str, str | None]
    stats: str | None = None
    tags: dict[str, str | None] | None = None


class _Action(msgspec.Struct):
    add: _Add | None = None
    remove: _Remove | None = None


_STATISTICS = msgspec.json.Decoder(_Statistics)


def operation_of(actions: Sequence[Action]) -> str:
    """What a table's history calls a commit with these actions."""
    changes_rows = any(action.data_change for action in actions)
    if any(isinstance(action, SetProperties) for action in actions):
        return "DELETE" if changes_rows else "SET TBLPROPERTIES"
    return "WRITE" if changes_rows else "OPTIMIZE"


def changes_of(actions: Sequence[Mapping[str, Any]]) -> Changes:
    """What one commit does, from its actions in Delta's JSON form."""
    return ActionCodec().decode(actions)


@dataclass
class ActionCodec:
    """Reads and writes one table's actions.

    A remove action must encode a path exactly as its add action did, and writers differ.
    """

    unusual_paths: dict[str, str] = field(default_factory=dict)
    """For each file whose path is not encoded as we would, how it is."""

    def decode(self, actions: Sequence[Mapping[str, Any]]) -> Changes:
        """What one commit does. It notes how the paths are encoded."""
        parsed = msgspec.convert(actions, list[_Action])
        changes: Changes = {unquote(each.remove.path): None for each in parsed if each.remove}
        for path in changes:
            self.unusual_paths.pop(path, None)
        for add in (each.add for each in parsed if each.add):
            changes[path := unquote(add.path)] = _added(add)
            if add.path != _encoded(path):
                self.unusual_paths[path] = add.path
        return changes

    def decode_adds(self, adds: pa.StructArray) -> Changes:
        """Like `decode`, for a column of a checkpoint. Converting its maps whole is slow."""
        fields = dict(zip(adds.type.names, adds.flatten(), strict=True))
        rows = zip(
            *(fields[name].to_pylist() for name in ("path", "size", "stats")),
            *(_as_dicts(fields[name]) for name in ("partitionValues", "tags")),
            strict=True,
        )
        names = "path", "size", "stats", "partitionValues", "tags"
        return self.decode([{"add": dict(zip(names, row, strict=True))} for row in rows])

    def encode(self, action: AddAction | RemoveAction) -> tuple[str, dict[str, Any]]:
        """The action's kind, and its fields."""
        fields = {
            "path": self.unusual_paths.get(action.path) or _encoded(action.path),
            "partitionValues": dict(action.partition_values or {}),
            "size": action.size,
            "dataChange": action.data_change,
        }
        if isinstance(action, AddAction):
            fields |= {"modificationTime": action.modification_time, "stats": action.stats}
            return "add", fields | ({"tags": action.tags} if isinstance(action, TaggedAdd) else {})
        more = {"deletionTimestamp": action.deletion_timestamp, "extendedFileMetadata": True}
        return "remove", fields | more


def _added(add: _Add) -> Added:
    statistics = _STATISTICS.decode(add.stats or "{}")
    rows = -1 if statistics.num_records is None else statistics.num_records
    url = statistics.min_values.source_url if statistics.min_values else None
    partition = _shared(tuple(add.partition_values.items()))
    keys = add.tags.get(KEYS_KEY.decode()) if add.tags else None
    return Added(add.size, partition, rows, url and sys.intern(url), keys)


def _as_dicts(maps: pa.MapArray) -> list[dict[str, str | None]]:
    pairs = list(zip(maps.keys.to_pylist(), maps.items.to_pylist(), strict=True))
    return [dict(pairs[start:stop]) for start, stop in pairwise(maps.offsets.to_pylist())]


def _encoded(path: str) -> str:
    return quote(path, safe="/=")


@lru_cache(maxsize=1 << 14)
def _shared(partition: tuple[tuple[str, str | None], ...]) -> Mapping[str, str | None]:
    """One object for all the files of a partition, which saves a third of a listing's memory."""
    return dict(partition)
