"""The OpenAPI document. Its schemas come from the types that the routes return."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ctingest import __version__
from ctingest.results import StatusResult
from ctingest_search.results import ShowResult
from ctingest_serve.queries.downloads import MOST_RESULTS, CrtshRow
from ctingest_serve.queries.search import CertificatePage, NamePage
from ctingest_serve.web.parameters import LARGEST_PAGE, MOST_PATTERNS, PAGE_SIZE
from ctingest_serve.web.replies import COMPLETE, COVERS_SINCE, JSON, PEM, json_reply

Json = dict[str, Any]


class Failure(msgspec.Struct):
    """The cause, and what to do about it."""

    error: str


class Health(msgspec.Struct):
    """`table` is readable, unreadable or absent."""

    healthy: bool
    table: str


_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_DATE = {"type": "string", "format": "date"}
_PATTERNS = f"Up to {MOST_PATTERNS:,} patterns as in `ctingest search`, between commas"
_FILTERS = {
    "q": (_TEXT, _PATTERNS),
    "domain": (_TEXT, "In place of q: `*.x` is all below x; with a dot, exact; else a substring"),
    "issuer": (_TEXT, "Text in the issuer's name"),
    "from": (_DATE, "The first day of logging"),
    "to": (_DATE, "The last day of logging"),
    "log": (_TEXT, "The URL of one of the table's logs"),
    "unique": (_FLAG, "Give a certificate once, without its copies and its precertificate"),
    "unexpired": (_FLAG, "Leave out expired certificates"),
}
_PAGING = {
    "limit": (
        {"type": "integer", "default": PAGE_SIZE},
        f"More than {LARGEST_PAGE} counts as that",
    ),
    "cursor": (_TEXT, "The `next_cursor` of the page before"),
}
_EXPORT = {**_FILTERS, "view": ({"enum": ["certificates", "names"]}, "What to list")}
_POSITION = {"log": _FILTERS["log"], "index": ({"type": "integer"}, "The index in that log")}
_FORMAT = {"format": ({"enum": ["json", "pem"]}, "The form of the reply")}
_CRTSH = {
    "q": (_TEXT, "As at crt.sh: `x.com` and `%.x.com` are x.com and all below it"),
    "output": ({"enum": ["json"]}, "Without this or d, the reply is the search page"),
    "exclude": ({"enum": ["expired"]}, "Leave out expired certificates"),
    "deduplicate": ({"enum": ["Y", "N"]}, "Leave out a certificate's precertificate"),
    "d": (_TEXT, "In place of the others: a SHA-256, for that certificate's PEM"),
}
_STREAM = {
    "q": (_TEXT, _PATTERNS),
    "domain": (_TEXT, "Domains between commas, each with its subdomains"),
    "issuer": _FILTERS["issuer"],
    "unique": (_FLAG, "Leave out a certificate that was sent in the last 15 minutes"),
    "cursor": (_TEXT, "Resume after the message that had this `cursor`"),
    "heartbeat": (_FLAG, "At the start and when idle, send a heartbeat that has a cursor"),
}
_EVENTS = {**_STREAM, "stream": ({"enum": ["lite", "full", "domains"]}, "The kind of message")}
_FAILURES = {
    400: f"A bad parameter, or over {MOST_RESULTS:,} results for one reply",
    401: "No valid token",
    403: "A foreign Host or Origin",
    404: "No such certificate, log or message",
    410: "The cursor has expired, or is of another table",
    429: "Too many queries, or too many wrong tokens",
    503: "No table, a table or log that cannot be read, or too many clients",
    504: "The query took too long",
}
_COVERS = {
    COMPLETE: {
        "description": "False if there are gaps, or the table does not reach a time that is named",
        "schema": _FLAG,
    },
    COVERS_SINCE: {
        "description": "The time from which the table holds each log. Absent if it is their start",
        "schema": {"type": "string", "format": "date-time"},
    },
}
_TYPES = (CertificatePage, NamePage, ShowResult, StatusResult, list[CrtshRow], Health, Failure)


async def document(request: Request) -> Response:
    return json_reply(_document())


@cache
def _document() -> Json:
    found, schemas = msgspec.json.schema_components(
        _TYPES, ref_template="#/components/schemas/{name}"
    )
    certificates, names, shown, status, crtsh, health, failure = ({JSON: each} for each in found)
    message = {JSON: {"type": "object"}}
    by_hash = _get("A certificate, as `show --json` gives it", _FORMAT, shown | {PEM: _TEXT})
    by_hash["parameters"] += [{"name": "sha256", "in": "path", "required": True, "schema": _TEXT}]
    root = "As crt.sh. As a websocket, the certstream feed, with the parameters of /full-stream"
    paths = {
        "/": _get(root, _CRTSH, {**crtsh, PEM: _TEXT, "text/html": _TEXT}),
        "/api/query/certs": _get("A page of log entries", _FILTERS | _PAGING, certificates),
        "/api/query/names": _get("A page of distinct names", _FILTERS | _PAGING, names),
        "/api/cert/{sha256}": by_hash,
        "/api/cert": _get(
            "The certificate at a position", _POSITION | _FORMAT, shown | {PEM: _TEXT}
        ),
        "/api/logs": _get("The logs, as `status --daily --json` gives them", {}, status),
        "/export.csv": _get("Every result, as CSV", _EXPORT, {"text/csv": _TEXT}),
        "/export.json": _get("Every result", _EXPORT, {JSON: {"anyOf": list(found[:2])}}),
        "/full-stream": _get("A websocket: the feed, with DER and chains", _STREAM, None),
        "/domains-only": _get("A websocket: the feed's names", _STREAM, None),
        "/sse": _get("The feed, as server-sent events", _EVENTS, {"text/event-stream": _TEXT}),
        "/example.json": _get("The feed's newest message", {}, message),
        "/latest.json": _get("The feed's newest 25, oldest first, under `messages`", {}, message),
        "/health": _get("Whether the table can be read", {}, health) | {"security": []},
        "/metrics": _get("Metrics for Prometheus", {}, {"text/plain": _TEXT}),
        "/openapi.json": _get("This document", {}, message),
    }
    for path in ("/", "/export.csv", "/export.json"):
        paths[path]["responses"]["200"]["headers"] = _COVERS
    paths["/health"]["responses"]["503"] = _reply("The table cannot be read", health)
    return {
        "openapi": "3.1.0",
        "info": {"title": "ctingest", "version": __version__},
        "paths": {path: {"get": operation} for path, operation in paths.items()},
        "security": [{}, {"bearer": []}, {"query": []}],
        "components": {
            "schemas": schemas,
            "responses": {str(code): _reply(text, failure) for code, text in _FAILURES.items()},
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "query": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
    }


def _get(
    summary: str, parameters: Mapping[str, tuple[object, str]], content: Mapping[str, object] | None
) -> Json:
    """With no content, it is a websocket."""
    success = {"200": _reply(summary, content)} if content else {"101": {"description": summary}}
    failures = {str(code): {"$ref": f"#/components/responses/{code}"} for code in _FAILURES}
    return {
        "summary": summary,
        "parameters": list(_parameters(parameters)),
        "responses": success | failures,
    }


def _parameters(parameters: Mapping[str, tuple[object, str]]) -> Iterable[Json]:
    for name, (schema, text) in parameters.items():
        yield {"name": name, "in": "query", "description": text, "schema": schema}


def _reply(text: str, content: Mapping[str, object]) -> Json:
    return {"description": text, "content": {kind: {"schema": s} for kind, s in content.items()}}
