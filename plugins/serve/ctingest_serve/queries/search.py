"""Searching, one page at a time. A cursor names the last result, so new rows do not move it."""

import base64
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

import msgspec

from ctingest import Client, UsageError
from ctingest_certificates.formatting import Row, records
from ctingest_search.formats import as_json
from ctingest_search.results import NamesResult, SearchedRange, SearchResult, StreamedResult
from ctingest_search.versions import HistoryExpired
from ctingest_serve.errors import Expired

Place = tuple[bool, int, str, int]

# A page ends early once it is this large, since a certificate can have thousands of names.
_PAGE_BYTES = 8 << 20
# Folded results are found again for each page, so their pages end here.
_DEEPEST = 100_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_9000 = 7030 * 365 * 86_400 * 10**6


@dataclass(frozen=True)
class Search:
    patterns: Sequence[str]
    issuer: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    log: str | None = None
    unique: bool = False
    unexpired: bool = False
    exact_name: str | None = None
    """If set, a wildcard that covers it is no match."""
    has_times: bool = True
    """Whether every row has a time, by which a later page can skip the earlier ones."""

    def run(self, client: Client, **more: object) -> Any:
        names = ("issuer", "since", "until", "log", "unique", "unexpired")
        settings = {name: getattr(self, name) for name in names}
        return client.search(list(self.patterns), **settings | more)

    def keeps_name(self, name: str) -> bool:
        return self.exact_name in (None, name)

    def keeps(self, row: Row) -> bool:
        names = (name.lower() for name in row["all_domains"] or () if name)
        return self.exact_name is None or self.exact_name in names


class Certificate(msgspec.Struct):
    """One log entry. What the table lacks is null."""

    source_url: str
    cert_index: int
    update_type: str | None
    fingerprint: str | None
    sha256: str | None
    serial_number: str | None
    subject: str | None
    issuer: str | None
    not_before: int | None
    not_after: int | None
    all_domains: list[str] | None
    ip_addresses: list[str] | None
    source_name: str | None
    seen: str | None
    is_ca: bool | None


class Page(msgspec.Struct, omit_defaults=True, kw_only=True):
    has_more: bool
    complete: bool
    covers_since: str | None
    covers: str
    shortfalls: list[str]
    logs: list[SearchedRange]
    next_cursor: str | None = None


class CertificatePage(Page, kw_only=True):
    """Newest first. `shortfalls` says why `complete` is false."""

    version: int | None
    results: list[Certificate]


class NamePage(Page, kw_only=True):
    """Distinct names, in order. `shortfalls` says why `complete` is false."""

    results: list[str]


class _Cursor(msgspec.Struct, array_like=True):
    skip: Annotated[int, msgspec.Meta(ge=0)]
    """How many results the next search is likely to find up to this one."""


class _AfterRow(_Cursor, tag="r1"):
    seen: int | None
    source_url: str
    cert_index: int
    version: Annotated[int, msgspec.Meta(ge=0)] | None
    """For folded results, since a new row can change which one stands for a certificate."""


class _AfterName(_Cursor, tag="n1"):
    name: str


C = TypeVar("C", bound=_Cursor)


def find_certificates(
    search: Search, size: int, cursor: str | None, client: Client
) -> CertificatePage:
    after = _decode(cursor, _AfterRow) if cursor else None
    last = _place(msgspec.structs.asdict(after)) if after else ()
    limit = (after.skip if after else 0) + size + 1
    while True:
        found = _search_from(after, search, client, limit)
        with closing(found.batches):
            results, places, has_more = _fill_page(records(found.batches), last, search, size)
        if has_more or len(places) < limit:
            break
        limit *= 2
    page = page_of(found.about, results)
    if has_more:
        has_no_time, negated_time, source_url, negated_index = end = places[-1]
        seen = None if has_no_time else -negated_time
        skip = sum(each[:2] == end[:2] for each in places) if _until(search, seen) else len(places)
        version = found.about.version if search.unique else None
        place = _AfterRow(skip, seen, source_url, -negated_index, version)
        page.has_more, page.next_cursor = True, _encode(place)
    return page


