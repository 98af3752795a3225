"""The query API, and crt.sh's routes."""

import os
import tempfile
from functools import partial
from typing import IO

from starlette.requests import Request
from starlette.responses import Response

from ctingest_serve.queries import downloads, inspection
from ctingest_serve.queries.search import find_certificates, find_names
from ctingest_serve.web.paging import ask_for_page
from ctingest_serve.web.parameters import Parameters
from ctingest_serve.web.replies import JSON, PEM, download_reply, json_reply
from ctingest_serve.web.site import ask, site_of, while_connected


async def certificates(request: Request) -> Response:
    given = Parameters(request)
    query = partial(find_certificates, given.search(), given.page_size())
    return json_reply(await ask_for_page(request, query))


async def names(request: Request) -> Response:
    given = Parameters(request)
    query = partial(find_names, given.search(), given.page_size())
    return json_reply(await ask_for_page(request, query))


async def certificate(request: Request) -> Response:
    given = Parameters(request)
    is_pem = given.text("d") or given.choice("format", "json", "pem") == "pem"
    shown = await ask(request, partial(inspection.show, given.certificate()))
    return Response(shown.pem, media_type=PEM) if is_pem else json_reply(shown)


async def logs(request: Request) -> Response:
    return json_reply(await while_connected(request, site_of(request).status))


async def export(request: Request) -> Response:
    given, suffix = Parameters(request), request.scope["path"].rpartition(".")[2]
    view = given.choice("view", "certificates", "names") or "certificates"
    find = downloads.all_names if view == "names" else downloads.all_certificates
    found, file = await _download(request, partial(find, given.search(), suffix == "csv"))
    return download_reply(found, file, "text/csv" if suffix == "csv" else JSON, f"{view}.{suffix}")


def is_for_crtsh(request: Request) -> bool:
    return bool(Parameters(request).text("output", "d"))


async def crtsh(request: Request) -> Response:
    if (given := Parameters(request)).text("d"):
        return await certificate(request)
    given.choice("output", "json")
    found, file = await _download(request, partial(downloads.as_crtsh, given.crtsh_search()))
    return download_reply(found, file, JSON)


async def _download(
    request: Request, write: downloads.Writer
) -> tuple[downloads.Download, IO[bytes]]:
    """The file has no name by then, so nothing is left of it once it is closed."""
    with (
        downloads.using_temporary_files(),
        tempfile.NamedTemporaryFile(prefix="ctingest-download-") as named,
    ):
        found = await ask(request, partial(downloads.save, write, named.name))
        return found, os.fdopen(os.dup(named.fileno()), "rb")
