"""The pages: search, a certificate, the logs, and the live feed."""

from collections.abc import Sequence
from functools import partial
from urllib.parse import quote

import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response

from ctingest import Error
from ctingest.coverage import IndexSet, count_keys
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_serve.errors import status_of
from ctingest_serve.feed.messages import Form
from ctingest_serve.pages import charts
from ctingest_serve.pages.rendering import page
from ctingest_serve.queries import inspection
from ctingest_serve.queries.search import Certificate, find_certificates, find_names
from ctingest_serve.web.paging import ask_for_page
from ctingest_serve.web.parameters import LARGEST_PAGE, Parameters
from ctingest_serve.web.site import ask, site_of, while_connected


async def search(request: Request) -> Response:
    """A failure is shown under the form, which keeps what was typed."""
    given, tail = Parameters(request), site_of(request).feed.tail
    stored = tail.stored if tail else {}
    render = partial(page, request, "search", logs=sorted(stored), entries=count_keys(stored))
    try:
        site_of(request).feed.require_tail()
        if not given.has_search:
            return render(found=None)
        query = given.search()
        pattern = Pattern(query.patterns)
        exact = sorted(pattern.names.exact) if len(pattern.terms) == 1 else []
        render = partial(render, search=query, exact=exact)
        if given.choice("view", "certificates", "names") == "names":
            find = partial(find_names, query, given.page_size(LARGEST_PAGE))
            return render(found=await ask_for_page(request, find), is_names=True)
        found = await ask_for_page(request, partial(find_certificates, query, given.page_size()))
        return render(found=found, is_names=False, names=_names_of(found.results, pattern))
    except Error as error:
        return render(status=status_of(error), error=error, found=None)


def _names_of(results: Sequence[Certificate], pattern: Pattern) -> list[list[str]]:
    """For each result, its names and addresses. The names that match come first."""
    lists = [list(dict.fromkeys(filter(None, each.all_domains or ()))) for each in results]
    names = pa.array([name for names in lists for name in names], pa.string())
    matching = set(names.take(pattern.names.hits(names)).to_pylist())
    return [
        [*sorted(names, key=lambda name: name not in matching), *(each.ip_addresses or ())]
        for names, each in zip(lists, results, strict=True)
    ]


async def certificate(request: Request) -> Response:
    shown = await ask(request, partial(inspection.show, Parameters(request).certificate()))
    job = site_of(request).feed.require_tail().job
    has_keys, twin = bool(job.recipe_for("spki_sha256")), f"/api{quote(request.scope['path'])}"
    return page(request, "certificate", shown=shown, has_keys=has_keys, twin=twin)


async def logs(request: Request) -> Response:
    status = await while_connected(request, (site := site_of(request)).status)
    stored, totals = site.feed.require_tail().stored, charts.total_by_day(status.logs)
    coverages = [
        charts.coverage_of(log, stored.get(log.source_url, IndexSet.empty())) for log in status.logs
    ]
    values = {"coverages": coverages, "totals": totals, "days": charts.days_shown(totals)}
    return page(request, "logs", 200, result=status, cells=charts.CELLS, **values)


async def live(request: Request) -> Response:
    """The filter is checked here, because a browser does not say why a stream was refused."""
    try:
        site_of(request).feed.require_tail()
        Parameters(request).selection(Form.LITE)
    except Error as error:
        return page(request, "live", status_of(error), error=error)
    return page(request, "live")
