"""Printing a command's report."""

import io
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TextIO

from ctingest._base.console import logger
from ctingest._base.errors import Error, StdoutClosed
from ctingest._base.redaction import redact
from ctingest._base.text import printable
from ctingest._cli.interrupts import Interrupts
from ctingest._plugin.command import Report

# Encoding and writing items one by one takes twice as long.
_BATCH_SIZE = 32


class Output:
    """The standard output of one command. As JSON it is one object, wherever the command fails."""

    def __init__(self) -> None:
        self._interrupts = Interrupts()
        self._has_begun = False
        self._rest: str | None = None
        """While the object is open: the text that makes it valid up to its last keys."""

    def print_report(self, report: Report, *, as_json: bool) -> int:
        """Print the output and then any failure, and return 1 if there was one."""
        failure = report.failure
        try:
            if sys.stdout is not None:
                with self._interrupts.between_writes():
                    self._print(report, as_json)
                report.on_output()
        except _CannotWrite as error:
            failure = failure or error
        except StdoutClosed:  # the reader has seen enough, as `head` does
            discard_stdout()
        if failure:
            logger.error("%s", failure)
        return 1 if failure else 0

    def print_failure(self, failure: Error | str, *, as_json: bool) -> None:
        """End the object that is open, or print one if nothing has been printed."""
        if as_json and not self._has_begun:
            self._rest = "{"
        if self._rest is not None and sys.stdout is not None:
            with suppress(_CannotWrite, StdoutClosed):
                self._write(self._rest + _error_member(failure) + "}\n", flush=True)

    @cached_property
    def _stdout(self) -> TextIO:
        if isinstance(stdout := sys.stdout, io.TextIOWrapper):
            stdout.reconfigure(errors="backslashreplace")
            if isinstance(stdout.buffer, io.FileIO):
                # Under PYTHONUNBUFFERED, Python drops the rest of a write that a signal cuts short.
                return open(stdout.fileno(), "w", 1, stdout.encoding, stdout.errors, closefd=False)
        return stdout

    def _print(self, report: Report, as_json: bool) -> None:
        if as_json:
            self._print_object(report.fields(), report.failure)
        elif report.binary is not None:
            self._write(report.binary)
        else:
            for line in report.lines:
                self._write(f"{printable(line)}\n")
        self._write("", flush=True)

    def _print_object(self, data: Mapping[str, object], failure: Error | str | None) -> None:
        """An iterator is written a few items at a time, so that memory stays bounded."""
        # These come last, since a failure on the way decides them.
        last = {key: data[key] for key in ("complete", "error") if key in data}
        not_complete = '"complete": false, ' if "complete" in last else ""
        # Encoded first, so that a value which is not JSON fails before anything is printed.
        members = [
            (f"{_encode(key)}: ", value if isinstance(value, Iterator) else _encode(value))
            for key, value in data.items()
            if key not in last
        ]
        ending = not_complete + _error_member(failure) if failure else _encode(last)[1:-1]
        self._write("{", rest=not_complete)
        separator = ""
        for key, value in members:
            if isinstance(value, str):
                self._write(separator + key + value, rest=f", {not_complete}")
            else:
                self._print_array(separator + key, value, rest=f", {not_complete}")
            separator = ", "
        self._write(f"{separator if ending else ''}{ending}}}\n")

    def _print_array(self, key: str, items: Iterator[object], rest: str) -> None:
        self._write(f"{key}[", rest=(in_array := f"]{rest}"))
        separator = ""
        for batch in _batches(items):
            self._write(separator + _encode(_to_builtins(batch))[1:-1], rest=in_array)
            separator = ", "
        self._write("]", rest=rest)

    def _write(self, data: str | bytes, rest: str | None = None, *, flush: bool = False) -> None:
        with self._interrupts:
            self._has_begun, self._rest = True, rest
            try:
                if isinstance(data, bytes):
                    self._stdout.buffer.write(data)
                else:
                    self._stdout.write(data)
                if flush:
                    self._stdout.flush()
            except OSError as error:
                discard_stdout()
                if isinstance(error, BrokenPipeError):
                    raise StdoutClosed from None
                cause = f"cannot write the output: {error.strerror}"
                raise _CannotWrite(cause, remedy="redirect it elsewhere") from None


class _CannotWrite(Error):
    pass


def discard_stdout() -> None:
    """Keep Python's flush at exit from failing again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _batches(items: Iterator[object]) -> Iterator[list[object]]:
    while True:
        batch: list[object] = []
        try:
            batch.extend(islice(items, _BATCH_SIZE))
        finally:  # the items that came before a failure are printed too
            if batch:
                yield batch
        if len(batch) < _BATCH_SIZE:
            return


def _error_member(failure: Error | str) -> str:
    return f'"error": {_encode(redact(str(failure)))}'


def _to_builtins(value: object) -> object:
    import msgspec  # here, since it is slow to import and most output is text

    # The hook is for subclasses that only `json` accepts, such as NumPy's float.
    return msgspec.to_builtins(value, enc_hook=lambda other: json.loads(json.dumps(other)))


# Unlike msgspec's encoder, this one escapes all that is not ASCII, so any terminal can show it.
_encode = json.JSONEncoder(default=_to_builtins).encode
