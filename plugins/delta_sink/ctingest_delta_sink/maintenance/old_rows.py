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
# A large file is never rewritten to delete less of its rows than this.
_LEAST_SHARE = 1 / 16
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

    Floors that rise every hour then cause few bytes to be written for each that they delete. The
    half is of the logs that lose any rows, so that one whose floor is stuck delays no other. If the
    disk has no room for the rows that stay, the floors stop below the file.
    """
    free, lowered = table.store.free_bytes(), dict(floors)

    def is_costly(file: DataFile, below: Keys) -> bool:
        going = intersect(own := keys_in([file]), below)
        # A row takes up to three times the space once its copies in other logs are gone.
        staying = min(3 * (1 - count_keys(going) / file.rows), 1) if file.is_clustered else 1
        if free is not None and free < _ROOM_FOR_A_COMMIT + 2 * staying * file.size:
            return has_other_rows(file, below)
        enough = max(sum(len(own[log]) for log in going) / 2, _LEAST_SHARE * file.rows)
        return file.is_ours and file.size > _SMALL_BYTES and count_keys(going) < enough

    while True:
        below = {log: IndexSet.spanning(0, index) for log, index in lowered.items()}
        if not (costly := [file for file in table.files_with(below) if is_costly(file, below)]):
            return lowered
        lowered |= {log: each.bounds[0] for log, each in intersect(keys_in(costly), below).items()}
