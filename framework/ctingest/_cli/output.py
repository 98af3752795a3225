"""Printing a command's report."""

import io
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import islice

from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.redaction import redact
from ctingest._base.text import printable
from ctingest._plugin.command import Report

# A call of the encoder costs as much as several small items.
_ITEMS_AT_ONCE = 64


def print_report(report: Report, *, as_json: bool) -> int:
    """Print the output and then any failure, and return 1 if there was one."""
    failure = report.failure
    data = {**report.data, "error": redact(str(failure))} if failure else report.data
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if sys.stdout is not None and report.binary is not None and not as_json:
            sys.stdout.buffer.write(report.binary)
            sys.stdout.flush()
        elif sys.stdout is not None:
            lines = (f"{printable(line)}\n" for line in report.lines)
            sys.stdout.writelines(_json_chunks(data) if as_json else lines)
            sys.stdout.flush()
        if sys.stdout is not None:
            report.on_output()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        discard_stdout()
    except OSError as error:
        discard_stdout()
        cause = f"cannot write the output: {error.strerror}"
        failure = failure or Error(cause, remedy="redirect it elsewhere")
    if failure:
        logger.error("%s", failure)
    return 1 if failure else 0


def discard_stdout() -> None:
    """Keep Python's flush at exit from failing again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _json_chunks(data: Mapping[str, object]) -> Iterator[str]:
    """One JSON object. An iterator is written in parts, so that memory stays bounded."""
    encode = json.JSONEncoder(default=_as_dict).encode
    # Encoded first, so that a value which is not JSON fails before anything is printed.
    encoded = {key: encode(value) for key, value in data.items() if not isinstance(value, Iterator)}
    yield "{"
    for position, (key, value) in enumerate(data.items()):
        yield f"{', ' if position else ''}{encode(key)}: "
        if isinstance(value, Iterator):
            yield "["
            separator = ""
            while items := list(islice(value, _ITEMS_AT_ONCE)):
                yield separator + encode(items)[1:-1]
                separator = ", "
            yield "]"
        else:
            yield encoded[key]
    yield "}\n"


def _as_dict(value: object) -> dict[str, object]:
    kind: type = type(value)
    return {name: getattr(value, name) for name in _field_names(kind)}


@cache
def _field_names(kind: type) -> list[str]:
    if not is_dataclass(kind):
        raise TypeError(f"an object of type {kind.__name__} cannot be written as JSON")
    return [field.name for field in fields(kind)]
