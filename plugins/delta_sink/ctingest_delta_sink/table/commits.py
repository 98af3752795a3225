"""Conditional commits, which keep concurrent writers from adding a key twice."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence

from deltalake.transaction import AddAction, RemoveAction

from ctingest import Backoff, Error, Retries
from ctingest.coverage import IndexSet, Keys, intersect, subtract, unite
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files.data_file import KEYS_KEY, DataFile, keys_in
from ctingest_delta_sink.files.file_keys import to_text
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_delta_sink.table.rewriting import Replacements, has_other_rows, rewrite_without
from ctingest_delta_sink.txlog.actions import Action, SetProperties, TaggedAdd
from ctingest_delta_sink.txlog.base import NotCommitted, TransactionLog

# Every reader of the table loads the tags.
_MAX_TAGGED_SPANS = 1024
_MAX_ATTEMPTS = 200
_BACKOFF = Backoff(0.01, 0.2, jitter=(0, 1))


def append(table: OpenTable, new: Sequence[DataFile]) -> Sequence[DataFile]:
    """Commit new files, without any key that the table has or has given up. Returns those added."""
    for _ in attempts(table):
        new = list(_without(table, new, table.accounted_for))
        if commit(table, new, ()):
            break
    return new


def move(
    main: OpenTable, new: Sequence[DataFile], staging: OpenTable, old: Sequence[DataFile]
) -> Sequence[DataFile]:
    """`append` to main and `remove` from staging, in one commit. Returns the added files."""
    for _ in zip(attempts(main), attempts(staging), strict=False):
        new = list(_without(main, new, main.accounted_for))
        lost = subtract(subtract(keys_in(old), keys_in(new)), main.accounted_for)
        if lost or len(staging.live([file.path for file in old])) < len(old):
            raise Error(f"{main} or {staging} was changed during the merge", remedy="merge again")
        if _commit(main, new, {staging.txlog: [_removal(file, True) for file in old]}, True):
            break
    return new


def remove(table: OpenTable, old: Sequence[DataFile]) -> None:
    """Commit the removal of those of the files that are still in the table."""
    for _ in attempts(table):
        live = table.live([file.path for file in old])
        if commit(table, (), [file for file in old if file.path in live]):
            break


def replace(table: OpenTable, keys: Keys, new: Sequence[DataFile]) -> None:
    """In one commit, delete every row that has one of the keys, and add the new files."""
    for remainders, old in attempts_to_delete(table, keys):
        new = list(_without(table, new, table.given_up))
        if commit(table, [*new, *remainders], old):
            break


def attempts_to_delete(
    table: OpenTable, keys: Keys
) -> Iterator[tuple[list[DataFile], list[DataFile]]]:
    """Like `attempts`. It yields the files to add and to remove, for the keys to be deleted."""
    replacements = Replacements(table, keys)
    for _ in attempts(table):
        old = table.files_with(keys)
        mixed = [file for file in old if has_other_rows(file, keys)]
        if mixed and table.has_change_feed:
            commit(table, replacements.of(mixed, is_split=True), mixed, changes_rows=False)
        else:
            yield replacements.of(mixed, is_split=False), old


def attempts(table: OpenTable) -> Iterator[None]:
    """Before each attempt, back off and refresh the table, which must still be the same one."""
    identity, retries = table.header.id, Retries(_BACKOFF, max_attempts=_MAX_ATTEMPTS)
    while True:
        table.refresh()
        if table.header.id != identity:
            raise Error(
                f"the table {table} was replaced while in use", remedy="run the command again"
            )
        yield
        if not retries.wait():
            cause = f"{_MAX_ATTEMPTS} commits to {table} in a row conflicted with other writers"
            raise Error(cause, remedy="run the command again")


def commit(
    table: OpenTable,
    new: Sequence[DataFile],
    old: Sequence[DataFile],
    *,
    changes_rows: bool = True,
    properties: Mapping[str, str] | None = None,
) -> bool:
    """Commit durably on the loaded version. Returns False if there is a newer version."""
    actions: list[Action] = [_removal(file, changes_rows) for file in old]
    if properties is not None:
        actions.append(SetProperties(properties))
    return _commit(table, new, {table.txlog: actions}, changes_rows) if new or actions else True


def _commit(
    table: OpenTable,
    new: Sequence[DataFile],
    actions: dict[TransactionLog, list[Action]],
    changes_rows: bool,
) -> bool:
    if {file.path for file in new} - table.store.sizes(file.path for file in new).keys():
        raise Error(
            f"files were deleted from {table} before their commit", remedy="run the command again"
        )
    # Even with nothing to add, the commit depends on this table's version.
    actions.setdefault(table.txlog, []).extend(addition(file, changes_rows) for file in new)
    try:
        for txlog, each in actions.items():
            _require_removals_allowed(txlog, each)
        table.tracker.committed(new)
        return table.txlog.commit(actions)
    except NotCommitted:
        table.store.delete(file.path for file in new)
        raise


def addition(file: DataFile, changes_rows: bool) -> AddAction:
    keys = file.packed
    statistics = {
        "numRecords": file.rows,
        "minValues": {"cert_index": int(keys.starts.min()), "source_url": min(keys)},
        "maxValues": {"cert_index": int(keys.stops.max()) - 1, "source_url": max(keys)},
        "nullCount": dict.fromkeys(KEY, 0),
    }
    fields = file.path, file.size, file.partition, _now(), changes_rows, json.dumps(statistics)
    if file.is_clustered and file.span_count <= _MAX_TAGGED_SPANS:
        return TaggedAdd(*fields, {KEYS_KEY.decode(): to_text(keys)})
    return AddAction(*fields)


def _removal(file: DataFile, changes_rows: bool) -> RemoveAction:
    return RemoveAction(file.path, changes_rows, _now(), file.size, dict(file.partition))


def _now() -> int:
    return time.time_ns() // 1_000_000


def _require_removals_allowed(txlog: TransactionLog, actions: Sequence[Action]) -> None:
    setting = txlog.header.properties.get("delta.appendOnly", "") if txlog.header else ""
    removes_rows = any(isinstance(a, RemoveAction) and a.data_change for a in actions)
    if removes_rows and setting.lower() == "true":
        raise NotCommitted(
            "this would remove rows from a table that has delta.appendOnly set",
            remedy="unset that property, if the rows may be removed",
        )


def _without(table: OpenTable, new: Sequence[DataFile], keys: Keys) -> Iterator[DataFile]:
    """The new files, rewritten where they have one of the keys, or one of each other's."""
    taken: dict[str, IndexSet] = {}
    for file in new:
        own = keys_in([file])
        earlier = {log: taken[log] for log in own if log in taken}
        overlap = unite(intersect(own, keys), intersect(own, earlier))
        taken |= unite(earlier, own)
        if not overlap:
            yield file
            continue
        if overlap != own:
            yield from rewrite_without(table, file, overlap)
        if not table.live([file.path]):
            table.store.delete([file.path])
