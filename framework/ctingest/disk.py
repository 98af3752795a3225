"""Files on a local disk that survive a crash, and locks that die with their process."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

__all__ = ["cache_folder", "fsync", "is_locked", "lock", "make_folder", "publish"]

_LARGE = 8 << 20


def cache_folder() -> Path:
    """For what can be had again. It may not exist, or be writable."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ctingest")


def fsync(path: Path) -> None:
    """Make a file's bytes durable, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        # An archive's files would push all else out of the cache. Their pages serve the next file.
        if os.fstat(descriptor).st_size > _LARGE and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        fsync(folder.parent)


def publish(path: Path, data: bytes) -> None:
    """Write a file so that readers, and a crash, see the old one or the new one whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    make_folder(path.parent)
    try:
        draft.write_bytes(data)
        fsync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    fsync(path.parent)


@contextmanager
def lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file, if it can be had. A holder may delete it."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        with _open(path) as file:
            got = _try(file, mode)
            # If the file was deleted while we waited, the lock is on nothing.
            if not got or os.fstat(file.fileno()).st_nlink:
                yield got
                return


def is_locked(path: Path) -> bool:
    """Whether someone holds the lock alone. This creates nothing."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return not _try(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return False


def _try(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode)
    except BlockingIOError:
        return False
    return True


def _open(path: Path) -> BinaryIO:
    # Whoever is deleting the folders can take them away between the two steps.
    for _ in range(3):
        with suppress(FileNotFoundError, FileExistsError):
            make_folder(path.parent)
            return path.open("a+b")
    make_folder(path.parent)
    return path.open("a+b")
