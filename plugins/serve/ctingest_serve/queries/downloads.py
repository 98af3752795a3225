"""Whole answers in one reply: CSV, JSON and crt.sh's form. One that is too long is refused.

Each is written to a file before any of it is sent, so that a failure is an error, and never a
shorter answer.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import BinaryIO

import msgspec
import pyarrow as pa

from ctingest import Client, Error, UsageError, csv_line, disk
from ctingest_certificates.formatting import Row, distinguished_name, name_parts, records
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_search.formats import as_csv, as_json
from ctingest_search.results import NamesResult, SearchResult, StreamedResult
from ctingest_serve.queries.search import Search, certificate_of, page_of, page_of_names

MOST_RESULTS = 100_000
# JavaScript reads an integer of up to 53 bits exactly.
_ID_DIGITS = 13
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


Writer = Callable[[BinaryIO, Client], SearchResult | NamesResult]


@dataclass(frozen=True)
class Download:
    complete: bool
    covers_since: str | None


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


def save(write: Writer, path: str, client: Client) -> Download:
    """Write an answer to a file that the server has created."""
    with using_temporary_files(), open(path, "r+b") as file:
        found = write(file, client)
    return Download(found.complete, found.covers_since)


@contextmanager
def using_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = disk.remedy_for(error, "narrow the search")
        raise Error(f"cannot prepare the download: {error.strerror}", remedy=remedy) from None


def all_certificates(search: Search, is_csv: bool, file: BinaryIO, client: Client) -> SearchResult:
    with _all_rows(search, client) as (found, batches):
        rows = (row for batch in batches for row in batch)
        if is_csv:
            file.writelines(f"{line}\n".encode() for line in as_csv(rows))
        else:
            # A quotation mark inside a value is escaped, so this finds the key.
            before, key, after = msgspec.json.encode(page_of(found, [])).partition(b'"results":[')
            items = (msgspec.json.encode(certificate_of(row)) for row in rows)
            _write_items(file, before + key, items, after)
    return found


def all_names(search: Search, is_csv: bool, file: BinaryIO, client: Client) -> NamesResult:
    found: NamesResult = search.run(client, format="names", unique=False, limit=MOST_RESULTS + 1)
    _require_whole(len(found.names))
    names = list(filter(search.keeps_name, found.names))
    if is_csv:
        file.writelines(f"{csv_line([name])}\n".encode() for name in ("name", *names))
    else:
        file.write(msgspec.json.encode(page_of_names(found, names)))
    return found


def as_crtsh(search: Search, file: BinaryIO, client: Client) -> SearchResult:
    """One item for a certificate, from the first entry that holds it, which is found last."""
    pattern, offsets = Pattern(search.patterns), {}
    with _all_rows(search, client) as (found, batches), tempfile.TemporaryFile() as items:
        for rows in batches:
            names = list({name for row in rows for name in row["all_domains"] or () if name})
            matching = {names[at] for at in pattern.names.hits(pa.array(names, pa.string()))}
            for row in rows:
                offsets[_identity(row)] = items.tell()
                items.write(msgspec.json.encode(_crtsh_row(row, matching)) + b"\n")

        def item_at(offset: int) -> bytes:
            items.seek(offset)
            return items.readline()[:-1]

        _write_items(file, b"[", map(item_at, offsets.values()), b"]")
    return found


@contextmanager
def _all_rows(search: Search, client: Client) -> Iterator[tuple[SearchResult, Iterator[list[Row]]]]:
    found: StreamedResult = search.run(client, limit=MOST_RESULTS + 1, details=True, streamed=True)

    def batches() -> Iterator[list[Row]]:
        count = 0
        for batch in found.batches:
            _require_whole(count := count + len(batch))
            yield list(filter(search.keeps, records([batch])))

    with closing(found.batches):
        yield found.about, batches()


def _require_whole(count: int) -> None:
    if count > MOST_RESULTS:
        raise UsageError(
            f"there are over {MOST_RESULTS:,} results, too many for one reply",
            remedy="narrow the search, or page through /api/query/certs",
        )


def _write_items(file: BinaryIO, before: bytes, items: Iterable[bytes], after: bytes) -> None:
    file.write(before)
    file.writelines(b"," + item if number else item for number, item in enumerate(items))
    file.write(after)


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
