"""Taking merged rows out of staging, and deleting the table once nothing needs it."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import unquote

from ctingest_delta_sink import commits
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.notes import CARRIED
from ctingest_delta_sink.sink import WRITERS
from ctingest_delta_sink.store import OURS, Store
from ctingest_delta_sink.table import LOG, LOG_FILE, Table

log = logging.getLogger("ctingest.delta")

MERGE = "merge"

_DEAD_LOG = f"{OURS}/dead-log"


def clear(staging: Table, merged: Sequence[DataFile], carry_notes: Callable[[], None]) -> None:
    """Called with the merge lock held, once main durably has every row of `merged`."""
    if merged:
        commits.remove(staging, merged)
        staging.store.delete(file.path for file in merged)
    with staging.store.lock(WRITERS, wait=False) as alone:
        carry_notes()
        staging.refresh()
        if staging.files:
            log.info("%s stays: more rows were staged meanwhile, so merge again", staging)
        elif not alone:
            log.info("%s stays: it is empty, but a run is still writing to it", staging)
        elif not _delete_data(staging):
            log.info("%s stays, empty: some of its old files are behind a link", staging)
        elif _delete_rest(staging):
            log.info("Deleted the staging table %s", staging)
        else:
            log.info("Deleted the staging table; other files in %s are left as they were", staging)


def _delete_data(staging: Table) -> bool:
    """Delete the data files that an empty table still has, and say whether all have gone."""
    # Files of ours that no commit names are what a killed run left behind.
    with staging.reading():
        staging.store.delete([*staging.our_files(), *_once_named(staging.store)])
    return not any(staging.our_files())


def _delete_rest(staging: Table) -> bool:
    """Delete the log and our own folders, and say whether that was all there was."""
    store = staging.store
    if staging.exists:
        _delete_log(store)
    store.delete(f"{OURS}/{name}.lock" for name in (MERGE, WRITERS))
    for folder in (*staging.partition_folders(), *(f"{OURS}/{name}" for name in CARRIED), OURS):
        store.remove_if_empty(folder)
    return store.remove_if_empty()


def _once_named(store: Store) -> Iterator[str]:
    """Data files that earlier versions of the table had."""
    for name in store.names(LOG):
        if name.endswith(".json") and LOG_FILE.fullmatch(name):
            for line in filter(bytes.strip, store.get(f"{LOG}/{name}").splitlines()):
                if removed := json.loads(line).get("remove"):
                    yield unquote(removed["path"])


def _delete_log(store: Store) -> None:
    def empty_dead_log() -> bool:
        names = filter(LOG_FILE.fullmatch, store.names(_DEAD_LOG))
        store.delete(f"{_DEAD_LOG}/{name}" for name in names)
        return store.remove_if_empty(_DEAD_LOG)

    empty_dead_log()
    # One rename ends the table. Deleting file by file could be cut short, and leave it damaged.
    store.rename(LOG, _DEAD_LOG)
    if not empty_dead_log():
        store.rename(_DEAD_LOG, LOG)
