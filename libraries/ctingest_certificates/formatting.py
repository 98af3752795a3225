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
_NAME_PART = re.compile(r"/(\w+)=(.*?)(?=/\w+=|$)")
_NAME_ORDER = ("C", "ST", "L", "O", "OU", "CN")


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


def pem_lines(as_der: bytes) -> list[str]:
    return ssl.DER_cert_to_PEM_cert(as_der).splitlines()


def name_parts(aggregated: str) -> dict[str, str]:
    return dict(_NAME_PART.findall(aggregated))


def distinguished_name(aggregated: str) -> str:
    """In the usual form and order, such as `C=US, O=Example, CN=R1`."""
    parts = name_parts(aggregated)
    return ", ".join(f"{key}={parts[key]}" for key in _NAME_ORDER if key in parts)


def short_name(issuer: str) -> str:
    """Its organisation, and its common name unless that says the same."""
    parts = name_parts(issuer)
    organization, common = parts.get("O", ""), parts.get("CN", "")
    if organization in common or not common:
        return str(common or organization or issuer)
    return f"{organization} ({common})"
