"""Taking merged rows out of staging, and deleting the table once nothing needs it."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from ctingest_delta_sink import commits, files
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.sink import WRITERS
from ctingest_delta_sink.store import OURS, Store
from ctingest_delta_sink.table import LOG, LOG_FILE, Table

log = logging.getLogger("ctingest.delta")

MERGE = "merge"

_DEAD_LOG = f"{OURS}/dead-log"


def clear(staging: Table, merged: Sequence[DataFile]) -> None:
    """Called with the merge lock held, once main durably has every row of `merged`."""
    if merged:
        commits.remove(staging, merged)
        staging.store.delete(file.path for file in merged)
    with staging.store.lock(WRITERS, wait=False) as alone:
        staging.refresh()
        if staging.files:
            log.info("%s stays: more rows were staged meanwhile, so merge again", staging)
        elif not alone:
            log.info("%s stays: it is empty, but a run is still writing to it", staging)
        elif _delete(staging):
            log.info("Deleted the staging table %s", staging)
        else:
            log.info("Deleted the staging table; other files in %s are left as they were", staging)


def _delete(staging: Table) -> bool:
    """Delete what belongs to an empty table, and say whether that was the whole folder."""
    store = staging.store
    prefixes = tuple(f"{column}=" for column in staging.partition_by)
    folders = [name for name in store.names() if name.startswith(prefixes)]
    # Files of ours that no commit names are what a killed run left behind.
    strays = [
        str(PurePosixPath(folder, name))
        for folder in ("", *folders)
        for name in store.names(folder)
        if files.NAME.fullmatch(name)
    ]
    with staging.reading():
        store.delete([*strays, *_once_named(store)])
    if staging.exists:
        _delete_log(store)
    store.delete(f"{OURS}/{name}.lock" for name in (MERGE, WRITERS))
    for folder in (*folders, OURS):
        store.remove_if_empty(folder)
    return store.remove_if_empty()


def _once_named(store: Store) -> Iterator[str]:
    """Data files that earlier versions of the table had."""
    for name in store.names(LOG):
        if name.endswith(".json") and LOG_FILE.fullmatch(name):
            with store.open(f"{LOG}/{name}") as stream:
                for line in filter(bytes.strip, stream.read().splitlines()):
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
