"""Every route, and the reply to a request that fails."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from ctingest import Error
from ctingest_serve.errors import Unauthorized, status_of
from ctingest_serve.pages import rendering, sign_in, views
from ctingest_serve.pages.watch import alerts, inventory
from ctingest_serve.web import api, monitoring, openapi, streams
from ctingest_serve.web.access.control import AccessControl, wants_page
from ctingest_serve.web.access.policy import Policy
from ctingest_serve.web.headers import AddHeaders
from ctingest_serve.web.peers import cert_spotter, crtsh
from ctingest_serve.web.replies import json_reply
from ctingest_serve.web.site import Site, site_of
from ctingest_serve.web.watch import api as watch_api

_ADVICE = {404: "check the address; /openapi.json lists the routes", 405: "use GET"}


def create_app(site: Site, policy: Policy) -> ASGIApp:
    routes = [
        Route("/", _root),
        Route("/cert", views.certificate),
        Route("/cert/{sha256}", views.certificate),
        Route("/logs", views.logs),
        Route("/live", views.live),
        Route("/sign-in", sign_in.sign_in, methods=["GET", "POST"]),
        Route("/sign-out", sign_in.sign_out, methods=["GET", "POST"]),
        Route("/api/query/certs", api.page_of_results),
        Route("/api/query/names", api.page_of_results),
        Route("/api/cert", api.certificate),
        Route("/api/cert/{sha256}", api.certificate),
        Route("/api/logs", api.logs),
        Route(cert_spotter.PATH, cert_spotter.issuances),
        Route("/export.csv", api.export),
        Route("/export.json", api.export),
        *(WebSocketRoute(path, streams.websocket) for path in streams.FORMS),
        WebSocketRoute("/{path:path}", streams.no_such_websocket),
        *(Route(path, streams.not_upgraded) for path in streams.FORMS if path != "/"),
        Route("/sse", streams.events),
        *(Route(f"{path.rstrip('/')}/example.json", streams.example) for path in streams.FORMS),
        Route("/latest.json", streams.latest),
        Route("/health", monitoring.health),
        Route("/metrics", monitoring.metrics),
        Route("/openapi.json", openapi.document),
    ]
    if site.watch:
        routes += [
            Route("/alerts", alerts.alerts, methods=["GET", "POST"]),
            Route("/inventory", inventory.inventory),
            Route("/api/alerts", watch_api.alerts),
            Route("/api/alerts/acknowledge", watch_api.acknowledge, methods=["POST"]),
            Route("/api/inventory", watch_api.inventory),
        ]
    middleware = [Middleware(_without_extra_slashes), Middleware(AccessControl, policy, _refusal)]
    handlers = dict.fromkeys((Error, HTTPException), _handle_error)
    app = Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
    app.state.site, app.state.policy = site, policy
    return AddHeaders(app, rendering.CONTENT_SECURITY_POLICY, site.replies)


def _without_extra_slashes(app: ASGIApp) -> ASGIApp:
    """Other certstream servers ignore them, and few websocket clients follow a redirect."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        path = "/" + "/".join(filter(None, scope["path"].split("/")))
        await app({**scope, "path": path}, receive, send)

    return call


async def _root(request: Request) -> Response:
    return await crtsh.answer(request) or await views.search(request)


async def _handle_error(connection: Request | WebSocket, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail.lower()
        takes_only_post = (error.headers or {}).get("Allow") == "POST"
        remedy = "use POST" if takes_only_post else _ADVICE.get(status, "")
        return _refusal(connection, Error(cause, remedy=remedy), status)
    assert isinstance(error, Error)
    return _refusal(connection, error)


def _refusal(connection: HTTPConnection, error: Error, status: int | None = None) -> Response:
    status = status or status_of(error)
    message = site_of(connection).public_text(str(error))
    if connection.scope["path"].startswith("/v1/"):
        reply = json_reply(cert_spotter.failure(status, message), status)
    elif not wants_page(connection):
        reply = json_reply({"error": message}, status)
    elif isinstance(error, Unauthorized):
        reply = sign_in.form(connection)
    else:
        reply = rendering.page(connection, "error", error=error, status=status)
    if status == 401:
        reply.headers["WWW-Authenticate"] = "Bearer"
    if status in (429, 503):
        reply.headers["Retry-After"] = "1"
    return reply
