"""Whole answers in one reply: CSV, JSON and crt.sh's form. One that is too long is refused."""

import hashlib
from collections.abc import Sized
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import msgspec
import pyarrow as pa

from ctingest import Client, UsageError, csv_line
from ctingest_search.seam import (
    NamesResult,
    Pattern,
    Row,
    SearchResult,
    as_csv,
    as_json,
    distinguished_name,
    name_parts,
    records,
)
from ctingest_serve.queries.search import Search, page_of, page_of_names

MOST_RESULTS = 100_000
# JavaScript reads an integer of up to 53 bits exactly.
_ID_DIGITS = 13
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Download:
    body: bytes
    complete: bool
    covers_since: str | None

    @classmethod
    def of(cls, found: SearchResult | NamesResult, body: bytes) -> Self:
        return cls(body, found.complete, found.covers_since)


class CrtshRow(msgspec.Struct):
    """A certificate as crt.sh gives it. Times are in UTC."""

    issuer_ca_id: int
    issuer_name: str
    common_name: str | None
    name_value: str
    id: int
    entry_timestamp: str | None
    not_before: str | None
    not_after: str | None
    serial_number: str | None


def all_certificates(search: Search, is_csv: bool, client: Client) -> Download:
    found, rows = _all_rows(search, client)
    if is_csv:
        return Download.of(found, "".join(f"{line}\n" for line in as_csv(rows)).encode())
    return Download.of(found, msgspec.json.encode(page_of(found, rows)))


def all_names(search: Search, is_csv: bool, client: Client) -> Download:
    found: NamesResult = search.run(client, format="names", unique=False, limit=MOST_RESULTS + 1)
    _require_whole(found.names)
    names = list(filter(search.keeps_name, found.names))
    if is_csv:
        lines = (f"{csv_line([name])}\n" for name in ("name", *names))
        return Download.of(found, "".join(lines).encode())
    return Download.of(found, msgspec.json.encode(page_of_names(found, names)))


def as_crtsh(search: Search, client: Client) -> Download:
    """One item for a certificate, from the first entry that holds it."""
    found, rows = _all_rows(search, client)
    firsts = {_identity(row): row for row in rows}
    names = sorted({name for row in firsts.values() for name in row["all_domains"] or () if name})
    hits = Pattern(search.patterns).names.hits(pa.array(names, pa.string()))
    matching = {names[at] for at in hits}
    items = [_crtsh_row(row, matching) for row in firsts.values()]
    return Download.of(found, msgspec.json.encode(items))


def _all_rows(search: Search, client: Client) -> tuple[SearchResult, list[Row]]:
    found: SearchResult = search.run(client, limit=MOST_RESULTS + 1, details=True)
    _require_whole(found.rows)
    return found, list(filter(search.keeps, records(found.rows.to_batches())))


def _require_whole(results: Sized) -> None:
    if len(results) > MOST_RESULTS:
        raise UsageError(
            f"there are over {MOST_RESULTS:,} results, too many for one reply",
            remedy="narrow the search, or page through /api/query/certs",
        )


def _identity(row: Row) -> str:
    return str(row["sha256"] or f"{row['source_url']} {row['cert_index']}")


def _crtsh_row(row: Row, matching: set[str]) -> CrtshRow:
    issuer, names = row["issuer_aggregated"] or "", list(filter(None, row["all_domains"] or ()))
    return CrtshRow(
        issuer_ca_id=_integer_id(issuer),
        issuer_name=distinguished_name(issuer),
        common_name=name_parts(row["subject_aggregated"] or "").get("CN"),
        name_value="\n".join([name for name in names if name in matching] or names),
        id=_integer_id(_identity(row)),
        entry_timestamp=(as_json(row)["seen"] or "").removesuffix("+00:00") or None,
        not_before=_time(row["not_before"]),
        not_after=_time(row["not_after"]),
        serial_number=row["serial_number"] and row["serial_number"].lower(),
    )


def _integer_id(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS], 16)


def _time(seconds: int | None) -> str | None:
    try:
        return None if seconds is None else (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]
    except OverflowError:
        return None
