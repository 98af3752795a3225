"""Conditional commits: how no key is added twice, however many processes write."""

import random
import time
from collections.abc import Iterator, Sequence

from deltalake.transaction import AddAction, RemoveAction

from ctingest import Error, canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink import rows
from ctingest_delta_sink.deltalog import FAILURES, gist
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.table import Table

_TRIES = 200


def append(table: Table, new: Sequence[DataFile]) -> int:
    """Commit files of ours, less the keys that the table has by then. Returns the rows added."""
    for _ in attempts(table):
        new = list(_without_overlap(table, new))
        if commit(table, new, ()):
            break
    return sum(file.rows for file in new)


def remove(table: Table, old: Sequence[DataFile]) -> None:
    """Commit the removal of those of the files that are still in the table."""
    for _ in attempts(table):
        if commit(table, (), [file for file in old if file.path in table.files]):
            break


def replace(table: Table, keys: rows.Keys, new: Sequence[DataFile]) -> None:
    """In one commit, delete every row that has one of the keys, and add the new files."""
    remains: dict[str, list[DataFile]] = {}
    for _ in attempts(table):
        old = rows.holding(table, keys)
        for file in old:
            if file.path not in remains:
                remains[file.path] = list(rows.rewrite_without(table, file, keys))
        if commit(table, [*new, *(rest for file in old for rest in remains[file.path])], old):
            break


def attempts(table: Table) -> Iterator[None]:
    """Each step stands on the latest version of the same table, after a pause that grows."""
    identity = table.header.id
    for attempt in range(_TRIES):
        time.sleep(random.uniform(0, min(attempt * 0.01, 0.2)))
        table.refresh()
        if table.header.id != identity:
            raise Error(f"the table {table} was replaced while in use; run the command again")
        yield
    raise Error(f"other writers beat {_TRIES} commits to {table} in a row; run the command again")


def commit(
    table: Table, new: Sequence[DataFile], old: Sequence[DataFile], *, changes_rows: bool = True
) -> bool:
    """Commit, durably, on the version in hand. False means that the table has moved on."""
    if not new and not old:
        return True
    if {file.path for file in new} - table.store.sizes(file.path for file in new).keys():
        raise Error(f"files were deleted from {table} before their commit; run the command again")
    actions: list[AddAction | RemoveAction] = [file.remove(changes_rows) for file in old]
    actions += [file.add(changes_rows) for file in new]
    before, version = table.state, table.header.version + 1
    try:
        table.log.commit(actions)
    except FAILURES as error:
        # An exception does not prove that nothing was committed. Only the table can tell.
        table.refresh()
        if table.state == before:
            if not table.store.is_remote:
                table.store.delete(file.path for file in new)
            raise Error(
                f"cannot commit to {table}: {gist(error)}; mend that, and run again to carry on"
            ) from error
        if not (new and table.exists and table.log.added(version, new[0].path)):
            return False
    table.log.sync(range(version, version + 1))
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
