"""A closed log on disk, in the static layout: a folder, a zip, or a folder of numbered zips."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import trio

from ctingest import Error, UsageError, disk
from ctingest_ct_source.loglists.parse import LogListEntry, parse_element
from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.model.tree_head import parse_checkpoint
from ctingest_ct_source.net.http import (
    INFLATION,
    MAX_REPLY,
    FetchError,
    FetchErrorKind,
    TooLarge,
    inflate,
)

ZIP_ENTRIES = 1 << 24

_NUMBERED = re.compile(r"([0-9]+)\.zip", re.IGNORECASE)
_TILE = re.compile(r"tile/(data|[0-2])/([x0-9/]+)")
# The index of a full zip takes about 60 MB.
_OPEN_ZIPS = 3
_COPY_AGAIN = "compare the archive with its original, and copy what differs again"
_UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


def archive_path(text: str) -> Path | None:
    """The path that `--log` means, if it means one and not a URL."""
    if text.lower().startswith("file://"):
        return Path(unquote(text[7:]))
    if "://" in text:
        return None
    path = Path(os.path.expanduser(text))
    looks_like_a_path = text.startswith((".", "/", "~")) or text.lower().endswith(".zip")
    return path if looks_like_a_path or os.path.exists(path) else None


class Archive:
    def __init__(self, path: Path, max_reply: int = MAX_REPLY) -> None:
        self.path, self._max_reply = path, max_reply
        self._open: dict[Path, tuple[zipfile.ZipFile, str]] = {}
        try:
            self._is_folder = path.is_dir() and (path / "checkpoint").is_file()
            found = [] if self._is_folder else sorted(path.iterdir()) if path.is_dir() else [path]
            self._zips = [p for p in found if p == path or _NUMBERED.fullmatch(p.name)]
            path.stat()
        except OSError as error:
            raise UsageError(
                f"cannot read the archive {path}: {error.strerror}",
                remedy=disk.remedy_for(error, "check --log"),
            ) from None
        names = ((_NUMBERED.fullmatch(p.name), p) for p in self._zips)
        self._numbered = {int(name[1]): p for name, p in names if name}

    def listing(self) -> LogListEntry:
        """The log that this is a copy of, from `log.v3.json` or else the checkpoint's origin."""
        name = "checkpoint"
        try:
            origin = parse_checkpoint(self.read(name)).origin.decode()
            try:
                element = json.loads(self.read(name := "log.v3.json"))
            except FetchError as error:
                if error.kind is not FetchErrorKind.ABSENT:
                    raise
                name, element = "checkpoint", {"monitoring_url": origin}
            return parse_element(element)
        except FetchError as error:
            if error.kind is not FetchErrorKind.ABSENT:
                raise Error(f"{self.path}: {error}", remedy=error.remedy) from None
            raise Error(
                f"{self.path} is not a log's archive ({error})",
                remedy="give a folder or a zip that has checkpoint, log.v3.json and tile/",
            ) from None
        except (Malformed, ValueError, RecursionError) as error:
            cause = f"{name} in the archive {self.path} is invalid ({error})"
            raise Error(cause, remedy=_COPY_AGAIN) from None

    def absent(self, size: int) -> Iterator[tuple[int, int]]:
        """The spans of the zips that are not here."""
        start = 0
        for number in sorted(self._numbered) if size > ZIP_ENTRIES else ():
            yield start, min(number * ZIP_ENTRIES, size)
            start = (number + 1) * ZIP_ENTRIES
        if start:
            yield start, size

    async def get(self, name: str, timeout_share: float) -> bytes:
        await trio.lowlevel.checkpoint()
        return self.read(name)

    def read(self, name: str) -> bytes:
        limit = INFLATION * self._max_reply
        try:
            with self._member(name) as file:
                # What a zip says of a member's size may be false, so the reading itself is bounded.
                chunks = list(islice(iter(partial(file.read, 1 << 20), b""), (limit >> 20) + 1))
        except (FileNotFoundError, NotADirectoryError):
            reason = f"the archive has no {name}"
            raise FetchError(FetchErrorKind.ABSENT, reason, remedy=_COPY_AGAIN) from None
        except _UNREADABLE as error:
            reason = f"cannot read {name} in the archive: {error}"
            remedy = disk.remedy_for(error, _COPY_AGAIN)
            raise FetchError(FetchErrorKind.MALFORMED, reason, remedy=remedy) from None
        if sum(map(len, chunks)) > limit:
            raise TooLarge(f"{name} in the archive is", limit, self._max_reply)
        return inflate(b"".join(chunks), self._max_reply)

    def close(self) -> None:
        for file, _ in self._open.values():
            file.close()

    def _member(self, name: str) -> IO[bytes]:
        if self._is_folder:
            return (self.path / name).open("rb")
        for path in self._candidates(name):
            file, prefix = self._zip(path)
            try:
                return file.open(prefix + name)
            except KeyError:
                continue
        raise FileNotFoundError(name)

    def _candidates(self, name: str) -> list[Path]:
        """Up to three zips to try. A low-level tile is in one zip; other files are in all."""
        own = []
        if tile := _TILE.match(name):
            entries = 256 ** (1 if tile[1] == "data" else int(tile[1]) + 1)
            number = int(re.sub(r"\D", "", tile[2])) * entries // ZIP_ENTRIES
            own = [self._numbered[number]] if number in self._numbered else []
        return list(dict.fromkeys([*own, *reversed(self._open), *self._zips]))[:_OPEN_ZIPS]

    def _zip(self, path: Path) -> tuple[zipfile.ZipFile, str]:
        if path not in self._open:
            if len(self._open) >= _OPEN_ZIPS:
                self._open.pop(next(iter(self._open)))[0].close()
            try:
                file = zipfile.ZipFile(path)
            except zipfile.BadZipFile:
                raise zipfile.BadZipFile(f"{path.name} is truncated, or is not a zip") from None
            # A folder that was zipped by hand has its own name before every member's.
            tops = (n[:-10] for n in file.namelist() if n.rpartition("/")[2] == "checkpoint")
            self._open[path] = file, min(tops, key=len, default="")
        self._open[path] = self._open.pop(path)
        return self._open[path]
