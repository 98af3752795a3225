"""The page /alerts, and its forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ctingest import Error, UsageError
from ctingest_serve.errors import status_of
from ctingest_serve.pages.rendering import link, page
from ctingest_serve.pages.watch.links import TableLinks
from ctingest_serve.pages.watch.reasons import REASONS, explain
from ctingest_serve.web.access.policy import policy_of
from ctingest_serve.web.query_string import lists_of, read, read_body
from ctingest_serve.web.site import while_connected
from ctingest_serve.web.watch.api import LARGEST_BODY, find_alerts, next_cursor, watch_of
from ctingest_serve.web.watch.filters import digits_of
from ctingest_serve.web.watch.parameters import AlertPageParameters
from ctingest_watch.messages.alert import SHORT_ID
from ctingest_watch.store.triage import LONGEST_NOTE

_ITEMS_SUGGESTED = 500


@dataclass(frozen=True)
class _Form:
    ids: Sequence[str] = ()
    note: str = ""


async def alerts(request: Request) -> Response:
    if request.method == "POST":
        return await _acknowledge(request)
    return await _show(request, _Form())


async def _acknowledge(request: Request) -> Response:
    """The form names each alert, so one that came after the page was shown stays open."""
    policy_of(request).check_write(request)
    read(request, AlertPageParameters)
    body = await read_body(request, LARGEST_BODY, remedy="choose fewer alerts")
    fields = parse_qs(body.decode(errors="replace"))
    form = _Form(fields.get("shown" if "all" in fields else "id", []), _note_in(fields))
    try:
        if not form.ids:
            raise UsageError("no alert is selected", remedy="tick some, and try again")
        # A colleague may have been quicker, and their note stays.
        ids = list(map(digits_of, form.ids))
        marked = await watch_of(request).acknowledge(ids, form.note, only_open=True)
    except Error as error:
        return await _show(request, form, error)
    return RedirectResponse(_here(request, acknowledged=len(marked)), 303)


def _note_in(fields: Mapping[str, Sequence[str]]) -> str:
    return fields.get("note", [""])[0].strip()


async def _show(request: Request, form: _Form, failure: Error | None = None) -> Response:
    """After a failure, the page keeps the filters, the ticks and the note."""
    render = partial(page, request, "alerts", here=partial(_here, request), reasons=REASONS)
    try:
        listing = await find_alerts(request, given := read(request, AlertPageParameters))
    except Error as error:
        return render(status=status_of(error), error=error, listing=None)
    return render(
        status=status_of(failure) if failure else 200,
        error=failure,
        listing=listing,
        chosen=given,
        form=form,
        items=sorted(listing.watched.items)[:_ITEMS_SUGGESTED] if listing.watched else [],
        next_cursor=next_cursor(listing),
        covers=await while_connected(request, watch_of(request).covers),
        links=await TableLinks.of(request),
        explain=explain,
        short_id=SHORT_ID,
        longest_note=LONGEST_NOTE,
    )


def _here(request: Request, path: str = "/alerts", **changes: object) -> str:
    """A link with the page's filters and its place."""
    return link(path, **{**lists_of(request), "acknowledged": None, **changes})
