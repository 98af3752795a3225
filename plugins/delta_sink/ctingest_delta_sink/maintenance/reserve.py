"""Disk space that is held back, so that a commit can delete rows even when the disk is full."""

import os
from contextlib import suppress

from ctingest import Error
from ctingest_delta_sink.storage.base import OURS, SUMMARY, Store

_PATH = f"{OURS}/reserve"
# Enough for a commit that removes several hundred files.
_BYTES = 256 << 10


def hold(store: Store) -> None:
    """Create the reserve, if the store is a disk that has room for it."""
    if (store.free_bytes() or 0) > 2 * _BYTES and not store.sizes([_PATH]):
        with suppress(Error):
            store.publish(_PATH, os.urandom(_BYTES))  # Some file systems would compress zeros.


def release_if_full(store: Store) -> None:
    """The summary goes too, since it is rebuilt, and the table may have no reserve yet."""
    if (free := store.free_bytes()) is not None and free < _BYTES:
        folder = f"{OURS}/{SUMMARY}"
        store.delete([_PATH, *(f"{folder}/{name}" for name in store.names(folder))])
