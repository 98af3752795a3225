"""crt.sh's routes, which are all at `/`."""

import re
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ctingest import UsageError
from ctingest_certificates.patterns.keys import is_bare_word
from ctingest_serve.errors import NotFound
from ctingest_serve.queries import downloads
from ctingest_serve.queries.ids import IDS, Position, find_id
from ctingest_serve.web.api import download, pem_reply, show
from ctingest_serve.web.filters import note_of, search_query
from ctingest_serve.web.parameters import CrtshParameters, PemParameters, SearchPageParameters
from ctingest_serve.web.query_string import conflict, read, texts_of
from ctingest_serve.web.replies import JSON, download_reply
from ctingest_serve.web.site import ask

_ID = re.compile("[0-9]{1,16}")


async def answer(request: Request) -> Response | None:
    """None if the request is for the search page."""
    texts = texts_of(request)
    if "d" in texts:
        text = read(request, PemParameters).d
        return pem_reply(await show(request, await _find(request, text) or text))
    if "output" in texts:
        return await _results(request, read(request, CrtshParameters))
    if "id" in texts:
        given = read(request, SearchPageParameters)
        return _redirect(await ask(request, partial(find_id, _id_alone(given))))
    if _ID.fullmatch(text := texts.get("q", "")) and int(text) in IDS:
        try:
            return _redirect(await ask(request, partial(find_id, int(text))))
        except NotFound:
            return None  # it may be a serial number
    return None


async def _results(request: Request, given: CrtshParameters) -> Response:
    number = given.q or "" if given.id is None else str(_id_alone(given))
    if isinstance(found := await _find(request, number), tuple):
        remedy = f"get the certificate with ?d={number}"
        raise UsageError("this table has no hashes to search by", remedy=remedy)
    if found:
        given.q, given.match = f"sha256:{found}", None
    query = search_query(given, lists_names=False)
    if given.q and not given.match and _is_organisation(given.q, query.patterns, note_of(given)):
        raise UsageError(
            f"{given.q[:80]!r} is no domain, and a search by organisation is not supported",
            remedy="give a domain, %word% for part of a name, or match== for a whole common name",
        )
    scope, file = await download(request, query, downloads.as_crtsh)
    return download_reply(scope, note_of(given), file, JSON)


def _is_organisation(text: str, keys: Sequence[str], note: str | None) -> bool:
    """In `Acme S.A.` one word looks like a domain. A spreadsheet's row has other separators."""
    is_phrase = note is not None and not re.search("[;\t]", text)
    return is_phrase or any(is_bare_word(key) or " " in key for key in keys)


async def _find(request: Request, text: str) -> str | Position | None:
    """None unless the text is an id."""
    return await ask(request, partial(find_id, int(text))) if _ID.fullmatch(text) else None


def _id_alone(given: CrtshParameters | SearchPageParameters) -> int:
    if given.is_search:
        raise conflict("id", "a search")
    assert given.id is not None
    return given.id


def _redirect(found: str | Position) -> Response:
    if isinstance(found, str):
        return RedirectResponse(f"/cert/{found}", 303)
    return RedirectResponse(f"/cert?{urlencode({'log': found[0], 'index': found[1]})}", 303)
