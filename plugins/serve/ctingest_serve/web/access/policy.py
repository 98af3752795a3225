"""Which requests are served."""

import hashlib
import hmac
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ctingest_serve.errors import Forbidden, Unauthorized
from ctingest_serve.web.access.guesses import Guesses
from ctingest_serve.web.access.sessions import LIFETIME, Sessions

_COOKIE = "ctingest_session"
_WITHOUT_TOKEN = {("GET", "/health"), ("HEAD", "/health"), ("POST", "/sign-in")}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Policy:
    def __init__(
        self, tokens: Iterable[str], hosts: Iterable[str], *, reports_details: bool = False
    ) -> None:
        self.reports_details = reports_details
        self._tokens = list(map(_digest, tokens))
        self._hosts = {host_of(host) for host in hosts} - {None}
        self.sessions, self.guesses = Sessions(self._tokens), Guesses()

    @property
    def needs_token(self) -> bool:
        return bool(self._tokens)

    def has_token(self, connection: HTTPConnection) -> bool:
        return any(map(self._accepts, tokens_in(connection)))

    def knows(self, connection: HTTPConnection) -> bool:
        """Whether it would be served on a route that needs a token."""
        return not self.needs_token or self.has_token(connection) or self._has_session(connection)

    def check(self, connection: HTTPConnection) -> None:
        if not self.needs_token:
            self._check_host(connection)
        elif self.has_token(connection):
            return  # no other site's page can know it
        self._check_origin(connection)
        route = connection.scope.get("method"), connection.scope["path"]
        # /health tells more to a valid token, so a wrong one has to count as a guess.
        is_guess = route[1] == "/health" and self.reports_details and tokens_in(connection)
        is_open = not self.needs_token or (route in _WITHOUT_TOKEN and not is_guess)
        if not (is_open or self._has_session(connection)):
            remedy = "send it as `Authorization: Bearer TOKEN`, or in the parameter `token`"
            raise Unauthorized("this server needs a valid token", remedy=remedy)

    def check_write(self, connection: HTTPConnection) -> None:
        """It adds to `check`, which welcomes a link from anywhere, and any port of our own host."""
        site = connection.headers.get("sec-fetch-site", "same-origin")
        if site != "same-origin" and not self.has_token(connection):
            remedy = "use this server's own page"
            raise Forbidden("the request comes from another site's page", remedy=remedy)

    def check_still_signed_in(self, stream: HTTPConnection) -> None:
        if self.needs_token and not (self.has_token(stream) or self._has_session(stream)):
            raise Unauthorized("you have been signed out", remedy="sign in again")

    def sign_in(self, connection: HTTPConnection, token: str, reply: Response) -> bool:
        """Returns whether the token is valid. A browser keeps one session for all its tabs."""
        if (is_valid := self._accepts(token)) and not self._has_session(connection):
            schemes = (connection.headers.get(name, "") for name in ("origin", "x-forwarded-proto"))
            is_secure = any(each.startswith("https") for each in schemes)
            cookie = self.sessions.begin(_digest(token))
            reply.set_cookie(_COOKIE, cookie, LIFETIME, secure=is_secure, httponly=True)
        return is_valid

    def sign_out(self, connection: HTTPConnection, reply: Response) -> None:
        self.sessions.end(connection.cookies.get(_COOKIE, ""))
        reply.delete_cookie(_COOKIE)

    def _accepts(self, token: str) -> bool:
        given = _digest(token)
        return sum(hmac.compare_digest(given, each) for each in self._tokens) > 0

    def _has_session(self, connection: HTTPConnection) -> bool:
        return self.sessions.has(connection.cookies.get(_COOKIE, ""))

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


def policy_of(connection: HTTPConnection) -> Policy:
    policy: Policy = connection.app.state.policy
    return policy


def tokens_in(connection: HTTPConnection) -> list[str]:
    scheme, _, bearer = connection.headers.get("authorization", "").partition(" ")
    tokens = bearer if scheme.lower() == "bearer" else "", connection.query_params.get("token")
    return list(filter(None, tokens))


def _digest(token: str) -> bytes:
    """Comparing these hides a token's length."""
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


def host_of(text: str) -> str | None:
    """From a URL, or from a host with or without a port."""
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"//{text}")
        return None if "@" in parts.netloc else parts.hostname
    return None
