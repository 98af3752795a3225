"""Searching, one page at a time."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import msgspec

from ctingest.coverage import Keys
from ctingest.jobs import Job
from ctingest_certificates.formatting import Row
from ctingest_search.collect.hints import Hint
from ctingest_search.conditions import SearchQuery
from ctingest_search.formats import as_json
from ctingest_search.query.query import RowKey
from ctingest_search.results import SearchedRange
from ctingest_search.search import Answer, search
from ctingest_search.snapshot import HistoryExpired, SearchSnapshot
from ctingest_search.sorter import Precision, Total
from ctingest_serve.cursor_expiry import VACUUMED, check_commit
from ctingest_serve.cursors import Cursor, PageCursor, commit_time
from ctingest_serve.errors import Expired, NotFound

# A page ends early once it is this large, since a certificate can have thousands of names.
_PAGE_BYTES = 8 << 20
_START = PageCursor(commit=None, after=None)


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


class BasePage(msgspec.Struct, omit_defaults=True, kw_only=True):
    has_more: bool
    complete: bool
    covers_since: str | None
    covers: str
    shortfalls: list[str]
    logs: list[SearchedRange]
    next_cursor: str | None = None
    note: str | None = None


class CertificatePage(BasePage, kw_only=True):
    """Newest first. `shortfalls` says why `complete` is false, and `note` what q had to skip."""

    version: int | None
    results: list[Certificate]


class NamePage(BasePage, kw_only=True):
    """Distinct names, in order. `shortfalls` and `note` are as for certificates."""

    results: list[str]


@dataclass(frozen=True)
class Listing:
    """A page, and its place among all the results."""

    page: CertificatePage | NamePage
    first: int
    """The number of its first result, from 1."""
    total: int
    precision: Precision
    previous_cursor: str | None
    hints: list[Hint]
    log_counts: list[int]
    """For each result, the number of logs that have it, if the query asked for that."""


async def find_page(
    query: SearchQuery, size: int, cursor: str | None, snapshot: SearchSnapshot
) -> CertificatePage | NamePage:
    """The page after the cursor, or the first."""
    place = _place_of(cursor, query)
    with closing(await _search_at(place, query, size, snapshot)) as answer:
        # A new row can change which one stands for a certificate.
        version = answer.version if query.unique else None
        page, _ = await _read_page(answer, place, query, size, version)
    return page


async def find_listing(
    query: SearchQuery, size: int, cursor: str | None, snapshot: SearchSnapshot
) -> Listing:
    """Its cursors keep to the first page's version, so that each result keeps its number."""
    place = _place_of(cursor, query)
    with closing(await _search_at(place, query, size, snapshot)) as answer:
        total = answer.total() + Total(0 if place.after is None else place.depth)
        page, log_counts = await _read_page(answer, place, query, size, answer.version)
    previous = None
    if place.depth:
        commit, depth = await _end_of(answer.snapshot), max(place.depth - size, 0)
        previous = str(PageCursor(commit, None, answer.version, depth))
    first = place.depth + 1
    return Listing(page, first, total.count, total.precision, previous, answer.hints, log_counts)


async def search_stored_logs(
    snapshot: SearchSnapshot, query: SearchQuery, after: RowKey | str | None = None
) -> Answer:
    """Like `search`, but the query has its logs as the client wrote them."""
    logs = {stored_log(text, snapshot.job, snapshot.stored) for text in query.logs}
    return await search(snapshot, replace(query, logs=logs), after)


def stored_log(text: str, job: Job, stored: Keys) -> str:
    """The log's URL, from any form that `--log` takes. A log that the table lacks is a 404."""
    if (log := text if text in stored else job.log_url(text)) not in stored:
        raise NotFound("the table has no rows of that log", remedy="see /logs for its logs")
    return log


def certificate_of(row: Row) -> Certificate:
    fields = as_json(row)
    fields |= {name: fields.pop(f"{name}_aggregated") for name in ("subject", "issuer")}
    return Certificate(**fields)


def page_of(answer: Answer, results: list[Certificate]) -> CertificatePage:
    scope = vars(answer.scope)
    return CertificatePage(has_more=False, version=answer.version, results=results, **scope)


def page_of_names(answer: Answer, names: list[str]) -> NamePage:
    return NamePage(has_more=False, results=names, **vars(answer.scope))


def _place_of(cursor: str | None, query: SearchQuery) -> PageCursor:
    return PageCursor.parse(cursor, is_of_names=query.lists_names) if cursor else _START


def _to_skip(place: PageCursor) -> int:
    return place.depth if place.after is None else 0


async def _read_page(
    answer: Answer, place: PageCursor, query: SearchQuery, size: int, version: int | None
) -> tuple[CertificatePage | NamePage, list[int]]:
    """The page, and any counts of logs, which the API does not give."""
    page: CertificatePage | NamePage
    rows: list[Row] = []
    after: RowKey | str | None
    if query.lists_names:
        names = list(islice(answer.names(), _to_skip(place), None))
        page = page_of_names(answer, names[:size])
        after = names[size - 1] if names[size:] else None
    else:
        rows, after = _fill_page(islice(answer.rows(), _to_skip(place), None), size)
        page = page_of(answer, list(map(certificate_of, rows)))
    if after is not None:
        commit, depth = await _end_of(answer.snapshot), place.depth + len(page.results)
        page.has_more, page.next_cursor = True, str(PageCursor(commit, after, version, depth))
    return page, [row["logs"] for row in rows if "logs" in row]


async def _search_at(
    cursor: PageCursor, query: SearchQuery, size: int, snapshot: SearchSnapshot
) -> Answer:
    query = replace(query, limit=_to_skip(cursor) + size + 1, added_by=cursor.version)

    async def time_of(version: int) -> int:
        read = partial(commit_time, snapshot.main, version)
        return await snapshot.job.main.call("read its history", read)

    try:
        if cursor.commit:
            await check_commit(cursor.commit, await _end_of(snapshot), time_of)
        return await search_stored_logs(snapshot, query, cursor.after)
    except (Expired, HistoryExpired) as error:
        cause = error.cause if isinstance(error, Expired) else VACUUMED
        raise Expired(cause, remedy="start again from the first page") from None


async def _end_of(snapshot: SearchSnapshot) -> Cursor:
    return await snapshot.job.main.call(
        "read its history", partial(Cursor.at_end_of, snapshot.main)
    )


def _fill_page(rows: Iterable[Row], size: int) -> tuple[list[Row], RowKey | None]:
    """The page's rows and, if more follow, the key of its last one."""
    taken: list[Row] = []
    page_bytes = 0
    for row in rows:
        if len(taken) == size or page_bytes >= _PAGE_BYTES:
            return taken, RowKey(*(taken[-1][name] for name in RowKey._fields))
        taken.append(row)
        page_bytes += len(msgspec.json.encode(row))
    return taken, None
