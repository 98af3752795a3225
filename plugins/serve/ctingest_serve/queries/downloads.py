"""Whole answers in one reply: CSV, JSON and crt.sh's form. One that is too long is refused.

Each is written to a file before any of it is sent, so that a failure is an error, and never a
shorter answer.
"""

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
from ctingest_serve.queries.ids import certificate_id, issuer_id
from ctingest_serve.queries.paging import certificate_of, page_of, page_of_names, search_stored_logs

T = TypeVar("T")

MOST_RESULTS = 100_000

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
    result_count: int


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


def as_json(query: SearchQuery, answer: Answer, file: BinaryIO, *, note: str | None) -> None:
    if query.lists_names:
        names = page_of_names(answer, list(_whole(answer.names())))
        file.write(msgspec.json.encode(msgspec.structs.replace(names, note=note)))
        return
    empty = msgspec.json.encode(msgspec.structs.replace(page_of(answer, []), note=note))
    # A quotation mark inside a value is escaped, so this finds the key.
    before, key, after = empty.partition(b'"results":[')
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
    """Each row, with the names and addresses that match among those of its batch."""
    assert query.pattern is not None
    for batch in answer.results.batches():
        names = batch["all_domains"].flatten().drop_null().unique()
        matching = set(names.take(pa.array(query.pattern.hits(names))).to_pylist())
        if query.exact_names:
            matching = {name for name in matching if name.lower() in query.exact_names}
        addresses = batch["ip_addresses"].flatten().drop_null().unique()
        matching.update(addresses.take(query.pattern.address_hits(addresses)).to_pylist())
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
    listed = filter(None, [*(row["all_domains"] or ()), *(row["ip_addresses"] or ())])
    issuer, names = row["issuer_aggregated"] or "", list(dict.fromkeys(listed))
    names = [name for name in names if name in matching] or names
    return CrtshRow(
        issuer_ca_id=issuer_id(issuer),
        issuer_name=distinguished_name(issuer),
        common_name=name_parts(row["subject_aggregated"] or "").get("CN"),
        name_value="\n".join(names),
        id=certificate_id(row),
        entry_timestamp=(formats.as_json(row)["seen"] or "").removesuffix("+00:00") or None,
        not_before=_time(row["not_before"]),
        not_after=_time(row["not_after"]),
        serial_number=row["serial_number"] and row["serial_number"].lower(),
        result_count=len(names),
    )


def _time(seconds: int | None) -> str | None:
    return text[:19] if (text := validity_text(seconds)) else None
