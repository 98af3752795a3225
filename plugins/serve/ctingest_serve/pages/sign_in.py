"""Signing in with a token, which a cookie then stands for."""

from urllib.parse import parse_qsl

from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from ctingest_serve.pages.rendering import page
from ctingest_serve.web.access.control import address_without_token, own_address
from ctingest_serve.web.access.policy import policy_of
from ctingest_serve.web.query_string import read_body

_LARGEST_FORM = 1 << 16


def form(connection: HTTPConnection) -> Response:
    """It leads back to the page that was asked for."""
    return _form(connection, address_without_token(connection), has_failed=False)


async def sign_in(request: Request) -> Response:
    if request.method != "POST":
        # Whoever is not signed in was given the form in place of this.
        return RedirectResponse("/", 303)
    fields, policy = await _read_form(request), policy_of(request)
    reply = RedirectResponse(target := own_address(fields.get("next", "")), 303)
    if policy.sign_in(request, fields.get("token", ""), reply):
        return reply
    await policy.guesses.wait_for_turn(request.receive)
    return _form(request, target, has_failed=True)


async def sign_out(request: Request) -> Response:
    """Opening its address only offers the button, since any other site could link to it."""
    policy, reply = policy_of(request), RedirectResponse("/", 303)
    if request.method == "POST":
        policy.sign_out(request, reply)
    elif policy.needs_token:
        return page(request, "sign_out")
    return reply


def _form(connection: HTTPConnection, target: str, *, has_failed: bool) -> Response:
    return page(connection, "sign_in", 401, target=target, has_failed=has_failed)


async def _read_form(request: Request) -> dict[str, str]:
    body = await read_body(request, _LARGEST_FORM, remedy="send only the token")
    return dict(parse_qsl(body.decode(errors="replace")))
