"""Changing a table's `--keep` and floors, and deleting the rows below them in that commit."""

from collections.abc import Mapping

from ctingest import KeepPolicy
from ctingest.coverage import IndexSet
from ctingest_delta_sink.files.data_file import DataFile, count_rows, keys_in
from ctingest_delta_sink.maintenance import reserve
from ctingest_delta_sink.table import commits
from ctingest_delta_sink.table.keep_policy import OWN, PolicyProperties
from ctingest_delta_sink.table.open_table import WRITERS, OpenTable
from ctingest_delta_sink.table.rewriting import has_other_rows

# Rewriting a smaller file costs little, however few of its rows go.
_SMALL_BYTES = 8 << 20
_ROOM_FOR_A_COMMIT = 256 << 10


def delete_and_set_policy(
    table: OpenTable,
    names: PolicyProperties,
    old: KeepPolicy,
    new: KeepPolicy,
    below: Mapping[str, int],
) -> int | None:
    """Returns how many rows were deleted, or None if the policy is no longer `old`."""
    keys = {log: IndexSet.spanning(0, index) for log, index in below.items()}
    with table.store.lock(WRITERS, shared=True):
        table.begin_write()
        for added, removed in commits.attempts_to_delete(table, keys):
            if names.read(table.properties, table) != old:
                table.store.delete(file.path for file in added)
                return None
            properties = names.updated(table.properties, new)
            reserve.release_if_full(table.store)
            if commits.commit(table, added, removed, properties=properties):
                break
        if names == OWN and new.period:
            reserve.hold(table.store)
    return count_rows(removed) - count_rows(added)


def round_floor(table: OpenTable, log: str, index: int) -> int:
    """Lower the floor so that no large file is rewritten to delete under half of its rows.

    A floor that rises every hour then causes fewer bytes to be written than it deletes.
    If the disk has no room to rewrite a file, the floor stops below it.
    """
    free = table.store.free_bytes()

    def is_costly(file: DataFile) -> bool:
        going = len(keys_in([file])[log] & IndexSet.spanning(0, index))
        if free is not None and free < _ROOM_FOR_A_COMMIT + 2 * file.size:
            return has_other_rows(file, {log: IndexSet.spanning(0, index)})
        return file.is_ours and file.size > _SMALL_BYTES and 0 < 2 * going < file.rows

    while True:
        files = table.files_with({log: IndexSet.spanning(0, index)})
        if not (costly := [file for file in files if is_costly(file)]):
            return index
        index = keys_in(costly)[log].bounds[0]
