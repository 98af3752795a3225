"""Where a table's files are: the one seam through which we touch them ourselves."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from ctingest import UsageError

OURS = "_ctingest"


@dataclass(frozen=True)
class Stat:
    size: int
    modified: float


class Store(Protocol):
    """Paths are relative to the table. `str()` gives its place, as `--table` takes it.

    What a method writes is durable when it returns. A failed write or listing is an `Error`; a
    failed read is an `OSError`, for the caller to say what was being read.
    """

    is_remote: bool
    """If so, it guards its own bytes, and a request that has failed may yet take effect."""

    @property
    def delta_uri(self) -> str: ...

    @property
    def delta_options(self) -> dict[str, str] | None: ...

    def contains(self, other: "Store") -> bool:
        """Whether `other` is this place or lies in it."""

    def prepare(self) -> None:
        """Make sure, before any work, that commits here can be conditional."""

    def names(self, folder: str = "") -> list[str]:
        """The files and folders directly in a folder. Only a missing folder counts as empty."""

    def stats(self, folder: str) -> dict[str, Stat]:
        """The files directly in a folder, by name."""

    def sizes(self, paths: Iterable[str]) -> Mapping[str, int]:
        """The sizes of those files that exist."""

    def open(self, path: str, *, whole: bool = False) -> pa.NativeFile:
        """`whole` says that all of the file is going to be read."""

    def get(self, path: str) -> bytes: ...

    def put(self, path: str, data: pa.Buffer) -> None:
        """Write a new file that nobody looks for yet."""

    def publish(self, path: str, data: bytes) -> None:
        """Write a file that others may read at any moment."""

    def create(self, path: str, data: bytes) -> bool:
        """`publish`, unless there is such a file already. Of two that try at once, one succeeds."""

    def adopt(self, other: "Store", path: str, new_path: str) -> None:
        """Get another table's file, without moving its bytes if that can be helped."""

    def sync(self, paths: Iterable[str]) -> None:
        """Make durable those of the files, written by deltalake, that exist."""

    def delete(self, paths: Iterable[str]) -> None:
        """Remove files. One whose path leads outside the table is not ours to remove."""

    def remove_if_empty(self, folder: str = "") -> bool: ...

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        """Hold a lock, if it can be had. It does not outlive its process for long."""

    def is_locked(self, name: str) -> bool:
        """Whether someone holds the lock alone. This writes nothing."""


def checked_path(path: str) -> str:
    if odd := re.search(r"%[0-9A-Fa-f]{2}|[\\|\x00-\x1f\x7f\udc80-\udcff]", path):
        raise UsageError(f"deltalake cannot open a path with {odd[0]!r} in it: {path}; rename it")
    return path
