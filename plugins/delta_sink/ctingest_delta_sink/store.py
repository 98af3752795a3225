"""A table's folder: the one place where we touch its files ourselves."""

import fcntl
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from ctingest import Error, UsageError
from ctingest_delta_sink import KIND

OURS = "_ctingest"


def locate(url: str) -> "Store":
    """The folder that a sink URL means, with every link resolved."""
    text = url.removeprefix(KIND)
    if text.lower().startswith("file:"):
        parts = urlsplit(text, allow_fragments=False)
        if parts.netloc.lower() not in ("", "localhost"):
            raise UsageError(f"{text} names a host; write file:///absolute/path, or a plain path")
        text = unquote(parts.path)
    elif re.match(r"[A-Za-z][\w+.-]+://", text):
        raise UsageError(f"cannot keep a table at {text}; give a local path or a file:// URL")
    if not text:
        raise UsageError(f"{url} names no folder; add the table's path")
    root = os.path.realpath(os.path.expanduser(text))
    if odd := re.search(r"%[0-9A-Fa-f]{2}|[\\^|\x00-\x1f\x7f\udc80-\udcff]", root):
        raise UsageError(f"deltalake cannot open a path with {odd[0]!r} in it: {root}; rename it")
    return Store(Path(root))


@dataclass(frozen=True)
class Store:
    """Paths are relative to the root. What a method writes is on disk when it returns."""

    root: Path

    def __str__(self) -> str:
        return str(self.root)

    @property
    def url(self) -> str:
        return KIND + str(self.root)

    @property
    def delta_uri(self) -> str:
        return self.root.as_uri()

    def contains(self, other: "Store") -> bool:
        """Whether `other` is this folder or lies in it, even through a bind mount."""
        for folder in (other.root, *other.root.parents):
            with suppress(OSError):
                if folder == self.root or folder.samefile(self.root):
                    return True
        return False

    def names(self, folder: str = "") -> list[str]:
        """What is directly in a folder. Only a missing folder counts as empty."""
        try:
            return os.listdir(self.root / folder)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise Error(
                f"cannot read {self.root / folder}: {error.strerror}; give the table a folder "
                "that you can read and write"
            ) from error

    def size(self, path: str) -> int:
        return os.stat(self._at(path)).st_size

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(self._at(path))

    def get(self, path: str) -> bytes:
        return Path(self._at(path)).read_bytes()

    def publish(self, path: str, data: bytes) -> None:
        """`put`, for a file that others may read at any moment."""
        draft = posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex}")
        self.put(draft, data)
        self.rename(draft, path)
        with self._writing():
            _fsync((self.root / path).parent)

    def put(self, path: str, data: bytes | pa.Buffer) -> None:
        with self._creating(path) as target:
            target.write_bytes(data)

    def adopt(self, other: "Store", path: str, new_path: str) -> None:
        """Give another table's file a name here too: a hard link if possible, else a copy."""
        with self._creating(new_path) as target:
            try:
                os.link(other._at(path), target)
            except OSError:
                shutil.copyfile(other._at(path), target)
            # Vacuum goes by the time of modification, and must not take this for an old stray.
            os.utime(target)

    def sync(self, paths: Iterable[str]) -> None:
        """Make files durable, and the names that lead to them."""
        files = [self.root / path for path in paths]
        with self._writing():
            for each in (*files, *{file.parent for file in files} | {self.root}):
                _fsync(each)

    def delete(self, paths: Iterable[str]) -> None:
        """Remove files. One whose path leads outside the folder is not ours to remove."""
        for file in (Path(self._at(path)) for path in paths):
            if Path(os.path.realpath(file.parent)).is_relative_to(self.root):
                with self._writing():
                    file.unlink(missing_ok=True)

    def rename(self, path: str, new_path: str) -> None:
        with self._writing():
            os.rename(self.root / path, self.root / new_path)

    def remove_if_empty(self, folder: str = "") -> bool:
        with suppress(OSError):
            (self.root / folder).rmdir()
        return not (self.root / folder).exists()

    @contextmanager
    def lock(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
        """Hold `_ctingest/NAME.lock`, if it can be had. The lock dies with the process."""
        path = self.root / OURS / f"{name}.lock"
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        while True:
            with self._writing():
                file = _open_lock(path)
            with file:
                try:
                    fcntl.flock(file, mode)
                except BlockingIOError:
                    got = False
                else:
                    got = True
                    # Whoever held it may have deleted the table, and this lock file with it.
                    if os.fstat(file.fileno()).st_nlink == 0:
                        continue
                yield got
                return

    def _at(self, path: str) -> str:
        return os.path.join(self.root, path.removeprefix("file://"))

    @contextmanager
    def _creating(self, path: str) -> Iterator[Path]:
        target = self.root / path
        with self._writing():
            _make_folder(target.parent)
            try:
                yield target
                _fsync(target)
                _fsync(target.parent)
            except OSError:
                target.unlink(missing_ok=True)
                raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(
                f"cannot write to {self.root}: {error.strerror or error}; choose a folder that you "
                "can write and that has room"
            ) from error


def _open_lock(path: Path) -> BinaryIO:
    # A merge that is deleting the table can take the folders away between the two steps.
    for _ in range(3):
        with suppress(FileNotFoundError):
            _make_folder(path.parent)
            return path.open("a+b")
    _make_folder(path.parent)
    return path.open("a+b")


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _fsync(folder.parent)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
