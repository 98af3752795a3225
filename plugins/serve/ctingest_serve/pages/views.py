"""The pages: search, a certificate, the logs, and the live feed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import quote

import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response

from ctingest import Error
from ctingest.coverage import count_keys
from ctingest_certificates.patterns.keys import is_bare_word
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.reader import read_typed
from ctingest_serve.errors import status_of
from ctingest_serve.feed.messages import Form
from ctingest_serve.feed.subscription import identity_column
from ctingest_serve.feed.tail import Tail
from ctingest_serve.pages import charts
from ctingest_serve.pages.log_rows import is_slow, rows_of
from ctingest_serve.pages.rendering import page
from ctingest_serve.queries.paging import Certificate, NamePage, find_listing
from ctingest_serve.web.api import find_certificate
from ctingest_serve.web.filters import note_of, search_query, selection
from ctingest_serve.web.parameters import (
    LARGEST_PAGE,
    PAGE_SIZE,
    SearchPageParameters,
    StreamParameters,
)
from ctingest_serve.web.query_string import read, texts_of
from ctingest_serve.web.site import ask, site_of, while_connected

# For each feature of the forms, the sets of columns of which any will do.
_COLUMNS_NEEDED = {
    "addresses": [["ip_addresses"]],
    "hashes": [["sha256"]],
    "issuer": [["issuer_aggregated"]],
    "times": [["seen"]],
    "unexpired": [["not_after"]],
    "unique": [["tbs_sha256"], ["sha256"]],
    "precertificates": [["tbs_sha256"]],
}


async def search(request: Request) -> Response:
    """A failure is shown under the form, which keeps what was typed."""
    tail = site_of(request).feed.tail
    stored = tail.stored if tail else {}
    logs, entries = sorted(stored), count_keys(stored)
    offered = _offered(tail)
    render = partial(page, request, "search", logs=logs, entries=entries, offered=offered)
    try:
        job = site_of(request).feed.require_tail().job
        if not (given := read(request, SearchPageParameters)).is_search:
            return render(listing=None)
        query = search_query(given, lists_names=given.view == "names")
        query = replace(
            query,
            unique=given.unique if "unique" in texts_of(request) else "unique" in offered,
            counts_logs=True,
            with_addresses=True,
            with_hints=bool(given.q),
        )
        size = min(given.limit or (LARGEST_PAGE if query.lists_names else PAGE_SIZE), LARGEST_PAGE)
        listing = await ask(request, partial(find_listing, query, size, given.cursor))
    except Error as error:
        return render(status=status_of(error), error=error, listing=None)
    found, pattern = listing.page, Pattern(query.patterns)
    return render(
        listing=listing,
        is_unique=query.unique,
        names=None if isinstance(found, NamePage) else _names_of(found.results, pattern),
        note=note_of(given),
        unsearched=[column for column in pattern.input_columns if not job.recipe_for(column)],
    )


def _offered(tail: Tail | None) -> set[str]:
    """What the table has the columns to be searched by."""
    return {
        feature
        for feature, choices in _COLUMNS_NEEDED.items()
        if tail and any(tail.job.recipe_for(*columns) for columns in choices)
    }


def _names_of(results: Sequence[Certificate], pattern: Pattern) -> list[list[str]]:
    """For each result, its names and addresses. The names that match come first."""
    lists = [list(dict.fromkeys(filter(None, each.all_domains or ()))) for each in results]
    names = pa.array([name for names in lists for name in names], pa.string())
    matching = set(names.take(pattern.hits(names)).to_pylist())
    return [
        [*sorted(names, key=lambda name: name not in matching), *(each.ip_addresses or ())]
        for names, each in zip(lists, results, strict=True)
    ]


async def certificate(request: Request) -> Response:
    shown = await find_certificate(request, request.path_params.get("sha256"))
    job = site_of(request).feed.require_tail().job
    has_keys, twin = bool(job.recipe_for("spki_sha256")), f"/api{quote(request.scope['path'])}"
    return page(request, "certificate", shown=shown, has_keys=has_keys, twin=twin)


async def logs(request: Request) -> Response:
    """It does not wait for slow logs. Its script then asks for it again, with `wait`."""
    status = await while_connected(request, (site := site_of(request)).status)
    slow, late = [log.source_url for log in status.logs if is_slow(log)], []
    if slow and "wait" in request.query_params:
        late = (await while_connected(request, partial(site.status_of_slow, slow))).logs
    rows = rows_of(status.logs, late, site.feed.require_tail().stored)
    totals = charts.total_by_day(status.logs)
    days = charts.days_shown(totals)
    return page(request, "logs", rows=rows, totals=totals, days=days, cells=charts.CELLS)


async def live(request: Request) -> Response:
    """The filter is checked here, because a browser does not say why a stream was refused."""
    feed = site_of(request).feed
    render = partial(page, request, "live", offered=_offered(feed.tail))
    try:
        selection(given := read(request, StreamParameters), Form.LITE, feed.require_tail())
        if given.unique:
            identity_column(feed.require_tail())
    except Error as error:
        return render(status=status_of(error), error=error)
    words = list(filter(is_bare_word, read_typed(given.q).keys)) if given.q else []
    return render(note=note_of(given), words=words)
