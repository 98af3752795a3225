"""Saying why a table cannot be read. A file is called damaged only if its contents show that."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ctingest import Error
from ctingest.disk import remedy_for
from ctingest_delta_sink.files.data_file import DamagedFile
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.txlog.base import FAILURES, short_message
from ctingest_delta_sink.txlog.native import catching_panics
from ctingest_delta_sink.txlog.replay import (
    COMMIT,
    LOG,
    POINTER,
    checkpoint_path,
    commit_path,
    read_pointer,
)

_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint\.parquet")
# What the Parquet reader says of bytes that are not what was written.
_BAD_PARQUET = re.compile("(?i)thrift|corrupt|crc|checksum|decompress|magic bytes|page header")


class DamagedTable(Error):
    """A file of the table is missing, or its contents are wrong."""


@contextmanager
def reading(store: Store, path: str = LOG, otherwise: str = "") -> Iterator[None]:
    """Turn a failure to read a file of the table into an `Error`. `otherwise` is a remedy."""
    try:
        with catching_panics():
            yield
    except FAILURES as error:
        detail = short_message(error)
        if path == LOG and not remedy_for(error, ""):
            with suppress(OSError):
                _check_log(store)
        if not (isinstance(error, DamagedFile) or (path != LOG and _shows_damage(error))):
            remedy = remedy_for(error, "try again, and if that fails, compare it with a backup")
            raise Error(f"cannot read {store}/{path}: {detail}", remedy=remedy) from error
        remedy = "restore it from a backup" + (otherwise and f", or {otherwise}")
        cause = f"the table {store} is damaged at {path}: {detail}"
        raise DamagedTable(cause, remedy=remedy) from error


def _shows_damage(error: Exception) -> bool:
    if remedy_for(error, ""):  # the storage or the system failed
        return False
    is_invalid = isinstance(error, pa.ArrowInvalid | json.JSONDecodeError)
    return is_invalid or _BAD_PARQUET.search(str(error)) is not None


def _check_log(store: Store) -> None:
    """Raise for the file that keeps `_delta_log` from being read, if one can be found."""
    names = store.names(LOG)
    commits = {int(name[1]) for name in map(COMMIT.fullmatch, names) if name}
    checkpoints = sorted(int(name[1]) for name in map(_CHECKPOINT.fullmatch, names) if name)
    latest = max([*commits, *checkpoints], default=0)

    def damaged(what: str, remedy: str = "restore it from a backup") -> Error:
        return DamagedTable(f"the table {store} is damaged: {what}", remedy=remedy)

    usable = next((v for v in reversed(checkpoints) if _is_parquet(store, v)), -1)
    needed = range(usable + 1, latest + 1)
    bad = next((v for v in needed if v not in commits or not _is_json(store, v)), None)
    pointed, _ = read_pointer(store)
    if checkpoints and checkpoints[-1] != usable:
        path = checkpoint_path(checkpoints[-1])
        if bad is not None:
            raise damaged(f"its checkpoint {path} is torn")
        files = f"that file and {POINTER}" if pointed == checkpoints[-1] else "that file"
        raise damaged(f"its checkpoint {path} is torn", f"delete {files}; the commits are intact")
    sizes = store.sizes(commit_path(version) for version in commits if version <= usable)
    for path in (path for path, size in sorted(sizes.items()) if size == 0):
        raise damaged(f"{path} is empty", "delete that file; a checkpoint has what it held")
    if any(".checkpoint." in name and not _CHECKPOINT.fullmatch(name) for name in names):
        return  # other kinds of checkpoint may stand in for missing commits
    if bad is not None and bad not in commits:
        raise damaged(f"{commit_path(bad)} is missing")
    if bad == latest:
        remedy = (
            "restore it from a backup, or delete that file, and fetch again with `run --from N`"
        )
        raise damaged(f"its last commit, {commit_path(latest)}, is torn", remedy)
    if bad is not None:
        raise damaged(f"{commit_path(bad)} is torn")
    if pointed >= 0 and pointed not in checkpoints:
        what = f"{POINTER} names a checkpoint that is missing"
        raise damaged(what, f"delete {POINTER}; the commits are intact")


def _is_json(store: Store, version: int) -> bool:
    lines = store.get(commit_path(version)).splitlines()
    try:
        return bool([json.loads(line) for line in lines if line.strip()])
    except ValueError:
        return False


def _is_parquet(store: Store, version: int) -> bool:
    data = store.get(checkpoint_path(version))
    try:
        pq.ParquetFile(pa.BufferReader(data)).read().validate(full=True)
    except (
        pa.ArrowException,
        OSError,
        ValueError,
    ):  # the bytes are in memory, so it is not the storage
        return False
    return True
