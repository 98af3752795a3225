"""The output formats. The framework escapes any control characters in the lines."""

import json
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from ctingest import csv_line, wrap

SCHEMA = pa.schema(
    {
        "source_url": pa.string(),
        "cert_index": pa.int64(),
        "seen": pa.timestamp("us", "UTC"),
        "update_type": pa.string(),
        "all_domains": pa.list_(pa.string()),
        "issuer_aggregated": pa.string(),
        "serial_number": pa.string(),
        "not_before": pa.int64(),
        "not_after": pa.int64(),
        "sha256": pa.string(),
        "ip_addresses": pa.list_(pa.string()),
    }
)
COLUMNS: list[str] = SCHEMA.names[:-1]
"""Those that a default table stores, and that CSV has."""
DETAILS = pa.schema(
    {
        "subject_aggregated": pa.string(),
        "fingerprint": pa.string(),
        "is_ca": pa.bool_(),
        "source_name": pa.string(),
    }
)
"""The columns that `--details` adds."""

Row = Mapping[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMES_SHOWN = 5
_SEQUENCE = b"\x30"
_NAME_PART = re.compile(r"/(\w+)=(.*?)(?=/\w+=|$)")
_NAME_ORDER = ("C", "ST", "L", "O", "OU", "CN")
_KINDS = {"PrecertLogEntry": "precert", None: ""}


def records(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    """With `seen` in microseconds, since another program's value need not fit a datetime."""
    for batch in batches:
        if (at := batch.schema.get_field_index("seen")) >= 0:
            batch = batch.set_column(at, "seen", batch["seen"].cast(pa.int64()))
        yield from batch.to_pylist()


def as_arrow(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches(
        [each.select(schema.names).cast(schema) for each in batches], schema
    )


def as_json(row: Row) -> dict[str, Any]:
    seen = None if row["seen"] is None else _time(row["seen"], "microseconds")
    details = {name: row[name] for name in DETAILS.names if name in row}
    return {**{name: row.get(name) for name in SCHEMA.names}, "seen": seen, **details}


def as_csv(rows: Iterable[Row]) -> Iterator[str]:
    yield ",".join(COLUMNS)
    for row in rows:
        cells = as_json(row) | {"all_domains": " ".join(filter(None, row["all_domains"] or ()))}
        yield csv_line(cells[name] for name in COLUMNS)


def as_json_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (json.dumps(as_json(row)) for row in rows)


def as_pem(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        if (row["as_der"] or b"").startswith(_SEQUENCE):
            yield from pem_lines(row["as_der"])
        else:  # a reader of PEM skips other text
            yield f"# Entry {row['cert_index']} of {row['source_url']} has no certificate"


def pem_lines(as_der: bytes) -> list[str]:
    return ssl.DER_cert_to_PEM_cert(as_der).splitlines()


def as_table(rows: Iterable[Row]) -> Iterator[str]:
    """Widths are fixed, so that results can be printed as they come. Names get their own lines."""
    layout = "{:19}  {:10}  {:7}  "
    is_empty = True
    for row in rows:
        if is_empty:
            is_empty = False
            yield layout.format("LOGGED (UTC)", "EXPIRES", "KIND") + "ISSUER"
        cells = layout.format(
            _time(row["seen"], "microseconds")[:19].replace("T", " "),
            _time(row["not_after"], "seconds")[:10],
            _KINDS.get(row["update_type"], "cert"),
        )
        first, *rest = wrap([cells[:-1], short_name(row["issuer_aggregated"] or "")])
        yield first.rstrip()
        listed = [*(row["all_domains"] or ()), *(row.get("ip_addresses") or ())]
        names = list(filter(None, dict.fromkeys(listed)))
        if len(names) > _NAMES_SHOWN:
            names[_NAMES_SHOWN:] = [f"+{len(names) - _NAMES_SHOWN} more"]
        entry = f"(entry {row['cert_index']} of", f"{row['source_url']})"
        yield from wrap(rest, indent="  ")
        yield from wrap([*names, *entry], indent="  ")
    if is_empty:
        yield "No certificate matches."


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


def _time(since_epoch: int | None, unit: str) -> str:
    if since_epoch is None:
        return ""
    try:
        return (_EPOCH + timedelta(**{unit: since_epoch})).isoformat(timespec="milliseconds")
    except OverflowError:
        return ""
