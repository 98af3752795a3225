"""Local files that survive a crash, stable file names, and locks."""

import errno
import fcntl
import hashlib
import math
import mmap
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ctingest._base.backoff import Backoff, Retries
from ctingest._base.console import logger
from ctingest._base.errors import Error

__all__ = [
    "atomic_write",
    "cache_folder",
    "check_writable",
    "fsync",
    "is_locked",
    "lock",
    "make_folder",
    "partial_file",
    "publish",
    "remedy_for",
    "short_hash",
    "state_folder",
    "wait_for_lock",
]

_LARGE_FILE = 8 << 20
_LOCK_BACKOFF = Backoff(0.1, 0.3, jitter=(0.25, 1))
_REMEDIES = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space, or raise the disk quota",
    errno.EFBIG: "raise the limit on the size of a file (`ulimit -f`)",
    errno.EMFILE: "raise the limit on open files (`ulimit -n`)",
    errno.ENFILE: "raise the system's limit on open files",
    errno.ENOMEM: "free some memory",
    errno.EACCES: "check its permissions",
    errno.EPERM: "check its permissions",
    errno.EROFS: "mount the file system for writing",
    errno.EIO: "check the disk or the mount",
    errno.ESTALE: "mount the file system again",
    errno.ENOTSUP: "use a file system that has hard links and locks",
    errno.ENOLCK: "use a file system that has hard links and locks",
}


def remedy_for(error: BaseException, otherwise: str = "fix that, and run the command again") -> str:
    """What to do about an operating system's error, including one that a library quotes as text.

    An `OSError` with an attribute `remedy` gives that.
    """
    if isinstance(error, OSError) and hasattr(error, "remedy"):
        return str(error.remedy)
    quoted = re.search(r"(?:os error|errno|Os \{ code:) (\d+)", str(error), re.IGNORECASE)
    number = getattr(error, "errno", None) or (int(quoted[1]) if quoted else 0)
    return _REMEDIES.get(number, otherwise)


def cache_folder() -> Path:
    """ctingest's folder for files that can be recreated. It may be missing or read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ctingest")


def state_folder() -> Path:
    """Where ctingest keeps what must last and has no other place. It may not exist."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "ctingest")


def short_hash(text: str, errors: str = "replace") -> str:
    """16 hex digits that stand for the text in a file name. They never change between releases.

    `errors` says how to encode a lone surrogate, as for `str.encode`.
    """
    return hashlib.sha256(text.encode(errors=errors)).hexdigest()[:16]


def fsync(path: Path) -> None:
    """Make a file's contents durable, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        # A long run's data files would otherwise evict everything else from the page cache.
        if os.fstat(descriptor).st_size > _LARGE_FILE and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, durably, unless they exist."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        fsync(folder.parent)


def check_writable(path: Path, remedy: str) -> None:
    """Raise `Error` unless a file or a folder can be written or created. It leaves nothing."""
    existing = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    try:
        if existing == path and not path.is_dir():
            # Not opened, since closing it would release this process's locks on it.
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        cause = f"cannot write to {existing}: {error.strerror}"
        raise Error(cause, remedy=remedy_for(error, remedy)) from None


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = True, temporary_name: str = "") -> Iterator[Path]:
    """Yields a temporary path to write. On exit, that file becomes `path`, atomically and durably.

    Without `overwrite`, it raises `FileExistsError` if `path` exists by then.
    """
    temporary = path.with_name(temporary_name or f".{path.name}.{uuid.uuid4().hex}")
    make_folder(path.parent)
    try:
        yield temporary
        fsync(temporary)
        if overwrite:
            temporary.replace(path)
        else:
            _link(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
        # Also if another process created the file first, since the caller may now rely on it.
        fsync(path.parent)


def publish(path: Path, data: bytes) -> None:
    """Write a file atomically and durably: readers see either the old contents or the new."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)


@contextmanager
def lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file, and yield whether it was acquired. It is released if the process dies.

    A holder may delete the file.
    """
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        with _open(path) as file:
            acquired = _try_lock(file, mode)
            # If the file was deleted while we waited, a lock on it excludes nobody.
            if not acquired or os.fstat(file.fileno()).st_nlink:
                yield acquired
                return


def is_locked(path: Path) -> bool:
    """Whether someone holds the lock exclusively. This creates no file."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return False


@contextmanager
def wait_for_lock(
    try_lock: Callable[[], AbstractContextManager[bool]],
    *,
    timeout: float = math.inf,
    on_wait: Callable[[], None] = lambda: None,
    backoff: Backoff = _LOCK_BACKOFF,
    notice: str = "",
) -> Iterator[bool]:
    """Retry a lock of any kind, and hold it. Yields False if `timeout` seconds pass first.

    `notice` is logged if it has to wait. `on_wait` is called before each pause, and may raise to
    cancel the wait.
    """
    retries = Retries(backoff, timeout, since=time.monotonic())
    while True:
        with try_lock() as acquired:
            if acquired:
                yield True
                return
        if notice and not retries.failures:
            logger.info("%s", notice)
        on_wait()
        if not retries.wait():
            yield False
            return


def partial_file(start: int, data: bytes) -> mmap.mmap:
    """Memory with `data` at an offset, for a reader of a file that needs only those bytes.

    What lies before them is never touched, and so takes no memory.
    """
    memory = mmap.mmap(-1, start + len(data), flags=mmap.MAP_PRIVATE)
    memory[start:] = data
    return memory


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode)
    except BlockingIOError:
        return False
    return True


def _open(path: Path) -> BinaryIO:
    # Another process may delete the folder between the two steps.
    for _ in range(3):
        with suppress(FileNotFoundError, FileExistsError):
            make_folder(path.parent)
            return path.open("a+b")
    make_folder(path.parent)
    return path.open("a+b")


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        # The source was just created, so none of these is about permissions.
        if error.errno in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EMLINK):
            raise OSError(errno.ENOTSUP, "its file system has no hard links") from error
        raise
