"""Removing merged rows from staging, and deleting the table once nothing needs it."""

import logging
import math
from collections.abc import Sequence

from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.storage.base import OURS, Store
from ctingest_delta_sink.table import commits, metadata
from ctingest_delta_sink.table.open_table import WRITERS, OpenTable

logger = logging.getLogger("ctingest.delta")


def clear(staging: OpenTable, merged: Sequence[DataFile], main: OpenTable) -> None:
    """Called with the merge lock held, once main durably has every row of `merged`."""
    if merged:
        commits.remove(staging, merged)
        if main.txlog.wait_for_mirror() and staging.txlog.wait_for_mirror():
            staging.store.delete(file.path for file in merged)
    with staging.store.lock(WRITERS, wait=False) as has_no_writers:
        metadata.move_metadata(staging.store, main.store)
        staging.refresh()
        if staging.files.count:
            logger.info("%s stays: more rows were staged meanwhile, so merge again", staging)
        elif not has_no_writers:
            logger.info("%s stays: it is empty, but a run is still writing to it", staging)
        elif not (main.txlog.wait_for_mirror() and staging.txlog.wait_for_mirror()):
            logger.info(
                "%s stays: readers are behind, so merge again once the mirror has caught up",
                staging,
            )
        elif not _delete_data(staging):
            logger.info("%s stays, empty: some of its old files are behind a link", staging)
        elif _delete_rest(staging):
            logger.info("Deleted the staging table %s", staging)
        else:
            logger.info(
                "Deleted the staging table; other files in %s are left as they were", staging
            )


def _delete_data(staging: OpenTable) -> bool:
    """Delete the data files that an empty table still has, and return whether all are gone."""
    # This includes the uncommitted files that a killed run left behind.
    staging.store.delete([*staging.our_files(), *dict(staging.txlog.removals(0, math.inf))])
    return not any(staging.our_files())


def _delete_rest(staging: OpenTable) -> bool:
    """Delete the log and our own folders, and return whether nothing else is left."""
    store = staging.store
    store.sync(())
    staging.txlog.erase()
    for folder in filter(None, staging.partition_folders()):
        store.remove_if_empty(folder)
    _delete_metadata(store)
    return store.remove_if_empty()


def _delete_metadata(store: Store) -> None:
    folders = [*metadata.MOVED, *metadata.DISCARDED]
    if not store.is_remote:  # a lease is deleted by its holder
        folders.append("locks")  # last, since a writer may start as soon as they are gone
    for folder in folders:
        names = sorted(store.stats(f"{OURS}/{folder}"), key=lambda name: name == WRITERS)
        store.delete(f"{OURS}/{folder}/{name}" for name in names)
        store.remove_if_empty(f"{OURS}/{folder}")
    store.remove_if_empty(OURS)
