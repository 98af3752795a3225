"""The `jsonl` plugin: `jsonl:FILE` appends one JSON object a row, and `jsonl:-` prints them."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import ctingest
from ctingest import disk

if TYPE_CHECKING:
    import pyarrow as pa


@ctingest.hookimpl
def ctingest_sink(url: str) -> ctingest.Sink | None:
    if not url.startswith("jsonl:"):
        return None
    target = url.removeprefix("jsonl:")
    if not target:
        raise ctingest.UsageError(
            "jsonl: names no file", remedy="write jsonl:FILE, or jsonl:- for a pipe"
        )
    return StdoutSink() if target == "-" else FileSink(Path(os.path.expanduser(target)))


def lines(batch: pa.Table) -> bytes:
    """Times are ISO 8601, and bytes are base64."""
    import msgspec

    return msgspec.json.Encoder().encode_lines(batch.to_pylist())


class StdoutSink:
    uses_stdout = True

    def write(self, batch: pa.Table) -> None:
        rest = memoryview(lines(batch))
        while rest:  # with PYTHONUNBUFFERED, a write may take only a part
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()


class FileSink:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def identity(self) -> Path | str:
        """A ledger beside the file works for every user, but needs a folder that we can write."""
        file = Path(os.path.realpath(self._path))
        if file.parent.is_dir() and not (file.parent / ".ctingest").is_dir():
            try:
                tempfile.TemporaryFile(dir=file.parent).close()
            except OSError as error:
                # Other errors may pass, and must not change which ledger is used.
                if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT):
                    return str(file)
        return file

    def exists(self) -> bool:
        return self._path.exists()

    def check_writable(self) -> None:
        remedy = "give jsonl: the path of a file that you can write"
        if self._path.is_dir():
            raise ctingest.Error(f"{self._path} is a folder", remedy=remedy)
        disk.check_writable(self._path, remedy)

    def is_empty(self) -> bool:
        return not self._path.exists() or (self._path.is_file() and self._path.stat().st_size == 0)

    def write(self, batch: pa.Table) -> None:
        data = lines(batch)
        disk.make_folder(self._path.parent)
        with self._path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # another run may be appending too
            _repair_last_line(file, data[: data.find(b":") + 1])
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        disk.fsync(self._path.parent)


def _repair_last_line(file: BinaryIO, opening: bytes) -> None:
    """Remove a partial row that a crash left, as it is sent again. Any other line is ended.

    `opening` is how each row begins, with the name of the first column.
    """
    size = start = file.seek(0, os.SEEK_END)
    while start:
        file.seek(low := max(0, start - (1 << 16)))
        start = low + (found := file.read(start - low).rfind(b"\n") + 1)
        if found:
            break
    file.seek(start)
    if start == size:
        return
    is_ours = opening.startswith(first := file.read(len(opening)))
    if opening and is_ours and not _is_json(first + file.read()):
        file.truncate(start)
    else:
        file.write(b"\n")


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