def _fill_page(
    rows: Iterable[Row], last: Place | tuple[()], search: Search, size: int
) -> tuple[list[Certificate], list[Place], bool]:
    """The results after `last`, the places of all rows up to the page's end, and if more follow."""
    results: list[Certificate] = []
    places: list[Place] = []
    page_bytes = 0
    for row in rows:
        if (place := _place(row)) > last and search.keeps(row):
            if len(results) == size or page_bytes >= _PAGE_BYTES:
                return results, places, True
            results.append(certificate_of(row))
            page_bytes += len(msgspec.json.encode(results[-1]))
        places.append(place)
    return results, places, False


def find_names(search: Search, size: int, cursor: str | None, client: Client) -> NamePage:
    after = _decode(cursor, _AfterName) if cursor else _AfterName(0, "")
    limit = after.skip + size + 1
    while True:
        found: NamesResult = search.run(client, format="names", unique=False, limit=limit)
        fresh = [name for name in found.names if name > after.name and search.keeps_name(name)]
        if len(fresh) > size or len(found.names) < limit:
            break
        limit *= 2
    page = page_of_names(found, fresh[:size])
    if len(fresh) > size:
        skip = found.names.index(fresh[size - 1]) + 1
        page.has_more, page.next_cursor = True, _encode(_AfterName(skip, fresh[size - 1]))
    return page


def certificate_of(row: Row) -> Certificate:
    fields = as_json(row)
    fields |= {name: fields.pop(f"{name}_aggregated") for name in ("subject", "issuer")}
    return Certificate(**fields)


def page_of(found: SearchResult, results: list[Certificate]) -> CertificatePage:
    return CertificatePage(version=found.version, results=results, **_last_page(found))


def page_of_names(found: NamesResult, names: list[str]) -> NamePage:
    return NamePage(results=names, **_last_page(found))


def _last_page(found: SearchResult | NamesResult) -> dict[str, Any]:
    names = ("complete", "covers_since", "covers", "shortfalls", "logs")
    return {"has_more": False, **{name: getattr(found, name) for name in names}}


def _search_from(
    after: _AfterRow | None, search: Search, client: Client, limit: int
) -> StreamedResult:
    more: dict[str, object] = {"limit": limit, "details": True, "streamed": True}
    if after and search.unique:
        more["added_by"] = after.version
    elif after and (until := _until(search, after.seen)):
        more["page_until"] = until
    try:
        found: StreamedResult = search.run(client, **more)
    except HistoryExpired:
        raise Expired("the cursor has expired", remedy="start again from the first page") from None
    return found


def _place(row: Row) -> Place:
    """Results are in the order of this."""
    return row["seen"] is None, -(row["seen"] or 0), row["source_url"], -row["cert_index"]


def _until(search: Search, seen: int | None) -> datetime | None:
    """A time just after it, if the next page can be limited to the rows before that."""
    # Another program's value need not fit a datetime.
    if search.unique or not search.has_times or seen is None or not 0 <= seen < _YEAR_9000:
        return None
    return _EPOCH + timedelta(microseconds=seen + 1)


def _encode(cursor: _Cursor) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(cursor)).decode().rstrip("=")


def _decode(text: str, kind: type[C]) -> C:
    try:
        cursor = msgspec.json.decode(base64.urlsafe_b64decode(f"{text}=="), type=kind)
    except (ValueError, msgspec.DecodeError):
        raise UsageError("that is not a cursor", remedy="pass a reply's `next_cursor`") from None
    if cursor.skip > _DEEPEST:
        cause = f"paging ends after {_DEEPEST:,} results of such a search"
        raise UsageError(cause, remedy="narrow the search, or use `ctingest search`")
    return cursor
