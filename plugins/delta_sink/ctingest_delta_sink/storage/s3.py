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
from datetime import timedelta
from functools import cache
from typing import Any

import obstore.store
import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from ctingest import Error, UsageError
from ctingest_delta_sink.storage import leases
from ctingest_delta_sink.storage.base import OURS, Stat, Store, checked_path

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
_CREDENTIALS = ("ACCESS_KEY_ID", "WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_")


class S3Failure(OSError):
    """`strerror` is the cause and the remedy, and has no part of the request in it."""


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
            raise UsageError(f"{shown} is not s3://BUCKET/PATH; keys belong in the AWS variables")
        return cls(bucket.lower(), "/".join(parts))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    @property
    def delta_uri(self) -> str:
        return str(self)

    @property
    def delta_options(self) -> dict[str, str]:
        options = {f"aws_{key}": value for key, value in _settings()}
        return options | {"aws_allow_http": "true", "conditional_put": "etag", "max_retries": "3"}

    def contains(self, other: Store) -> bool:
        return isinstance(other, S3Store) and f"{other}/".startswith(f"{self}/")

    def prepare(self) -> None:
        probe = f"{OURS}/probe-{uuid.uuid4().hex}"
        with self._failing():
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
                f"the store of {self} has no conditional put (If-None-Match), so two writers could "
                "overwrite each other's commits; use one that has"
            )

    def create(self, path: str, data: bytes) -> bool:
        with self._failing():
            return self._create(path, data)

    def _create(self, path: str, data: bytes) -> bool:
        with self._calling() as client:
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
                with self._failing(), suppress(FileNotFoundError), self._calling() as client:
                    found[path] = client.head(self._key(path))["size"]
        return found

    def open(self, path: str, *, whole: bool = False) -> pa.NativeFile:
        with self._calling() as client:
            size = client.head(self._key(path))["size"]
        if size <= (_WHOLE_BYTES if whole else 1 << 18):
            return pa.BufferReader(self.get(path))
        return pa.PythonFile(_Ranges(self, path, size), "r")

    def get(self, path: str, start: int | None = None, length: int = 0) -> bytes:
        with self._calling() as client:
            if start is None:
                return bytes(client.get(self._key(path)).bytes())
            return bytes(client.get_range(self._key(path), start=start, length=length))

    def put(self, path: str, data: pa.Buffer | bytes) -> None:
        with self._failing(), self._calling() as client:
            client.put(self._key(path), bytes(data), use_multipart=False)

    def publish(self, path: str, data: bytes) -> None:
        self.put(path, data)

    def adopt(self, other: Store, path: str, new_path: str) -> None:
        with self._failing(), self._calling() as client:
            if isinstance(other, S3Store) and other.bucket == self.bucket:
                client.copy(other._key(path), self._key(new_path))
            else:
                self.put(new_path, other.get(path))

    def sync(self, paths: Iterable[str]) -> None:
        """A put is durable. But one made after a lease ran out may be in a table that has gone."""
        leases.require_all(self)

    def delete(self, paths: Iterable[str]) -> None:
        inside = [p for p in paths if "://" not in p and not {"", ".."} & set(p.split("/"))]
        # obstore does not repeat a bulk delete whose connection was closed under it.
        for tries_left in (2, 1, 0) if inside else ():
            with self._failing(), suppress(*[S3Failure] * tries_left), self._calling() as client:
                client.delete([self._key(path) for path in inside])
                break

    def remove_if_empty(self, folder: str = "") -> bool:
        return set(self.names(folder)) <= {OURS}  # our own leases go when we let go of them

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        return leases.hold(self, name, shared=shared, wait=wait)

    def is_locked(self, name: str) -> bool:
        return leases.is_held(self, name)

    def _key(self, path: str) -> str:
        return posixpath.join(self.prefix, path).rstrip("/")

    def _list(self, folder: str) -> Any:
        with self._failing(), self._calling() as client:
            return client.list_with_delimiter(self._key(folder) or None)

    @contextmanager
    def _calling(self) -> Iterator[obstore.store.S3Store]:
        try:
            yield _client(self.bucket, _settings())
        except (BaseError, FileNotFoundError) as error:
            # The body of an error repeats the request, token and all. Its code says enough.
            code = re.search(
                r"<Code>(\w+)</Code>|status code: (\d+ [A-Za-z ]+)(?!.*<Code>)", str(error), re.S
            )
            cause = (code[1] or code[2]) if code else "it does not answer"
            if isinstance(error, FileNotFoundError) and cause != "NoSuchBucket":
                raise FileNotFoundError(errno.ENOENT, "No such object") from None
            remedy = _REMEDIES.get(cause, "check AWS_ENDPOINT_URL and AWS_REGION, or try later")
            raise S3Failure(errno.EIO, f"{cause}; {remedy}") from None

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot use {self}: {error.strerror}") from error


def _settings() -> tuple[tuple[str, str], ...]:
    """What both S3 clients are told, beyond the variables that each reads for itself."""
    # Both clients read these too, and panic at the line end that a file from Windows leaves.
    for name, value in os.environ.items():
        if name.startswith("AWS_") and value != value.strip():
            os.environ[name] = value.strip()
        if name.startswith("AWS_") and not value.strip().isprintable():
            raise UsageError(f"{name} has a control character in it; set it again")
    variable = {k[4:]: v for k, v in os.environ.items() if k.startswith("AWS_") and v}
    if variable.get("EC2_METADATA_DISABLED", "").lower() == "true" and not any(
        name.startswith(_CREDENTIALS) for name in variable
    ):
        raise UsageError("S3 needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    settings = {
        "region": variable.get("REGION") or variable.get("DEFAULT_REGION") or "us-east-1",
        "endpoint": variable.get("ENDPOINT_URL_S3")
        or variable.get("ENDPOINT_URL")
        or variable.get("ENDPOINT"),
        "access_key_id": variable.get("ACCESS_KEY_ID"),
        "secret_access_key": variable.get("SECRET_ACCESS_KEY"),
    }
    if not re.fullmatch(r"https?://[^/\s]+\S*", settings["endpoint"] or "http://unset"):
        raise UsageError("AWS_ENDPOINT_URL is not a URL; write it as https://HOST:PORT")
    return tuple((key, value) for key, value in settings.items() if value)


@cache
def _client(bucket: str, settings: tuple[tuple[str, str], ...]) -> obstore.store.S3Store:
    config: Any = dict(settings)
    return obstore.store.S3Store(
        bucket,
        config=config,
        client_options={
            "allow_http": True,
            "timeout": timedelta(minutes=5),
            "read_timeout": timedelta(seconds=30),
        },
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
    )


class _Ranges(io.RawIOBase):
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
