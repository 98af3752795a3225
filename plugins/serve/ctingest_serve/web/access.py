"""Who may ask: tokens, and the checks that keep other sites' pages from using a browser."""

import hashlib
import hmac
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ctingest import Error
from ctingest_serve.errors import Forbidden, Unauthorized

COOKIE = "ctingest_session"
_WITHOUT_TOKEN = {("GET", "/health"), ("HEAD", "/health"), ("POST", "/sign-in")}
_SESSION_SECONDS = 30 * 86_400
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Policy:
    def __init__(self, tokens: Iterable[str], hosts: Iterable[str]) -> None:
        self._sessions = list(map(session_of, tokens))
        self._hosts = {host_of(host) for host in hosts} - {None}

    @property
    def needs_token(self) -> bool:
        return bool(self._sessions)

    def accepts(self, session: str) -> bool:
        given = session.encode(errors="replace")
        return sum(hmac.compare_digest(given, each.encode()) for each in self._sessions) > 0

    def check(self, connection: HTTPConnection) -> None:
        if not self.needs_token:
            self._check_host(connection)
        elif self._has_token(connection):
            return  # no other site's page can know it
        self._check_origin(connection)
        route = connection.scope.get("method"), connection.scope["path"]
        is_open = not self.needs_token or route in _WITHOUT_TOKEN
        if not (is_open or self.accepts(connection.cookies.get(COOKIE, ""))):
            remedy = "send it as `Authorization: Bearer TOKEN`, or as ?token=TOKEN"
            raise Unauthorized("this server needs a valid token", remedy=remedy)

    def _has_token(self, connection: HTTPConnection) -> bool:
        scheme, _, bearer = connection.headers.get("authorization", "").partition(" ")
        tokens = bearer if scheme.lower() == "bearer" else "", connection.query_params.get("token")
        return any(token and self.accepts(session_of(token)) for token in tokens)

    def _check_host(self, connection: HTTPConnection) -> None:
        """Otherwise a page could point a name of its own at this server, and read from it."""
        own_address = (connection.scope.get("server") or ("",))[0]
        host = host_of(connection.headers.get("host", ""))
        if host not in {*self._hosts, *_LOOPBACK, own_address}:
            remedy = "if it is this server's, start it with --allow-host NAME"
            raise Forbidden("the request is for an unknown host name", remedy=remedy)

    def _check_origin(self, connection: HTTPConnection) -> None:
        headers = connection.headers
        # An image or a script comes with no Origin. A link to a page is welcome.
        is_embedded = headers.get("sec-fetch-dest", "document") != "document"
        is_foreign = is_embedded and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if (origin := headers.get("origin", "null" if is_foreign else None)) is None:
            return
        is_own = origin.partition("://")[2].lower() == headers.get("host", "").lower()
        if not (is_own or host_of(origin) in self._hosts - {*_LOOPBACK}):
            remedy = "if that site is yours, start the server with --allow-host NAME"
            raise Forbidden("the request comes from another site's page", remedy=remedy)


def set_session(reply: Response, session: str, connection: HTTPConnection) -> None:
    schemes = (connection.headers.get(name, "") for name in ("origin", "x-forwarded-proto"))
    is_secure = any(each.startswith("https") for each in schemes)
    reply.set_cookie(COOKIE, session, _SESSION_SECONDS, secure=is_secure, httponly=True)


def session_of(token: str) -> str:
    """What a browser keeps in place of the token. Comparing these hides the token's length."""
    key = token.strip().encode(errors="replace")
    return hmac.new(hashlib.sha256(key).digest(), b"ctingest session", "sha256").hexdigest()


def host_of(text: str) -> str | None:
    """From a URL, or from a host with or without a port."""
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"//{text}")
        return None if "@" in parts.netloc else parts.hostname
    return None


@dataclass(frozen=True)
class AccessControl:
    app: ASGIApp
    policy: Policy
    refusal: Callable[[HTTPConnection, Error], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, connection = self.app, HTTPConnection(scope)
        try:
            self.policy.check(connection)
        except Error as error:
            app = self.refusal(connection, error)
        await app(scope, receive, send)
