"""Signing in with a token, which a cookie then stands for."""

import re
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from ctingest import UsageError
from ctingest_serve.pages.rendering import page
from ctingest_serve.web.access import COOKIE, session_of, set_session

_LARGEST_FORM = 1 << 16
# A browser would take `//host` or `/\host` for another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def form(connection: HTTPConnection) -> Response:
    """It leads back to the page that was asked for."""
    query = urlencode(
        [pair for pair in connection.query_params.multi_items() if pair[0] != "token"]
    )
    path = quote(connection.scope["path"]) if connection.scope.get("method") == "GET" else "/"
    return _form(connection, f"{path}?{query}" if query else path, has_failed=False)


async def sign_in(request: Request) -> Response:
    fields = await _read_form(request)
    target = path if _OWN_PATH.fullmatch(path := fields.get("next", "")) else "/"
    if not request.app.state.policy.accepts(session := session_of(fields.get("token", ""))):
        return _form(request, target, has_failed=True)
    reply = RedirectResponse(target, 303)
    set_session(reply, session, request)
    return reply


async def sign_out(request: Request) -> Response:
    (reply := RedirectResponse("/", 303)).delete_cookie(COOKIE)
    return reply


def _form(connection: HTTPConnection, target: str, *, has_failed: bool) -> Response:
    return page(connection, "sign_in", 401, target=target, has_failed=has_failed)


async def _read_form(request: Request) -> dict[str, str]:
    body = b""
    try:
        async for data in request.stream():
            if len(body := body + data) > _LARGEST_FORM:
                raise UsageError("the form is too large", remedy="send only the token")
    except ClientDisconnect:
        raise UsageError("the form was cut short", remedy="send it again") from None
    return dict(parse_qsl(body.decode(errors="replace")))
