"""Tying a cursor of results to its table, by putting the feed's latest cursor before it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from starlette.requests import Request

from ctingest import Client, UsageError
from ctingest_serve.cursors import Cursor
from ctingest_serve.errors import Expired
from ctingest_serve.queries.search import CertificatePage, NamePage
from ctingest_serve.web.parameters import Parameters
from ctingest_serve.web.site import ask, site_of

Page = TypeVar("Page", CertificatePage, NamePage)

# Neither part has it. A cursor of format 1 has only the second part.
_SEPARATOR = "~"


async def ask_for_page(request: Request, find: Callable[[str | None, Client], Page]) -> Page:
    """The page after the request's cursor, or the first."""
    commit, _, place = (Parameters(request).text("cursor") or "").rpartition(_SEPARATOR)
    tail = await site_of(request).feed.refreshed_tail()
    try:
        if commit:
            await tail.verify(_parse(commit, place))
        page = await ask(request, partial(find, place or None))
        if commit or page.next_cursor:
            # The query may have seen a later version, or a restored table.
            await tail.refresh()
            tail.require_open()
    except Expired as error:
        raise Expired(error.cause, remedy="start again from the first page") from None
    if page.next_cursor:
        page.next_cursor = f"{tail.latest}{_SEPARATOR}{page.next_cursor}"
    return page


def _parse(commit: str, place: str) -> Cursor:
    with suppress(UsageError):
        if place:
            return Cursor.parse(commit)
    raise UsageError("that is not a cursor", remedy="pass a reply's `next_cursor`")
