"""The query API."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from typing import IO

from starlette.requests import Request
from starlette.responses import Response

from ctingest import UsageError
from ctingest_search.conditions import SearchQuery
from ctingest_search.results import ShowResult
from ctingest_search.search import SearchScope
from ctingest_search.show.finding import read_hash, require_pem, show_at_position, show_by_hash
from ctingest_serve.queries import downloads, inspection
from ctingest_serve.queries.ids import Position
from ctingest_serve.queries.paging import find_page
from ctingest_serve.web.filters import note_for_program, search_query
from ctingest_serve.web.parameters import (
    LARGEST_PAGE,
    ExportParameters,
    HashParameters,
    NoParameters,
    PositionParameters,
    QueryParameters,
)
from ctingest_serve.web.query_string import read
from ctingest_serve.web.replies import JSON, PEM, download_reply, json_reply
from ctingest_serve.web.site import ask, site_of, while_connected


async def page_of_results(request: Request) -> Response:
    given = read(request, QueryParameters)
    query = search_query(given, lists_names=request.scope["path"].endswith("/names"))
    size = min(given.limit, LARGEST_PAGE)
    page = await ask(request, partial(find_page, query, size, given.cursor))
    page.note = note_for_program(given)
    return json_reply(page)


async def certificate(request: Request) -> Response:
    sha256 = request.path_params.get("sha256")
    is_pem = read(request, HashParameters if sha256 else PositionParameters).format == "pem"
    shown = await find_certificate(request, sha256)
    return pem_reply(shown) if is_pem else json_reply(shown)


async def find_certificate(request: Request, sha256: str | None) -> ShowResult:
    """By its hash, or else by the position that the request's parameters give."""
    if sha256:
        return await show(request, sha256)
    given = read(request, PositionParameters)
    if given.log is None or given.index is None:
        raise UsageError("no certificate is named", remedy="give its SHA-256, or log and index")
    tail = site_of(request).feed.require_tail()
    log = given.log if given.log in tail.stored else tail.job.log_url(given.log)
    return await show(request, (log, given.index))


async def show(request: Request, which: str | Position) -> ShowResult:
    """A certificate, by its hash or its position."""
    if isinstance(which, tuple):
        find = partial(show_at_position, log=which[0], index=which[1])
    else:
        find = partial(show_by_hash, sha256=read_hash(which))
    return await ask(request, partial(inspection.certificate, find))


def pem_reply(shown: ShowResult) -> Response:
    return Response(require_pem(shown), media_type=PEM)


async def logs(request: Request) -> Response:
    read(request, NoParameters)
    return json_reply(await while_connected(request, site_of(request).status))


async def export(request: Request) -> Response:
    given, suffix = read(request, ExportParameters), request.scope["path"].rpartition(".")[2]
    query, note = search_query(given, lists_names=given.view == "names"), note_for_program(given)
    query = replace(query, with_addresses=suffix == "csv")
    write = downloads.as_csv if suffix == "csv" else partial(downloads.as_json, note=note)
    scope, file = await download(request, query, write)
    kind = "text/csv" if suffix == "csv" else JSON
    return download_reply(scope, note, file, kind, f"{given.view}.{suffix}")


async def download(
    request: Request, query: SearchQuery, write: downloads.Writer
) -> tuple[SearchScope, IO[bytes]]:
    """The file has no name by then, so nothing is left of it once it is closed."""
    with (
        downloads.using_temporary_files(),
        tempfile.NamedTemporaryFile(prefix="ctingest-download-") as named,
    ):
        scope = await ask(request, partial(downloads.save, query, write, named.name))
        return scope, os.fdopen(os.dup(named.fileno()), "rb")
