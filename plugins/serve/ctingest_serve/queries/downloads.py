"""Whole answers in one reply: CSV, JSON and crt.sh's form. One that is too long is refused.

Each is written to a file before any of it is sent, so that a failure is an error, and never a
shorter answer.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import BinaryIO, TypeVar

import msgspec
import pyarrow as pa

from ctingest import Error, UsageError, csv_line, disk
from ctingest_certificates.formatting import (
    Row,
    distinguished_name,
    name_parts,
    records,
    validity_text,
)
from ctingest_search import formats
from ctingest_search.conditions import SearchQuery
from ctingest_search.search import Answer, SearchScope
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.queries.paging import certificate_of, page_of, page_of_names, search_stored_logs

T = TypeVar("T")

MOST_RESULTS = 100_000
# JavaScript reads an integer of up to 53 bits exactly.
_ID_DIGITS = 13

Writer = Callable[[SearchQuery, Answer, BinaryIO], None]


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


async def save(
    query: SearchQuery, write: Writer, path: str, snapshot: SearchSnapshot
) -> SearchScope:
    """Write the whole answer to a file that the server has created."""
    answer = await search_stored_logs(snapshot, replace(query, limit=MOST_RESULTS + 1))
    with closing(answer), using_temporary_files(), open(path, "r+b") as file:  # noqa: ASYNC230
        write(query, answer, file)
    return answer.scope


@contextmanager
def using_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = disk.remedy_for(error, "narrow the search")
        raise Error(f"cannot prepare the download: {error.strerror}", remedy=remedy) from None


def as_csv(query: SearchQuery, answer: Answer, file: BinaryIO) -> None:
    lines: Iterable[str]
    if query.lists_names:
        lines = (csv_line([name]) for name in ("name", *_whole(answer.names())))
    else:
        lines = formats.as_csv(_whole(answer.rows()))
    file.writelines(f"{line}\n".encode() for line in lines)


def as_json(query: SearchQuery, answer: Answer, file: BinaryIO) -> None:
    if query.lists_names:
        file.write(msgspec.json.encode(page_of_names(answer, list(_whole(answer.names())))))
        return
    # A quotation mark inside a value is escaped, so this finds the key.
    before, key, after = msgspec.json.encode(page_of(answer, [])).partition(b'"results":[')
    items = (msgspec.json.encode(certificate_of(row)) for row in _whole(answer.rows()))
    _write_items(file, before + key, items, after)


def as_crtsh(query: SearchQuery, answer: Answer, file: BinaryIO) -> None:
    """One item for a certificate, from the first entry that holds it, which is found last."""
    offsets = {}
    with tempfile.TemporaryFile() as items:
        for row, matching in _whole(_with_matching_names(query, answer)):
            offsets[_identity(row)] = items.tell()
            items.write(msgspec.json.encode(_crtsh_row(row, matching)) + b"\n")

        def item_at(offset: int) -> bytes:
            items.seek(offset)
            return items.readline()[:-1]

        _write_items(file, b"[", map(item_at, offsets.values()), b"]")


def _with_matching_names(query: SearchQuery, answer: Answer) -> Iterator[tuple[Row, set[str]]]:
    """Each row, with the names that match among those of its batch."""
    assert query.pattern is not None
    for batch in answer.results.batches():
        names = batch["all_domains"].flatten().drop_null().unique()
        matching = set(names.take(pa.array(query.pattern.hits(names))).to_pylist())
        yield from ((row, matching) for row in records([batch]))


def _whole(results: Iterable[T]) -> Iterator[T]:
    for count, result in enumerate(results, 1):
        if count > MOST_RESULTS:
            raise UsageError(
                f"there are over {MOST_RESULTS:,} results, too many for one reply",
                remedy="narrow the search, or page through /api/query/certs",
            )
        yield result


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
        entry_timestamp=(formats.as_json(row)["seen"] or "").removesuffix("+00:00") or None,
        not_before=_time(row["not_before"]),
        not_after=_time(row["not_after"]),
        serial_number=row["serial_number"] and row["serial_number"].lower(),
    )


def _integer_id(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS], 16)


def _time(seconds: int | None) -> str | None:
    return text[:19] if (text := validity_text(seconds)) else None
