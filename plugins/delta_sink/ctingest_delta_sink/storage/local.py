"""A table on a local disk. deltalake never calls fsync, so this store does."""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

import pyarrow as pa

from ctingest import Error, disk
from ctingest_delta_sink.storage.base import COPY_BYTES, OURS, Stat, Store

_FILE_URI = re.compile(r"^file:(//(localhost)?)?(?=/)", re.IGNORECASE)


@dataclass
class LocalStore:
    root: Path
    is_remote = False

    def __str__(self) -> str:
        return str(self.root)

    @property
    def delta_uri(self) -> str:
        return self.root.as_uri()

    @property
    def delta_options(self) -> None:
        return None

    def contains(self, other: Store) -> bool:
        # By identity as well as by name, because of bind mounts.
        for folder in (other.root, *other.root.parents) if isinstance(other, LocalStore) else ():
            with suppress(OSError):
                if folder == self.root or folder.samefile(self.root):
                    return True
        return False

    def now(self) -> float:
        return time.time()

    def free_bytes(self) -> int | None:
        for folder in (self.root, *self.root.parents):  # the table may be yet to be created
            with suppress(OSError):
                return shutil.disk_usage(folder).free
        return None

    def prepare(self) -> None:
        """A conditional write is a hard link, which some file systems lack."""
        probe = self.root / OURS / f"probe-{secrets.token_hex(16)}"
        with self._writing():
            with disk.atomic_write(probe, overwrite=False) as temporary:
                temporary.touch()
            probe.unlink()

    def check_writable(self) -> None:
        for folder in (self.root, self.root / OURS, self.root / "_delta_log"):
            disk.check_writable(folder, "give the table a folder that you can write")

    def names(self, folder: str = "") -> list[str]:
        try:
            return os.listdir(self.root / folder)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise Error(
                f"cannot read {self.root / folder}: {error.strerror}",
                remedy=disk.remedy_for(error, "give the table a folder"),
            ) from error

    def stats(self, folder: str, after: str = "") -> dict[str, Stat]:
        found = {}
        for name in (name for name in self.names(folder) if name > after):
            with suppress(FileNotFoundError):
                stat = os.stat(os.path.join(self.root, folder, name))
                if S_ISREG(stat.st_mode):
                    found[name] = Stat(stat.st_size, stat.st_mtime)
        return found

    def sizes(self, paths: Iterable[str]) -> Mapping[str, int]:
        found = {}
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                found[path] = os.stat(self._at(path)).st_size
        return found

    def open(self, path: str, *, whole: bool = False, size: int | None = None) -> pa.NativeFile:
        return pa.OSFile(self._at(path))

    def get_range(self, path: str, start: int, length: int) -> bytes:
        with open(self._at(path), "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, start)

    def get(self, path: str) -> bytes:
        return Path(self._at(path)).read_bytes()

    def put(self, path: str, data: pa.Buffer) -> None:
        with self._creating(path) as target:
            target.write_bytes(data)

    @contextmanager
    def draft(self, path: str) -> Iterator[BinaryIO]:
        target = self.root / path
        with self._writing():
            disk.make_folder(target.parent)
            try:
                with target.open("w+b") as file:
                    yield file
            finally:
                target.unlink(missing_ok=True)

    def put_draft(self, path: str, draft: BinaryIO) -> None:
        with self._creating(path) as target:
            draft.flush()
            os.link(draft.name, target)

    def publish(self, path: str, data: bytes) -> None:
        with self._writing():
            disk.publish(self.root / path, data)

    def create(self, path: str, data: bytes) -> bool:
        target = self.root / path
        # Named like deltalake's temporary files, which Delta readers ignore.
        name = f"{target.name}#{secrets.randbits(60)}"
        with self._writing():
            disk.make_folder(target.parent)
            with suppress(FileExistsError):
                with disk.atomic_write(target, overwrite=False, temporary_name=name) as temporary:
                    temporary.write_bytes(data)
                return True
        return False

    def adopt(self, other: Store, path: str, new_path: str) -> None:
        with self._creating(new_path) as target:
            if not isinstance(other, LocalStore):
                with other.open(path) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy, COPY_BYTES)
                return
            try:
                os.link(other._at(path), target)
            except OSError:
                shutil.copyfile(other._at(path), target)
            # Vacuum goes by the modification time, and would delete an old uncommitted file.
            os.utime(target)

    def sync(self, paths: Iterable[str]) -> None:
        files = [Path(self._at(path)) for path in paths]
        with self._writing():
            for each in (*files, *{file.parent for file in files} | {self.root}):
                with suppress(FileNotFoundError):
                    disk.fsync(each)

    def delete(self, paths: Iterable[str]) -> None:
        for file in (Path(self._at(path)) for path in paths):
            if Path(os.path.realpath(file.parent)).is_relative_to(self.root):
                with self._writing(), suppress(FileNotFoundError, NotADirectoryError):
                    file.unlink()

    def remove_if_empty(self, folder: str = "") -> bool:
        with suppress(OSError):
            (self.root / folder).rmdir()
        return not (self.root / folder).exists()

    @contextmanager
    def lock(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
        with ExitStack() as stack:
            with self._writing():
                acquired = stack.enter_context(
                    disk.lock(self._lock_file(name), shared=shared, wait=wait)
                )
            yield acquired

    def is_locked(self, name: str) -> bool:
        with self._writing():
            return disk.is_locked(self._lock_file(name))

    def _lock_file(self, name: str) -> Path:
        return self.root / OURS / "locks" / name

    def _at(self, path: str) -> str:
        """A commit may name a file by an absolute path or a `file:` URI."""
        return os.path.join(self.root, _FILE_URI.sub("", path))

    @contextmanager
    def _creating(self, path: str) -> Iterator[Path]:
        target = self.root / path
        with self._writing():
            disk.make_folder(target.parent)
            try:
                yield target
                disk.fsync(target)
                disk.fsync(target.parent)
            except OSError:
                target.unlink(missing_ok=True)
                raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(
                f"cannot write to {self.root}: {error.strerror or error}",
                remedy=disk.remedy_for(error, "give the table a folder that you can write"),
            ) from error
