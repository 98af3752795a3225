"""What a table's commits have added and changed."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np

from ctingest import Bookmark, Partition, any_partition, supports
from ctingest.coverage import IndexSet, Keys, count_keys, intersect, subtract, unite
from ctingest_delta_sink.files.data_file import DataFile, has_any, keys_in
from ctingest_delta_sink.files.inspection import read_keys, stated_keys
from ctingest_delta_sink.table.state import TableState
from ctingest_delta_sink.txlog.actions import Added, changes_of
from ctingest_delta_sink.txlog.base import SupportsCommitFiles
from ctingest_delta_sink.txlog.diagnosis import reading
from ctingest_delta_sink.txlog.replay import commit_path, parse_commit

Commit = list[Mapping[str, Any]]
"""Its actions, in Delta's JSON form."""


@dataclass(frozen=True)
class Commits:
    """The `Changes` of the versions after `since`, up to `until`. Each call reads them."""

    table: TableState
    since: int
    until: int

    def added(self, partitions: Callable[[Partition], bool] = any_partition) -> Keys | None:
        found = []
        for version in range(self.since + 1, self.until + 1):
            if (keys := _added_in(self.table, version, partitions)) is None:
                return None
            found.append(keys)
        return unite(*found)

    def unchanged(self, keys: Keys) -> Keys:
        table = self.table
        # The files that may have another row for one of the keys.
        changed: set[str] = set()
        for version in range(self.since + 1, table.header.version + 1):
            if (commit := _commit(table, version)) is None:
                return {}
            with reading(table.store):
                changed |= _changed_by(commit, changed, keys)
        return subtract(intersect(keys, table.coverage), keys_in(table.live(changed).values()))


def committed_at(table: TableState, version: int) -> float | None:
    if (data := _commit_file(table, version)) is None:
        return None
    # The feed asks at every poll, so no more is parsed than is needed.
    with reading(table.store):
        stated = _about(parse_commit(data)).get("timestamp")
        # Delta does not require a commit to state its time.
        written = (add.get("modificationTime") or 0 for add in _actions(parse_commit(data), "add"))
        return int(stated or max(written, default=0)) / 1000


def _added_in(
    table: TableState, version: int, partition_filter: Callable[[Partition], bool]
) -> Keys | None:
    """None if the commit, or a file that it names, has been deleted."""
    if (commit := _commit(table, version)) is None:
        return None
    if _about(commit).get("operation") == "DELETE":
        return {}
    with reading(table.store):
        changes = changes_of(commit)
    paths = (unquote(a["path"]) for a in _actions(commit, "add") if a.get("dataChange", True))
    adds = {
        path: add for path in paths if (add := changes[path]) and partition_filter(add.partition)
    }
    if not (added := _keys_of(table, adds)):
        return added
    removed = _keys_of(table, {unquote(each["path"]): None for each in _actions(commit, "remove")})
    return None if removed is None else subtract(added, removed)


def distinct_keys(table: TableState) -> Keys:
    """The keys that are known to have exactly one row. Another program may repeat a key."""
    if table.files.rows == count_keys(table.coverage):
        return table.coverage
    sets: dict[str, list[IndexSet]] = defaultdict(list)
    for file in table.all_files():
        keys = keys_in([file])
        # A file does not say which of its keys it repeats, so each counts twice.
        copies = 1 if file.rows == count_keys(keys) else 2
        for log, indexes in keys.items():
            sets[log] += [indexes] * copies
    return subtract(table.coverage, {log: _overlaps(each) for log, each in sets.items()})


def _changed_by(commit: Commit, changed: set[str], keys: Keys) -> set[str]:
    changes = changes_of(commit)
    # Compaction only moves rows, so its files are changed only if those that it removes were.
    moves_changed = any(path in changed for path, added in changes.items() if not added)
    adds = _actions(commit, "add")
    suspects = (unquote(a["path"]) for a in adds if moves_changed or a.get("dataChange", True))
    return {path for path in suspects if _may_hold(path, changes[path], keys)}


def _may_hold(path: str, added: Added | None, keys: Keys) -> bool:
    """From its add action alone, since the file may have been deleted."""
    if not (added and (own := stated_keys(path, added.rows, added.url, added.keys))):
        return True
    return has_any(own, keys)


def _keys_of(table: TableState, changes: Mapping[str, Added | None]) -> Keys | None:
    """Of files that the table need not have any more. None if one that has to be read is gone."""
    files = list(table.live(changes).values())
    unread: list[DataFile] = []
    for path in changes.keys() - {file.path for file in files}:
        add = changes[path]
        keys = stated_keys(path, add.rows, add.url, add.keys) if add else None
        (files if keys else unread).append(DataFile(path, 0, {}, 0, keys or {}))
    with reading(table.store):
        if unread and len(table.store.sizes(file.path for file in unread)) < len(unread):
            return None
    for file in unread:
        with table.reading(file.path):
            files.append(read_keys(table.store, file))
    return keys_in(files)


def _actions(commit: Iterable[Mapping[str, Any]], kind: str) -> Iterator[Mapping[str, Any]]:
    return (action[kind] for action in commit if action.get(kind))


def _about(commit: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    return next(_actions(commit, "commitInfo"), {})


def _overlaps(sets: list[IndexSet]) -> IndexSet:
    """The indexes that are in more than one of the sets."""
    starts = np.sort(np.concatenate([each.starts for each in sets]))
    stops = np.sort(np.concatenate([each.stops for each in sets]))
    return IndexSet.spanning(starts[1:], stops[:-1])


def bookmark_of(table: TableState, version: int) -> Bookmark:
    digest = hashlib.sha256(_commit_file(table, version) or b"").hexdigest()
    return Bookmark(table.header.id, version, digest)


def _commit(table: TableState, version: int) -> Commit | None:
    if (data := _commit_file(table, version)) is None:
        return None
    with reading(table.store):
        return list(parse_commit(data))


def _commit_file(table: TableState, version: int) -> bytes | None:
    log = table.txlog
    if supports(log, SupportsCommitFiles) and (data := log.commit_file(version)):
        return data
    with reading(table.store), suppress(FileNotFoundError):
        return table.store.get(commit_path(version))
    return None
