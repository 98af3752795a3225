"""The OpenAPI document. Its schemas come from the types that the routes read and return."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ctingest import __version__
from ctingest.results import StatusResult
from ctingest_search.results import ShowResult
from ctingest_serve.issuances.fields import Issuance
from ctingest_serve.queries.downloads import MOST_RESULTS, CrtshRow
from ctingest_serve.queries.paging import CertificatePage, NamePage
from ctingest_serve.web.parameters import (
    CrtshParameters,
    EventParameters,
    ExportParameters,
    HashParameters,
    PemParameters,
    PositionParameters,
    QueryParameters,
    StreamParameters,
)
from ctingest_serve.web.peers import cert_spotter
from ctingest_serve.web.query_string import schemas_of, synonyms_of
from ctingest_serve.web.replies import COMPLETE, COVERS_SINCE, JSON, NOTE, PEM, json_reply
from ctingest_serve.web.site import site_of
from ctingest_serve.web.watch.parameters import (
    Acknowledged,
    Acknowledgement,
    AlertPage,
    AlertParameters,
    InventoryParameters,
)
from ctingest_watch.results import InventoryResult

Json = dict[str, Any]


class Failure(msgspec.Struct):
    """The cause, and what to do about it."""

    error: str


class Health(msgspec.Struct):
    """`table` is readable, unreadable or absent.

    Under `follow --listen`, `follower` is working, failing or silent, and `consumers` is working,
    failing or unknown. With the token, further members give the causes.
    """

    healthy: bool
    table: str
    follower: str | msgspec.UnsetType = msgspec.UNSET
    consumers: str | msgspec.UnsetType = msgspec.UNSET


_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_FAILURES = {
    400: f"A bad or unknown parameter, or over {MOST_RESULTS:,} results for one reply",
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
    NOTE: {"description": "The words of q that were skipped, if any", "schema": _TEXT},
}
_TYPES = (CertificatePage, NamePage, ShowResult, StatusResult, list[CrtshRow], Health, Failure)
_WATCH_TYPES = (AlertPage, InventoryResult, Acknowledgement, Acknowledged)
_REFERENCE = "#/components/schemas/{name}"


async def document(request: Request) -> Response:
    return json_reply(_document(has_watch=site_of(request).watch is not None))


@cache
def _document(*, has_watch: bool) -> Json:
    found, schemas = msgspec.json.schema_components(_TYPES, ref_template=_REFERENCE)
    certificates, names, shown, status, crtsh, health, failure = ({JSON: each} for each in found)
    message = {JSON: {"type": "object"}}
    by_hash = _get("A certificate, as `show --json` gives it", HashParameters, shown | {PEM: _TEXT})
    by_hash["parameters"] += [{"name": "sha256", "in": "path", "required": True, "schema": _TEXT}]
    root = "As crt.sh. As a websocket, the certstream feed, with the parameters of /full-stream"
    paths = {
        "/": _get(root, CrtshParameters, {**crtsh, PEM: _TEXT, "text/html": _TEXT}),
        "/api/query/certs": _get("A page of log entries", QueryParameters, certificates),
        "/api/query/names": _get("A page of distinct names", QueryParameters, names),
        "/api/cert/{sha256}": by_hash,
        "/api/cert": _get(
            "The certificate at a position", PositionParameters, shown | {PEM: _TEXT}
        ),
        "/api/logs": _get("The logs, as `status --daily --json` gives them", None, status),
        "/export.csv": _get("Every result, as CSV", ExportParameters, {"text/csv": _TEXT}),
        "/export.json": _get("Every result", ExportParameters, {JSON: {"anyOf": list(found[:2])}}),
        "/full-stream": _get("A websocket: the feed, with DER and chains", StreamParameters, None),
        "/domains-only": _get("A websocket: the feed's names", StreamParameters, None),
        "/sse": _get(
            "The feed, as server-sent events", EventParameters, {"text/event-stream": _TEXT}
        ),
        "/example.json": _get("The feed's newest message", None, message),
        "/full-stream/example.json": _get("The same, with DER and its chain", None, message),
        "/domains-only/example.json": _get("The newest message of names", None, message),
        "/latest.json": _get("The feed's newest 25, oldest first, under `messages`", None, message),
        "/health": _get("Whether the table can be read", None, health) | {"security": []},
        "/metrics": _get("Metrics for Prometheus", None, {"text/plain": _TEXT}),
        "/openapi.json": _get("This document", None, message),
    }
    paths["/"]["parameters"] += _parameters(PemParameters)
    for path in ("/", "/export.csv", "/export.json"):
        paths[path]["responses"]["200"]["headers"] = _COVERS
    paths["/health"]["responses"]["503"] = _reply(
        "The table cannot be read, or the follower fails", health
    )
    paths[cert_spotter.PATH], issuance_schemas = _issuances()
    watch_paths, watch_schemas = _watch_routes() if has_watch else ({}, {})
    return {
        "openapi": "3.1.0",
        "info": {"title": "ctingest", "version": __version__},
        "paths": {path: {"get": operation} for path, operation in paths.items()} | watch_paths,
        "security": [{}, {"bearer": []}, {"query": []}],
        "components": {
            "schemas": schemas | issuance_schemas | watch_schemas,
            "responses": {str(code): _reply(text, failure) for code, text in _FAILURES.items()},
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "query": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
    }


def _issuances() -> tuple[Json, Json]:
    """Its operation and its schemas. Its errors have a form of their own."""
    types = list[Issuance], cert_spotter.IssuanceFailure
    found, schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    page, failure = ({JSON: each} for each in found)
    summary = "As Cert Spotter: a page of the unexpired certificates of a domain"
    operation = _get(summary, cert_spotter.IssuanceParameters, page)
    for parameter in operation["parameters"]:
        parameter["required"] = parameter["name"] == "domain"
    link = {"description": "The next page, unless this one is empty", "schema": _TEXT}
    headers = {name: _COVERS[name] for name in (COMPLETE, COVERS_SINCE)} | {"Link": link}
    texts = _FAILURES | {400: "A bad or unknown parameter, or the table lacks a column"}
    failures = {str(code): _reply(texts[code], failure) for code in texts.keys() - {404, 410}}
    operation["responses"] = {"200": _reply(summary, page) | {"headers": headers}} | failures
    return operation, schemas


def _watch_routes() -> tuple[Json, Json]:
    """Their paths and their schemas."""
    found, schemas = msgspec.json.schema_components(_WATCH_TYPES, ref_template=_REFERENCE)
    page, names, given, marked = ({JSON: each} for each in found)
    alerts = _get("A page of alerts: open ones first, and newest first", AlertParameters, page)
    summary = "The watched names, as `inventory` gives them"
    inventory = _get(summary, InventoryParameters, names | {"text/csv": _TEXT})
    inventory["responses"]["200"]["headers"] = {n: _COVERS[n] for n in (COMPLETE, COVERS_SINCE)}
    acknowledge = _get("Mark alerts as dealt with", None, marked)
    acknowledge["requestBody"] = _reply("Their ids, and why", given) | {"required": True}
    paths = {
        "/api/alerts": {"get": alerts},
        "/api/alerts/acknowledge": {"post": acknowledge},
        "/api/inventory": {"get": inventory},
    }
    return paths, schemas


def _get(
    summary: str, parameters: type[msgspec.Struct] | None, content: Mapping[str, object] | None
) -> Json:
    """With no content, it is a websocket."""
    success = {"200": _reply(summary, content)} if content else {"101": {"description": summary}}
    failures = {str(code): {"$ref": f"#/components/responses/{code}"} for code in _FAILURES}
    return {
        "summary": summary,
        "parameters": list(_parameters(parameters)),
        "responses": success | failures,
    }


def _parameters(kind: type[msgspec.Struct] | None) -> Iterable[Json]:
    for name, schema in schemas_of(kind).items() if kind else ():
        rest = {key: value for key, value in schema.items() if key != "description"}
        yield {"name": name, "in": "query", "description": schema["description"], "schema": rest}
    for name, synonym in synonyms_of(kind) if kind else ():
        text = f"crt.sh's form of `{synonym.name}={synonym.prefix}...`"
        schema = _TEXT | ({"enum": list(synonym.choices)} if synonym.choices else {})
        yield {"name": name, "in": "query", "description": text, "schema": schema}


def _reply(text: str, content: Mapping[str, object]) -> Json:
    return {"description": text, "content": {kind: {"schema": s} for kind, s in content.items()}}
