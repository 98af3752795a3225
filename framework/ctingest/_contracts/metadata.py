"""The files that are kept beside a sink's rows."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    pass


class MetadataStore(Protocol):
    """Small files that are kept beside the rows, such as signed heads. Blocking and thread-safe.

    A name is `FOLDER/FILE`. A source keeps a log's heads in `heads`, and any evidence against it in
    `evidence`, under names that start with `ctingest.disk.short_hash` of the log's URL. A merge
    moves those to main, and `export` copies them.
    """

    def read(self, prefix: str) -> dict[str, bytes]:
        """The files whose names start with `prefix`, from main and from staging."""

    def write(self, name: str, data: bytes) -> None:
        """Store a file, atomically and durably."""

    def delete(self, name: str) -> None:
        """Delete a file, if it exists."""

    def lock(self, name: str) -> AbstractContextManager[bool]:
        """Try for an exclusive lock, and yield whether it is held. It ends with the process."""

    def is_locked(self, name: str) -> bool:
        """Whether any process holds the lock."""

    def locate(self, name: str) -> str:
        """The file's path or URL, for messages."""


class Folder(Protocol):
    """Files of any size that are kept beside the rows. Blocking and thread-safe."""

    def sizes(self) -> dict[str, int]:
        """The size of each file, by its name."""

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """A file, or a part of it. A failure is an `OSError`, such as `FileNotFoundError`."""

    def write(self, name: str, data: bytes) -> None:
        """Store a file, atomically and durably."""

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""

    def lock(self) -> AbstractContextManager[bool]:
        """Try for the folder's exclusive lock, and yield whether it is held."""
