"""Changing what a table keeps, and deleting the rows that it gives up."""

from collections.abc import Mapping

from ctingest import KeepPolicy
from ctingest.coverage import IndexSet
from ctingest_delta_sink.files.data_file import DataFile, count_rows
from ctingest_delta_sink.table import commits
from ctingest_delta_sink.table.keep_policy import PolicyProperties
from ctingest_delta_sink.table.rows import Remainders
from ctingest_delta_sink.table.snapshot import WRITERS, Table

# Rewriting a smaller file costs little, however few of its rows go.
_SMALL_BYTES = 8 << 20


def change_policy(
    table: Table,
    names: PolicyProperties,
    old: KeepPolicy,
    new: KeepPolicy,
    below: Mapping[str, int],
) -> int | None:
    """Returns how many rows were deleted, or None if the policy is no longer `old`."""
    keys = {log: IndexSet.spanning(0, index) for log, index in below.items()}
    remainders = Remainders(table, keys)
    with table.store.lock(WRITERS, shared=True):
        table.begin_write()
        for _ in commits.attempts(table):
            if names.read(table.properties, table) != old:
                return None
            removed = table.files_with(keys)
            added = remainders.of(removed)
            properties = names.updated(table.properties, new)
            if commits.commit(table, added, removed, properties=properties):
                break
    return count_rows(removed) - count_rows(added)


def round_floor(table: Table, log: str, index: int) -> int:
    """Lower a floor until each large file that has rows on both sides loses at least half.

    A floor that rises every hour then causes fewer bytes to be written than it deletes.
    """

    def is_costly(file: DataFile) -> bool:
        going = len(file.indexes & IndexSet.spanning(0, index))
        return file.size > _SMALL_BYTES and 0 < 2 * going < file.rows

    while True:
        files = table.files_with({log: IndexSet.spanning(0, index)})
        if not (costly := [file for file in files if file.is_ours and is_costly(file)]):
            return index
        index = min(file.indexes.bounds[0] for file in costly)
