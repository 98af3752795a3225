"""Searching, one page at a time."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

import msgspec

from ctingest_certificates.formatting import Row
from ctingest_search.conditions import SearchQuery
from ctingest_search.formats import as_json
from ctingest_search.query.query import RowKey
from ctingest_search.results import SearchedRange
from ctingest_search.search import Answer, search
from ctingest_search.snapshot import HistoryExpired, SearchSnapshot
from ctingest_serve.cursor_expiry import VACUUMED, check_commit
from ctingest_serve.cursors import Cursor, PageCursor, commit_time
from ctingest_serve.errors import Expired, NotFound

# A page ends early once it is this large, since a certificate can have thousands of names.
_PAGE_BYTES = 8 << 20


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


class CertificatePage(BasePage, kw_only=True):
    """Newest first. `shortfalls` says why `complete` is false."""

    version: int | None
    results: list[Certificate]


class NamePage(BasePage, kw_only=True):
    """Distinct names, in order. `shortfalls` says why `complete` is false."""

    results: list[str]


async def find_page(
    query: SearchQuery, size: int, cursor: str | None, snapshot: SearchSnapshot
) -> CertificatePage | NamePage:
    """The page after the cursor, or the first."""
    query = replace(query, limit=size + 1)
    if cursor:
        answer = await _search_after(cursor, query, snapshot)
    else:
        answer = await search_stored_logs(snapshot, query)
    page: CertificatePage | NamePage
    after: RowKey | str | None
    with closing(answer):
        if query.lists_names:
            names = list(answer.names())
            page = page_of_names(answer, names[:size])
            after = names[size - 1] if names[size:] else None
        else:
            results, after = _fill_page(answer.rows(), size)
            page = page_of(answer, results)
    if after is not None:
        version = answer.version if query.unique else None
        next_cursor = PageCursor(await _end_of(answer.snapshot), after, version)
        page.has_more, page.next_cursor = True, str(next_cursor)
    return page


async def search_stored_logs(
    snapshot: SearchSnapshot, query: SearchQuery, after: RowKey | str | None = None
) -> Answer:
    """Like `search`, but a log that the table lacks is a 404."""
    if any(log not in snapshot.stored for log in query.logs):
        raise NotFound("the table has no rows of that log", remedy="see /logs for its logs")
    return await search(snapshot, query, after)


def certificate_of(row: Row) -> Certificate:
    fields = as_json(row)
    fields |= {name: fields.pop(f"{name}_aggregated") for name in ("subject", "issuer")}
    return Certificate(**fields)


def page_of(answer: Answer, results: list[Certificate]) -> CertificatePage:
    scope = vars(answer.scope)
    return CertificatePage(has_more=False, version=answer.version, results=results, **scope)


def page_of_names(answer: Answer, names: list[str]) -> NamePage:
    return NamePage(has_more=False, results=names, **vars(answer.scope))


async def _search_after(text: str, query: SearchQuery, snapshot: SearchSnapshot) -> Answer:
    cursor = PageCursor.parse(text, is_of_names=query.lists_names)
    if query.unique:
        query = replace(query, added_by=cursor.version)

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


def _fill_page(rows: Iterable[Row], size: int) -> tuple[list[Certificate], RowKey | None]:
    """The page's results and, if more follow, the key of its last one."""
    results: list[Certificate] = []
    page_bytes, last = 0, None
    for row in rows:
        if len(results) == size or page_bytes >= _PAGE_BYTES:
            return results, last
        results.append(certificate_of(row))
        page_bytes += len(msgspec.json.encode(results[-1]))
        last = RowKey(row["seen"], row["source_url"], row["cert_index"])
    return results, None
