"""Changing a table's `--keep` and floors, and deleting the rows below them in that commit."""

from collections.abc import Mapping

from ctingest import KeepPolicy
from ctingest.coverage import IndexSet, Keys, count_keys, intersect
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


def round_floors(table: OpenTable, floors: Mapping[str, int]) -> dict[str, int]:
    """Lower the floors so that no large file is rewritten to delete under half of its rows.

    Floors that rise every hour then cause fewer bytes to be written than they delete. Only the
    rows of the logs that lose some count, so that a log whose floor is stuck holds no other back.
    If the disk has no room to rewrite a file, the floors stop below it.
    """
    free, lowered = table.store.free_bytes(), dict(floors)

    def is_costly(file: DataFile, below: Keys) -> bool:
        if free is not None and free < _ROOM_FOR_A_COMMIT + 2 * file.size:
            return has_other_rows(file, below)
        if not file.is_ours or file.size <= _SMALL_BYTES:
            return False
        going = intersect(own := keys_in([file]), below)
        return 2 * count_keys(going) < sum(len(own[log]) for log in going)

    while True:
        below = {log: IndexSet.spanning(0, index) for log, index in lowered.items()}
        if not (costly := [file for file in table.files_with(below) if is_costly(file, below)]):
            return lowered
        lowered |= {log: each.bounds[0] for log, each in intersect(keys_in(costly), below).items()}
