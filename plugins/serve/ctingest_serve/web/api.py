"""The query API, and crt.sh's routes."""

import os
import tempfile
from functools import partial
from typing import IO

from starlette.requests import Request
from starlette.responses import Response

from ctingest import UsageError, canonical_url
from ctingest_search.conditions import SearchQuery
from ctingest_search.results import ShowResult
from ctingest_search.search import SearchScope
from ctingest_search.show.finding import read_hash, require_pem, show_at_position, show_by_hash
from ctingest_serve.queries import downloads, inspection
from ctingest_serve.queries.paging import find_page
from ctingest_serve.web.filters import crtsh_query, search_query
from ctingest_serve.web.parameters import (
    LARGEST_PAGE,
    CrtshParameters,
    ExportParameters,
    HashParameters,
    PositionParameters,
    QueryParameters,
    read,
    texts_of,
)
from ctingest_serve.web.replies import JSON, PEM, download_reply, json_reply
from ctingest_serve.web.site import ask, site_of, while_connected


async def page_of_results(request: Request) -> Response:
    given = read(request, QueryParameters)
    query = search_query(given, lists_names=request.scope["path"].endswith("/names"))
    size = min(given.limit, LARGEST_PAGE)
    return json_reply(await ask(request, partial(find_page, query, size, given.cursor)))


async def certificate(request: Request) -> Response:
    is_pem = read(request, HashParameters).format == "pem"
    shown = await find_certificate(request, request.path_params.get("sha256"))
    return Response(require_pem(shown), media_type=PEM) if is_pem else json_reply(shown)


async def find_certificate(request: Request, sha256: str | None) -> ShowResult:
    """By its hash, or else by the position that the request's parameters give."""
    if sha256:
        show = partial(show_by_hash, sha256=read_hash(sha256))
    else:
        given = read(request, PositionParameters)
        if given.log is None or given.index is None:
            raise UsageError("no certificate is named", remedy="give its SHA-256, or log and index")
        show = partial(show_at_position, log=canonical_url(given.log), index=given.index)
    return await ask(request, partial(inspection.certificate, show))


async def logs(request: Request) -> Response:
    return json_reply(await while_connected(request, site_of(request).status))


async def export(request: Request) -> Response:
    given, suffix = read(request, ExportParameters), request.scope["path"].rpartition(".")[2]
    query = search_query(given, lists_names=given.view == "names")
    write, kind = (downloads.as_csv, "text/csv") if suffix == "csv" else (downloads.as_json, JSON)
    scope, file = await _download(request, query, write)
    return download_reply(scope, file, kind, f"{given.view}.{suffix}")


def is_for_crtsh(request: Request) -> bool:
    return any(map(texts_of(request).get, ("output", "d")))


async def crtsh(request: Request) -> Response:
    if (given := read(request, CrtshParameters)).d:
        return Response(require_pem(await find_certificate(request, given.d)), media_type=PEM)
    scope, file = await _download(request, crtsh_query(given), downloads.as_crtsh)
    return download_reply(scope, file, JSON)


async def _download(
    request: Request, query: SearchQuery, write: downloads.Writer
) -> tuple[SearchScope, IO[bytes]]:
    """The file has no name by then, so nothing is left of it once it is closed."""
    with (
        downloads.using_temporary_files(),
        tempfile.NamedTemporaryFile(prefix="ctingest-download-") as named,
    ):
        scope = await ask(request, partial(downloads.save, query, write, named.name))
        return scope, os.fdopen(os.dup(named.fileno()), "rb")
