"""Conditional commits: how no key is added twice, however many processes write."""

import random
import time
from collections.abc import Callable, Iterator, Sequence

from deltalake.transaction import AddAction, RemoveAction

from ctingest import Error, canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink import rows
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.table import CONDITIONAL, FAILURES, Table, commit_path, gist

_TRIES = 200


def append(table: Table, new: Sequence[DataFile]) -> int:
    """Commit files of ours, less the keys that the table has by then. Returns the rows added."""
    for _ in attempts(table):
        new = list(_without_overlap(table, new))
        if not new or _commit(table, [file.add() for file in new], _landed(table, new)):
            break
    return sum(file.rows for file in new)


def remove(table: Table, old: Sequence[DataFile]) -> None:
    """Commit the removal of those of the files that are still in the table."""
    for _ in attempts(table):
        live = [file for file in old if file.path in table.files]
        if not live or _commit(table, [file.remove() for file in live], lambda: False):
            break


def replace(table: Table, keys: rows.Keys, new: Sequence[DataFile]) -> None:
    """In one commit, delete every row that has one of the keys, and add the new files."""
    remains: dict[str, list[DataFile]] = {}
    for _ in attempts(table):
        old = rows.holding(table, keys)
        for file in old:
            if file.path not in remains:
                remains[file.path] = list(rows.rewrite_without(table, file, keys))
        added = [*new, *(rest for file in old for rest in remains[file.path])]
        actions: list[AddAction | RemoveAction] = [file.remove() for file in old]
        actions += [file.add() for file in added]
        if not actions or _commit(table, actions, _landed(table, added)):
            break


def attempts(table: Table) -> Iterator[None]:
    """Each step stands on the latest version of the same table, after a pause that grows."""
    identity = table.id
    for attempt in range(_TRIES):
        time.sleep(random.uniform(0, min(attempt * 0.01, 0.2)))
        table.refresh()
        if table.id != identity:
            raise Error(f"the table {table} was replaced while in use; run the command again")
        yield
    raise Error(f"other writers beat {_TRIES} commits to {table} in a row; run the command again")


def _landed(table: Table, new: Sequence[DataFile]) -> Callable[[], bool]:
    return lambda: bool(new) and new[0].path in table.files


def _commit(
    table: Table, actions: list[AddAction | RemoveAction], landed: Callable[[], bool]
) -> bool:
    """Commit on the version in hand. False means that the table has moved on: look again."""
    delta, before = table.delta, table.state
    version = delta.version() + 1
    try:
        delta.create_write_transaction(
            actions, "append", delta.schema(), table.partition_by, commit_properties=CONDITIONAL
        )
    except FAILURES as error:
        # An exception does not prove that nothing was committed. Only the table can tell.
        table.refresh()
        if table.state == before:
            table.store.delete(each.path for each in actions if isinstance(each, AddAction))
            raise Error(
                f"cannot commit to {table}: {gist(error)}; mend that, and run again to carry on"
            ) from error
        table.store.sync([commit_path(version)])
        return landed()
    table.store.sync([commit_path(version)])
    return True


def _without_overlap(table: Table, new: Sequence[DataFile]) -> Iterator[DataFile]:
    taken: dict[str, IndexSet] = {}
    for file in new:
        log, indexes = canonical_url(file.url), file.keys[file.url]
        earlier = taken.get(log, IndexSet.spanning())
        overlap = indexes & table.held(log) | indexes & earlier
        taken[log] = earlier | indexes
        if not overlap:
            yield file
            continue
        if overlap != indexes:
            yield from rows.rewrite_without(table, file, {log: overlap})
        if file.path not in table.files:
            table.store.delete([file.path])
