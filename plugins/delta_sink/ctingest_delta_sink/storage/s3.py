"""A table on S3, or on any store that speaks its API and has conditional puts."""

import io
import os
import posixpath
import re
import shutil
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import obstore.store
import pyarrow as pa

from ctingest import Error, UsageError
from ctingest.disk import remedy_for
from ctingest_delta_sink.storage import leases
from ctingest_delta_sink.storage.base import (
    COPY_BYTES,
    OURS,
    Stat,
    Store,
    StoreFailure,
    checked_path,
    concurrently,
)
from ctingest_delta_sink.storage.s3_client import client_settings
from ctingest_delta_sink.storage.s3_requests import request

_WHOLE_BYTES = 16 << 20
# A listing gives 1,000 sizes for each request, but a folder may have very many other files.
_MAX_HEAD_REQUESTS = 256
_S3_URL = re.compile(r"s3[an]?://([^/]+)/(.*)", re.IGNORECASE)

T = TypeVar("T")


@dataclass
class S3Store:
    bucket: str
    prefix: str
    retry_for: float = field(compare=False)
    _clock_offset: float | None = field(default=None, compare=False)
    is_remote = True

    @classmethod
    def at(cls, url: str, retry_for: float) -> "S3Store":
        bucket, _, path = url.partition("://")[2].partition("/")
        parts = [part for part in checked_path(path).split("/") if part not in ("", ".")]
        if (
            not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket)
            or ".." in parts
            or {"?", "#"} & set(path)
        ):
            shown = re.sub("//.*@", "//***@", url)
            raise UsageError(
                f"{shown} is not s3://BUCKET/PATH", remedy="keys belong in the AWS variables"
            )
        return cls(bucket.lower(), "/".join(parts), retry_for)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    @property
    def delta_uri(self) -> str:
        return str(self)

    @property
    def delta_options(self) -> dict[str, str]:
        options = {f"aws_{key}": value for key, value in client_settings()}
        retries = {"max_retries": "1000", "retry_timeout": f"{max(round(self.retry_for), 1)}s"}
        return options | retries | {"aws_allow_http": "true", "conditional_put": "etag"}

    def contains(self, other: Store) -> bool:
        return isinstance(other, S3Store) and f"{other}/".startswith(f"{self}/")

    def now(self) -> float:
        """Measured once, by writing a file. Without the right to write, it is our own clock."""
        if self._clock_offset is None:
            began, probe = time.monotonic(), _probe()
            self._clock_offset = time.time() - began
            with suppress(Error):
                self.put(probe, b"")
                # From a listing, as other times are. A reply's header has only whole seconds.
                if stat := self.stats(OURS).get(posixpath.basename(probe)):
                    self._clock_offset = stat.modified - began
                self.delete([probe])
        return time.monotonic() + self._clock_offset

    def free_bytes(self) -> None:
        return None

    def prepare(self) -> None:
        probe = _probe()
        with self._wrapping_errors():
            try:
                self._create(probe, b"1")
                conditional = not self._create(probe, b"2")
            except StoreFailure as failure:
                if failure.strerror != "NotImplemented":
                    raise
                conditional = False
        with suppress(Error):
            self.delete([probe])
        if not conditional:
            raise Error(
                f"the store of {self} has no conditional put (If-None-Match), so two writers "
                "could overwrite each other's commits",
                remedy="use one that has",
            )

    def check_writable(self) -> None:
        """Only a write shows that, so the probe of `prepare` exists for a moment."""
        self.prepare()

    def create(self, path: str, data: bytes) -> bool:
        with self._wrapping_errors():
            return self._create(path, data)

    def _create(self, path: str, data: bytes) -> bool:
        try:
            self._request(
                path, lambda s3, key: s3.put(key, data, mode="create", use_multipart=False)
            )
        except FileExistsError:
            return False
        return True

    def names(self, folder: str = "") -> list[str]:
        listed = self._list(folder)
        paths = [*listed["common_prefixes"], *(each["path"] for each in listed["objects"])]
        return [posixpath.basename(path) for path in paths]

    def stats(self, folder: str, after: str = "") -> dict[str, Stat]:
        return {
            posixpath.basename(each["path"]): Stat(each["size"], each["last_modified"].timestamp())
            for each in (
                self._list_after(folder, after) if after else self._list(folder)["objects"]
            )
        }

    def sizes(self, paths: Iterable[str]) -> Mapping[str, int]:
        by_folder = defaultdict(list)
        for path in paths:
            by_folder[posixpath.dirname(path)].append(path)
        found: dict[str, int | None] = {}
        for folder, wanted in by_folder.items():
            if len(wanted) <= _MAX_HEAD_REQUESTS:
                found |= zip(wanted, concurrently(self, self._size, wanted), strict=True)
            else:
                names = sorted(map(posixpath.basename, wanted))
                listed = self._list_after(folder, names[0][:-1], names[-1])
                sizes = {posixpath.basename(each["path"]): each["size"] for each in listed}
                found |= {path: sizes.get(posixpath.basename(path)) for path in wanted}
        return {path: size for path, size in found.items() if size is not None}

    def open(self, path: str, *, whole: bool = False, size: int | None = None) -> pa.NativeFile:
        size = size or self._head(path)["size"]
        if size <= (_WHOLE_BYTES if whole else 1 << 18):
            return pa.BufferReader(self.get(path))
        return pa.PythonFile(_RangeReader(self, path, size), "r")

    def get(self, path: str) -> bytes:
        return bytes(self._request(path, lambda s3, key: s3.get(key).bytes()))

    def get_range(self, path: str, start: int, length: int) -> bytes:
        return bytes(
            self._request(path, lambda s3, key: s3.get_range(key, start=start, length=length))
        )

    def put(self, path: str, data: pa.Buffer | bytes) -> None:
        with self._wrapping_errors():
            self._request(path, lambda s3, key: s3.put(key, bytes(data), use_multipart=False))

    @contextmanager
    def draft(self, path: str) -> Iterator[BinaryIO]:
        try:
            with tempfile.TemporaryFile() as file:
                yield file
        except OSError as error:
            raise Error(
                f"cannot write to {tempfile.gettempdir()}: {error.strerror}",
                remedy=f"{remedy_for(error, 'fix that')}, or set TMPDIR to another folder",
            ) from error

    def put_draft(self, path: str, draft: BinaryIO) -> None:
        def upload(s3: obstore.store.S3Store, key: str) -> None:
            draft.seek(0)
            s3.put(key, draft, chunk_size=COPY_BYTES, max_concurrency=4)

        with self._wrapping_errors():
            self._request(path, upload)

    def publish(self, path: str, data: bytes) -> None:
        self.put(path, data)

    def adopt(self, other: Store, path: str, new_path: str) -> None:
        if isinstance(other, S3Store) and (source := other._locate(path))[0] == self.bucket:
            with self._wrapping_errors():
                self._request(new_path, lambda s3, key: s3.copy(source[1], key))
            return
        with self.draft(new_path) as draft:
            with self._wrapping_errors(), other.open(path) as stream:
                shutil.copyfileobj(stream, draft, COPY_BYTES)
            self.put_draft(new_path, draft)

    def sync(self, paths: Iterable[str]) -> None:
        """A put is durable. But after a lease has expired, the table may have been deleted."""
        leases.require_unexpired(self)

    def delete(self, paths: Iterable[str]) -> None:
        keys = [
            key
            for bucket, key in map(self._locate, paths)
            if f"s3://{bucket}/{key}".startswith(f"{self}/")
            and not {"", ".."} & set(key.split("/"))
        ]
        if keys:
            with self._wrapping_errors():
                request(self.bucket, self.retry_for, lambda s3: s3.delete(keys))

    def remove_if_empty(self, folder: str = "") -> bool:
        return set(self.names(folder)) <= {OURS}  # our leases are deleted when we release them

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        return leases.hold(self, name, shared=shared, wait=wait)

    def is_locked(self, name: str) -> bool:
        return leases.is_held(self, name)

    def _locate(self, path: str) -> tuple[str, str]:
        """The bucket and the key. A commit may name a file by its whole URL."""
        if whole := _S3_URL.fullmatch(path):
            return whole[1], whole[2]
        return self.bucket, posixpath.join(self.prefix, path).strip("/")

    def _request(self, path: str, send: Callable[[obstore.store.S3Store, str], T]) -> T:
        bucket, key = self._locate(path)
        return request(bucket, self.retry_for, lambda s3: send(s3, key))

    def _head(self, path: str) -> Any:
        return self._request(path, lambda s3, key: s3.head(key))

    def _size(self, path: str) -> int | None:
        with self._wrapping_errors(), suppress(FileNotFoundError):
            return int(self._head(path)["size"])
        return None

    def _list_after(self, folder: str, after: str, until: str | None = None) -> list[Any]:
        """The files directly in a folder, from after one name. It may stop once past `until`."""

        def send(s3: obstore.store.S3Store, key: str) -> list[Any]:
            found: list[Any] = []
            for some in s3.list(key or None, offset=posixpath.join(key, after), chunk_size=1000):
                found += (each for each in some if posixpath.dirname(each["path"]) == key)
                if until is not None and some[-1]["path"] >= posixpath.join(key, until):
                    break
            return found

        with self._wrapping_errors():
            return self._request(folder, send)

    def _list(self, folder: str) -> Any:
        with self._wrapping_errors():
            return self._request(folder, lambda s3, key: s3.list_with_delimiter(key or None))

    @contextmanager
    def _wrapping_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot use {self}: {error.strerror}", remedy=remedy_for(error)) from error


def _probe() -> str:
    return f"{OURS}/probe-{uuid.uuid4().hex}"


class _RangeReader(io.RawIOBase):
    """A file whose every read is a request for a range."""

    def __init__(self, store: S3Store, path: str, size: int) -> None:
        self._store, self._path, self._size, self._at = store, path, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        length = self._size - self._at if size < 0 else min(size, self._size - self._at)
        self._at += length
        return self._store.get_range(self._path, self._at - length, length) if length > 0 else b""
