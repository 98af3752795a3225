"""The routes /api/alerts and /api/inventory."""

import time
from functools import partial

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from trio import to_thread

from ctingest import UsageError
from ctingest_serve.watching.alerts import AlertListing
from ctingest_serve.watching.watch import Watch
from ctingest_serve.web.access.policy import policy_of
from ctingest_serve.web.parameters import LARGEST_PAGE, NoParameters
from ctingest_serve.web.query_string import read, read_body
from ctingest_serve.web.replies import JSON, covers_headers, json_reply
from ctingest_serve.web.site import site_of, while_connected
from ctingest_serve.web.watch import filters
from ctingest_serve.web.watch.parameters import (
    Acknowledged,
    Acknowledgement,
    AlertPage,
    AlertParameters,
    InventoryParameters,
)
from ctingest_watch.inventory.taking import Stock
from ctingest_watch.messages.watched_name import CAVEAT, as_csv
from ctingest_watch.results import InventoryResult

LARGEST_BODY = 1 << 17
"""It has room for the ids of the largest page twice, and for the longest note."""

_SEND_JSON = f'send {{"ids": ["ID"], "note": "TEXT"}} with `Content-Type: {JSON}`'


def watch_of(request: Request) -> Watch:
    watch = site_of(request).watch
    assert watch, "these routes exist only if there is one"
    return watch


async def find_alerts(request: Request, given: AlertParameters) -> AlertListing:
    selection, after = filters.selection_of(given), filters.place_of(given.cursor)
    return await watch_of(request).alerts(selection, min(given.limit, LARGEST_PAGE), after)


def next_cursor(listing: AlertListing) -> str | None:
    return filters.cursor_of(listing.alerts[-1].place) if listing.has_more else None


async def alerts(request: Request) -> Response:
    listing = await find_alerts(request, read(request, AlertParameters))
    covers = await while_connected(request, watch_of(request).covers)
    bodies, cursor = [each.as_json() for each in listing.alerts], next_cursor(listing)
    return json_reply(
        AlertPage(bodies, listing.has_more, cursor, covers.complete, covers.covers_since)
    )


async def acknowledge(request: Request) -> Response:
    policy_of(request).check_write(request)
    read(request, NoParameters)
    # No other site's page can send this type without the server's leave.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise UsageError("the body is not marked as JSON", remedy=_SEND_JSON)
    body = await read_body(request, LARGEST_BODY, remedy="send fewer ids")
    try:
        given = msgspec.json.decode(body, type=Acknowledgement)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"the body is wrong: {str(error)[:200]}", remedy=_SEND_JSON) from None
    ids = list(map(filters.digits_of, given.ids))
    marked = await watch_of(request).acknowledge(ids, given.note)
    return json_reply(Acknowledged([each.as_json() for each in marked]))


async def inventory(request: Request) -> Response:
    given = read(request, InventoryParameters)
    stock = (await while_connected(request, watch_of(request).inventory)).value
    return await to_thread.run_sync(partial(_inventory_reply, stock, given))


def _inventory_reply(stock: Stock, given: InventoryParameters) -> Response:
    names, covers = filters.chosen_names(stock.names, given, time.time()), stock.covers
    if given.format == "json":
        bodies = [each.as_json() for each in names]
        return json_reply(InventoryResult(bodies, covers.complete, covers.covers_since, CAVEAT))
    headers = covers_headers(covers.complete, covers.covers_since)
    headers["Content-Disposition"] = 'attachment; filename="inventory.csv"'
    return Response("".join(f"{line}\n" for line in as_csv(names)), 200, headers, "text/csv")
