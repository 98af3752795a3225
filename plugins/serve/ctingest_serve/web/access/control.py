"""Applying the policy to each request."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ctingest import Error
from ctingest_serve.web.access.policy import Policy, tokens_in

# A browser would take `//host` or `/\host` for another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@dataclass(frozen=True)
class AccessControl:
    app: ASGIApp
    policy: Policy
    refusal: Callable[[HTTPConnection, Error], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        try:
            app = await self._choose(connection, receive)
        except Error as error:
            app = self.refusal(connection, error)
        await app(scope, receive, send)

    async def _choose(self, connection: HTTPConnection, receive: Receive) -> ASGIApp:
        if _has_token_in_address_bar(connection):
            await self._slow_down_guess(connection, receive)
            # A browser's history keeps only the address at which a redirect ends.
            reply = RedirectResponse(address_without_token(connection), 303)
            self.policy.sign_in(connection, connection.query_params["token"], reply)
            return reply
        try:
            self.policy.check(connection)
        except Error:
            await self._slow_down_guess(connection, receive)
            raise
        return self.app

    async def _slow_down_guess(self, connection: HTTPConnection, receive: Receive) -> None:
        """It uses up the request's body, so it is only for one that the app will not see."""
        policy = self.policy
        if policy.needs_token and tokens_in(connection) and not policy.has_token(connection):
            await policy.guesses.wait_for_turn(receive)


def wants_page(connection: HTTPConnection) -> bool:
    path, parameters = connection.scope["path"], connection.query_params
    is_for_programs = path.startswith(("/api/", "/v1/")) or "output" in parameters
    return "text/html" in connection.headers.get("accept", "") and not is_for_programs


def own_address(text: str) -> str:
    """The text if it is an address on this server, and otherwise the first page."""
    return text if _OWN_PATH.fullmatch(text) else "/"


def address_without_token(connection: HTTPConnection) -> str:
    query = urlencode([p for p in connection.query_params.multi_items() if p[0] != "token"])
    path = quote(connection.scope["path"]) if connection.scope.get("method") == "GET" else "/"
    return own_address(f"{path}?{query}" if query else path)


def _has_token_in_address_bar(connection: HTTPConnection) -> bool:
    # Browsers send Sec-Fetch-Dest only to loopback and over HTTPS.
    is_shown = connection.headers.get("sec-fetch-dest") == "document" or wants_page(connection)
    return (
        is_shown and connection.scope.get("method") == "GET" and "token" in connection.query_params
    )
