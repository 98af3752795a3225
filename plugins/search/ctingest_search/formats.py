"""The output formats. The framework escapes any control characters in the lines."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from ctingest import csv_line, wrap
from ctingest_certificates.formatting import Row, pem_lines, short_name, time_text, validity_text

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
"""Those that a default table stores."""
DETAILS = pa.schema(
    {
        "subject_aggregated": pa.string(),
        "fingerprint": pa.string(),
        "is_ca": pa.bool_(),
        "source_name": pa.string(),
    }
)
"""The columns that `--details` adds."""

_NAMES_SHOWN = 5
_SEQUENCE = b"\x30"
_KINDS = {"PrecertLogEntry": "precert", None: ""}


def schema_of(with_details: bool) -> pa.Schema:
    """The columns of a result."""
    return pa.schema([*SCHEMA, *DETAILS]) if with_details else SCHEMA


def as_arrow(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches(
        [each.select(schema.names).cast(schema) for each in batches], schema
    )


def as_json(row: Row) -> dict[str, Any]:
    seen = None if row["seen"] is None else time_text(row["seen"], "microseconds") or ""
    details = {name: row[name] for name in DETAILS.names if name in row}
    return {**{name: row.get(name) for name in SCHEMA.names}, "seen": seen, **details}


def as_csv(rows: Iterable[Row]) -> Iterator[str]:
    yield ",".join(SCHEMA.names)
    for row in rows:
        cells = as_json(row)
        for name in ("all_domains", "ip_addresses"):
            cells[name] = " ".join(filter(None, cells[name] or ()))
        for name in ("not_before", "not_after"):
            cells[name] = validity_text(cells[name])
        yield csv_line(cells[name] for name in SCHEMA.names)


def as_json_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (json.dumps(as_json(row)) for row in rows)


def as_pem(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        if (row["as_der"] or b"").startswith(_SEQUENCE):
            yield from pem_lines(row["as_der"])
        else:  # a reader of PEM skips other text
            yield f"# Entry {row['cert_index']} of {row['source_url']} has no certificate"


def as_table(rows: Iterable[Row]) -> Iterator[str]:
    """Widths are fixed, so that results can be printed as they come. Names get their own lines."""
    is_empty = True
    for row in rows:
        layout = "{:19}  {:10}  {:7}  " + ("{:>4}  " if "logs" in row else "")
        if is_empty:
            is_empty = False
            yield layout.format("LOGGED (UTC)", "EXPIRES", "KIND", "LOGS") + "ISSUER"
        cells = layout.format(
            (time_text(row["seen"], "microseconds") or "")[:19].replace("T", " "),
            (validity_text(row["not_after"]) or "")[:10],
            _KINDS.get(row["update_type"], "cert"),
            row.get("logs"),
        )
        first, *rest = wrap([cells[:-1], short_name(row["issuer_aggregated"] or "")])
        yield first.rstrip()
        listed = [*_first_few(row["all_domains"] or ()), *_first_few(row.get("ip_addresses") or ())]
        names = dict.fromkeys(listed)
        entry = f"(entry {row['cert_index']} of", f"{row['source_url']})"
        yield from wrap(rest, indent="  ")
        yield from wrap([*names, *entry], indent="  ")
    if is_empty:
        yield "No certificate matches."


def _first_few(names: Iterable[str | None]) -> list[str]:
    distinct = list(filter(None, dict.fromkeys(names)))
    if len(distinct) > _NAMES_SHOWN:
        distinct[_NAMES_SHOWN:] = [f"+{len(distinct) - _NAMES_SHOWN} more"]
    return distinct
