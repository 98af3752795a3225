"""A stored row's values as Python objects and as text."""

import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

Row = Mapping[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAME_KEY = re.compile(r"/(C|CN|L|O|OU|ST)=")
_NAME_ORDER = ("C", "ST", "L", "O", "OU", "CN")
_NEEDS_QUOTES = re.compile(r'[=",+;<>]|^[ #]| $')
# A backslash that begins \xNN already stands for a byte.
_NEEDS_ESCAPE = re.compile(r'"|\\(?!x[0-9a-f]{2})')


def records(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    """With `seen` in microseconds, since another program's value need not fit a datetime."""
    for batch in batches:
        if (at := batch.schema.get_field_index("seen")) >= 0:
            batch = batch.set_column(at, "seen", batch["seen"].cast(pa.int64()))
        yield from batch.to_pylist()


def time_text(since_epoch: float | None, unit: str) -> str | None:
    with suppress(OverflowError):
        if since_epoch is not None:
            return (_EPOCH + timedelta(**{unit: since_epoch})).isoformat(timespec="milliseconds")
    return None


def validity_text(seconds: int | None) -> str | None:
    """`not_before` or `not_after` in ISO 8601. None for 0, which stands for an unreadable date."""
    text = time_text(seconds or None, "seconds")
    return text and f"{text[:19]}+00:00"


def pem_lines(as_der: bytes) -> list[str]:
    return ssl.DER_cert_to_PEM_cert(as_der).splitlines()


def name_parts(aggregated: str) -> dict[str, str]:
    """The attributes of an aggregated column, which escapes nothing.

    Its keys are sorted and each is there once, so one that is out of order is part of a value.
    """
    parts: dict[str, str] = {}
    current, (_, *pieces) = "", _NAME_KEY.split(aggregated)
    for key, value in zip(pieces[::2], pieces[1::2], strict=True):
        if key > current:
            current, parts[key] = key, value
        else:
            parts[current] += f"/{key}={value}"
    return parts


def quoted(value: str) -> str:
    return '"' + _NEEDS_ESCAPE.sub(r"\\\g<0>", value) + '"'


def attribute_text(key: str, value: str) -> str:
    """`O=Example`, with quotes if the value could be taken for more than one attribute."""
    return f"{key}={quoted(value) if _NEEDS_QUOTES.search(value) else value}"


def usual_order(parts: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(key, parts[key]) for key in _NAME_ORDER if key in parts]


def distinguished_name(aggregated: str) -> str:
    """In the usual form and order, such as `C=US, O="Example, Inc.", CN=R1`."""
    return ", ".join(attribute_text(*each) for each in usual_order(name_parts(aggregated)))


def short_name(issuer: str) -> str:
    """Its organisation, and its common name unless that says the same.

    A name in which a value imitates an attribute is given in full, so that nothing is hidden.
    """
    parts = name_parts(issuer)
    if any(map(_NAME_KEY.search, parts.values())):
        return distinguished_name(issuer)
    organization, common = parts.get("O", ""), parts.get("CN", "")
    if organization in common or not common:
        return str(common or organization or issuer)
    return f"{organization} ({common})"
