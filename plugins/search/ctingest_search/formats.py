"""How results are printed. The core escapes whatever could drive a terminal."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

COLUMNS = [
    "source_url",
    "cert_index",
    "seen",
    "update_type",
    "all_domains",
    "issuer_aggregated",
    "serial_number",
    "not_before",
    "not_after",
    "sha256",
]

Row = Mapping[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMES_SHOWN = 5


def as_json(row: Row) -> dict[str, Any]:
    return {**{name: row[name] for name in COLUMNS}, "seen": _time(row["seen"], "microseconds")}


def as_csv(rows: Iterable[Row]) -> Iterator[str]:
    yield ",".join(COLUMNS)
    for row in rows:
        cells = as_json(row) | {"all_domains": " ".join(filter(None, row["all_domains"]))}
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(map(_inert, cells.values()))
        yield line.getvalue()


def as_table(rows: Iterable[Row]) -> Iterator[str]:
    """Widths are fixed, so that results can be printed as they come."""
    layout = "{:19}  {:10}  {:7}  {:28.28}  {}"
    number = 0
    for number, row in enumerate(rows, 1):
        if number == 1:
            yield layout.format("LOGGED (UTC)", "EXPIRES", "KIND", "ISSUER", "NAMES (ENTRY)")
        names, issuer = list(filter(None, row["all_domains"])), row["issuer_aggregated"] or ""
        more = [f"+{len(names) - _NAMES_SHOWN} more"] * (len(names) > _NAMES_SHOWN)
        yield layout.format(
            _time(row["seen"], "microseconds")[:19].replace("T", " "),
            _time(row["not_after"], "seconds")[:10],
            "precert" if row["update_type"] == "PrecertLogEntry" else "cert",
            issuer.partition("/CN=")[2].partition("/")[0] or issuer,
            f"{' '.join(names[:_NAMES_SHOWN] + more)} ({row['source_url']} {row['cert_index']})",
        )
    if not number:
        yield "No certificate matches."


def _time(since_epoch: int | None, unit: str) -> str:
    try:
        return (_EPOCH + timedelta(**{unit: since_epoch or 0})).isoformat(timespec="milliseconds")
    except OverflowError:
        return ""


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that begins like a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        else cell
    )
