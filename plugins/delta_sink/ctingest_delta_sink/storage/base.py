"""The protocol for a table's files. All access but deltalake's own goes through it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO, Protocol, TypeVar

import pyarrow as pa

from ctingest import UsageError

OURS = "_ctingest"
SUMMARY = "summary"
"""The folder, in that one, of the table's summary."""
COPY_BYTES = 16 << 20
"""How much of a file is read at once, when it is copied between stores."""

_REQUESTS_AT_ONCE = 16

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Stat:
    size: int
    modified: float


class StoreFailure(OSError):
    """A failed request to a remote store. Its text never quotes the request."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(None, cause)
        self.remedy = remedy

    def __str__(self) -> str:
        return str(self.strerror)


class Store(Protocol):
    """Paths are relative to the table. `str()` gives its location, as `--table` takes it.

    What a method writes is durable when it returns. A failed write or listing is an `Error`; a
    failed read is an `OSError`, for the caller to say what was being read.
    """

    is_remote: bool
    """If so, it checks file integrity itself, and a failed request may still take effect."""

    @property
    def delta_uri(self) -> str:
        """The location, as deltalake takes it."""

    @property
    def delta_options(self) -> dict[str, str] | None:
        """deltalake's `storage_options`."""

    def contains(self, other: "Store") -> bool:
        """Whether `other` is this location or is inside it."""

    def now(self) -> float:
        """The Unix time by the clock that sets its files' modification times."""

    def free_bytes(self) -> int | None:
        """The space that is left, or None if it has no known limit."""

    def prepare(self) -> None:
        """Check, before any work, that the store supports conditional writes."""

    def check_writable(self) -> None:
        """Raise if a write would fail. It leaves nothing behind, not even a folder."""

    def names(self, folder: str = "") -> list[str]:
        """The files and folders directly in a folder. Only a missing folder counts as empty."""

    def stats(self, folder: str, after: str = "") -> dict[str, Stat]:
        """The files directly in a folder, by name. With `after`, only names that sort after it."""

    def sizes(self, paths: Iterable[str]) -> Mapping[str, int]:
        """The sizes of those files that exist."""

    def open(self, path: str, *, whole: bool = False, size: int | None = None) -> pa.NativeFile:
        """Open a file for reading.

        `whole` is a hint that all of it will be read. Its `size`, if known, saves a request.
        """

    def get_range(self, path: str, start: int, length: int) -> bytes:
        """Some bytes of a file."""

    def get(self, path: str) -> bytes:
        """The contents of a file."""

    def put(self, path: str, data: pa.Buffer) -> None:
        """Write a new file that nobody reads yet. This need not be atomic."""

    def draft(self, path: str) -> AbstractContextManager[BinaryIO]:
        """A temporary file, for contents too large for memory. A kill may leave it at `path`."""

    def put_draft(self, path: str, draft: BinaryIO) -> None:
        """Like `put`, with the contents of a draft."""

    def publish(self, path: str, data: bytes) -> None:
        """Write a file atomically."""

    def create(self, path: str, data: bytes) -> bool:
        """Write a file atomically unless it exists, and return whether it was written."""

    def adopt(self, other: "Store", path: str, new_path: str) -> None:
        """Link another table's file into this one, or else copy it."""

    def sync(self, paths: Iterable[str]) -> None:
        """Make durable those of the files, written by deltalake, that exist."""

    def delete(self, paths: Iterable[str]) -> None:
        """Remove files. A path that leads outside the table is skipped."""

    def remove_if_empty(self, folder: str = "") -> bool:
        """Remove a folder if it is empty, and return whether it is gone."""

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        """Hold a lock, and yield whether it was acquired. It ends soon after its process."""

    def is_locked(self, name: str) -> bool:
        """Whether someone holds the lock exclusively. It does not take the lock."""


def concurrently(store: Store, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with several requests in flight if the store is remote."""
    if not store.is_remote:
        yield from map(read, items)
        return
    remaining = iter(items)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        while some := list(islice(remaining, _REQUESTS_AT_ONCE)):
            yield from threads.map(read, some)


def checked_path(path: str) -> str:
    if found := re.search(r"%[0-9A-Fa-f]{2}|[\\|\x00-\x1f\x7f\udc80-\udcff]", path):
        raise UsageError(
            f"deltalake cannot open a path with {found[0]!r} in it: {path}", remedy="rename it"
        )
    return path
