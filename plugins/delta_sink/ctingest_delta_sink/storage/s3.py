"""A table on S3, or on any store that speaks its API and has conditional puts."""

import errno
import io
import os
import posixpath
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import obstore.store
import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from ctingest import Error, UsageError
from ctingest_delta_sink.storage import leases
from ctingest_delta_sink.storage.base import OURS, Stat, Store, checked_path
from ctingest_delta_sink.storage.s3_client import cached_client, client_settings

_WHOLE_BYTES = 128 << 20
_KEYS = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do"
_REMEDIES = {
    "NoSuchBucket": "create the bucket, or check its name",
    "InvalidAccessKeyId": _KEYS,
    "SignatureDoesNotMatch": _KEYS,
    "AccessDenied": _KEYS,
    "ExpiredToken": "renew AWS_SESSION_TOKEN",
    "InvalidToken": "check AWS_SESSION_TOKEN",
    "InvalidTokenId": "check AWS_SESSION_TOKEN",
    "XMinioStorageFull": "make room",
}


class S3Failure(OSError):
    """A failed request. Its text never quotes the request."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.remedy = _REMEDIES.get(cause, "check AWS_ENDPOINT_URL and AWS_REGION, or try later")
        super().__init__(errno.EIO, f"{cause}; {self.remedy}")


@dataclass
class S3Store:
    bucket: str
    prefix: str
    is_remote = True

    @classmethod
    def at(cls, url: str) -> "S3Store":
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
        return cls(bucket.lower(), "/".join(parts))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    @property
    def delta_uri(self) -> str:
        return str(self)

    @property
    def delta_options(self) -> dict[str, str]:
        options = {f"aws_{key}": value for key, value in client_settings()}
        return options | {"aws_allow_http": "true", "conditional_put": "etag", "max_retries": "3"}

    def contains(self, other: Store) -> bool:
        return isinstance(other, S3Store) and f"{other}/".startswith(f"{self}/")

    def prepare(self) -> None:
        probe = f"{OURS}/probe-{uuid.uuid4().hex}"
        with self._wrapping_errors():
            try:
                conditional = self._create(probe, b"1") and not self._create(probe, b"2")
            except S3Failure as failure:
                if "NotImplemented" not in str(failure):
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

    def create(self, path: str, data: bytes) -> bool:
        with self._wrapping_errors():
            return self._create(path, data)

    def _create(self, path: str, data: bytes) -> bool:
        with self._client() as client:
            try:
                client.put(self._key(path), data, mode="create", use_multipart=False)
            except (AlreadyExistsError, PreconditionError):
                return False
        return True

    def names(self, folder: str = "") -> list[str]:
        listed = self._list(folder)
        paths = [*listed["common_prefixes"], *(each["path"] for each in listed["objects"])]
        return [posixpath.basename(path) for path in paths]

    def stats(self, folder: str) -> dict[str, Stat]:
        return {
            posixpath.basename(each["path"]): Stat(each["size"], each["last_modified"].timestamp())
            for each in self._list(folder)["objects"]
        }

    def sizes(self, paths: Iterable[str]) -> Mapping[str, int]:
        by_folder = defaultdict(list)
        found: dict[str, int] = {}
        for path in paths:
            by_folder[posixpath.dirname(path)].append(path)
        for folder, wanted in by_folder.items():
            if len(wanted) > 8:
                found |= {posixpath.join(folder, n): s.size for n, s in self.stats(folder).items()}
                continue
            for path in wanted:
                with self._wrapping_errors(), suppress(FileNotFoundError), self._client() as client:
                    found[path] = client.head(self._key(path))["size"]
        return found

    def open(self, path: str, *, whole: bool = False) -> pa.NativeFile:
        with self._client() as client:
            size = client.head(self._key(path))["size"]
        if size <= (_WHOLE_BYTES if whole else 1 << 18):
            return pa.BufferReader(self.get(path))
        return pa.PythonFile(_RangeReader(self, path, size), "r")

    def get(self, path: str, start: int | None = None, length: int = 0) -> bytes:
        with self._client() as client:
            if start is None:
                return bytes(client.get(self._key(path)).bytes())
            return bytes(client.get_range(self._key(path), start=start, length=length))

    def put(self, path: str, data: pa.Buffer | bytes) -> None:
        with self._wrapping_errors(), self._client() as client:
            client.put(self._key(path), bytes(data), use_multipart=False)

    def publish(self, path: str, data: bytes) -> None:
        self.put(path, data)

    def adopt(self, other: Store, path: str, new_path: str) -> None:
        with self._wrapping_errors(), self._client() as client:
            if isinstance(other, S3Store) and other.bucket == self.bucket:
                client.copy(other._key(path), self._key(new_path))
            else:
                self.put(new_path, other.get(path))

    def sync(self, paths: Iterable[str]) -> None:
        """A put is durable. But after a lease has expired, the table may have been deleted."""
        leases.require_unexpired(self)

    def delete(self, paths: Iterable[str]) -> None:
        inside = [p for p in paths if "://" not in p and not {"", ".."} & set(p.split("/"))]
        if not inside:
            return
        keys = [self._key(path) for path in inside]
        with self._wrapping_errors():
            # obstore does not retry a bulk delete whose connection was closed.
            for _ in range(2):
                with suppress(S3Failure), self._client() as client:
                    client.delete(keys)
                    return
            with self._client() as client:
                client.delete(keys)

    def remove_if_empty(self, folder: str = "") -> bool:
        return set(self.names(folder)) <= {OURS}  # our leases are deleted when we release them

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        return leases.hold(self, name, shared=shared, wait=wait)

    def is_locked(self, name: str) -> bool:
        return leases.is_held(self, name)

    def _key(self, path: str) -> str:
        return posixpath.join(self.prefix, path).rstrip("/")

    def _list(self, folder: str) -> Any:
        with self._wrapping_errors(), self._client() as client:
            return client.list_with_delimiter(self._key(folder) or None)

    @contextmanager
    def _client(self) -> Iterator[obstore.store.S3Store]:
        try:
            yield cached_client(self.bucket, client_settings())
        except (BaseError, FileNotFoundError) as error:
            # The body of an error quotes the request, with its token, so only the code is used.
            code = re.search(
                r"<Code>(\w+)</Code>|status code: (\d+ [A-Za-z ]+)(?!.*<Code>)", str(error), re.S
            )
            cause = (code[1] or code[2]) if code else "it does not answer"
            if isinstance(error, FileNotFoundError) and cause != "NoSuchBucket":
                raise FileNotFoundError(errno.ENOENT, "No such object") from None
            raise S3Failure(cause) from None

    @contextmanager
    def _wrapping_errors(self) -> Iterator[None]:
        try:
            yield
        except S3Failure as error:
            raise Error(f"cannot use {self}: {error.cause}", remedy=error.remedy) from error
        except OSError as error:
            raise Error(
                f"cannot use {self}: {error.strerror}", remedy="run the command again"
            ) from error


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
        return self._store.get(self._path, self._at - length, length) if length > 0 else b""
