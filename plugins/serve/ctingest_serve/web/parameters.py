"""The parameters of each route. These structs read requests, and /openapi.json shows them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.requests import HTTPConnection

from ctingest import UsageError, values

P = TypeVar("P", bound=Struct)

MOST_PATTERNS, PAGE_SIZE, LARGEST_PAGE = 1000, 50, 500
# crt.sh has other names for `q`.
_ALIASES = {"identity": "q", "dnsname": "q", "cn": "q"}
_YES, _NO = ("1", "true", "yes", "y", "on"), ("0", "false", "no", "n", "off")

Patterns = Annotated[
    str | None,
    Meta(description=f"Up to {MOST_PATTERNS:,} patterns as in `ctingest search`, between commas"),
]
Issuer = Annotated[str | None, Meta(description="Text in the issuer's name")]
Log = Annotated[str | None, Meta(description="The URL of one of the table's logs")]
Limit = Annotated[int, Meta(ge=1, description=f"More than {LARGEST_PAGE} counts as that")]
NextCursor = Annotated[str | None, Meta(description="The `next_cursor` of the page before")]
View = Annotated[Literal["certificates", "names"], Meta(description="What to list")]
Format = Annotated[Literal["json", "pem"], Meta(description="The form of the reply")]


class Filters(Struct, rename={"from_": "from"}):
    """What the API, the search page and the exports search by."""

    q: Patterns = None
    domain: Annotated[
        str | None,
        Meta(description="In place of q: `*.x` is all below x, `a.x` is exact, `x` is a substring"),
    ] = None
    issuer: Issuer = None
    from_: Annotated[date | None, Meta(description="The first day of logging")] = None
    to: Annotated[date | None, Meta(description="The last day of logging")] = None
    log: Log = None
    unique: Annotated[
        bool, Meta(description="Give a certificate once, without its copies and its precertificate")
    ] = False
    unexpired: Annotated[bool, Meta(description="Leave out expired certificates")] = False

    @property
    def is_search(self) -> bool:
        """The other filters only narrow a search."""
        return bool(self.q or self.domain or self.issuer or self.from_ or self.to)


class QueryParameters(Filters):
    limit: Limit = PAGE_SIZE
    cursor: NextCursor = None


class SearchPageParameters(Filters):
    limit: Limit | None = None
    cursor: NextCursor = None
    view: View = "certificates"


class ExportParameters(Filters):
    view: View = "certificates"


class HashParameters(Struct):
    """For a certificate whose SHA-256 is in the path."""

    format: Format = "json"


class PositionParameters(HashParameters):
    log: Log = None
    index: Annotated[int | None, Meta(description="The index in that log")] = None


class CrtshParameters(Struct):
    q: Annotated[
        str | None,
        Meta(description="As at crt.sh: `x.com` and `%.x.com` are x.com and all below it"),
    ] = None
    output: Annotated[
        Literal["json"] | None, Meta(description="Without this or d, the reply is the search page")
    ] = None
    exclude: Annotated[
        Literal["expired"] | None, Meta(description="Leave out expired certificates")
    ] = None
    deduplicate: Annotated[
        bool, Meta(description="Leave out a certificate's precertificate. It also takes Y and N")
    ] = False
    d: Annotated[
        str | None,
        Meta(description="In place of the others: a SHA-256, for that certificate's PEM"),
    ] = None


class StreamParameters(Struct):
    q: Patterns = None
    domain: Annotated[
        str | None, Meta(description="Domains between commas, each with its subdomains")
    ] = None
    issuer: Issuer = None
    unique: Annotated[
        bool, Meta(description="Leave out a certificate that was sent in the last 15 minutes")
    ] = False
    cursor: Annotated[
        str | None, Meta(description="Resume after the message that had this `cursor`")
    ] = None
    heartbeat: Annotated[
        bool, Meta(description="At the start and when idle, send a heartbeat that has a cursor")
    ] = False


class EventParameters(StreamParameters):
    stream: Annotated[
        Literal["lite", "full", "domains"], Meta(description="The kind of message")
    ] = "lite"


def read(connection: HTTPConnection, kind: type[P]) -> P:
    """An empty value counts as none, except that it sets a switch."""
    texts, parsed = texts_of(connection), {}
    for name, schema in schemas_of(kind).items():
        if text := texts.get(name):
            try:
                parsed[name] = _parse(text, schema)
            except ValueError as expected:
                raise UsageError(f"{name} is {text[:80]!r}", remedy=f"give it {expected}") from None
        elif name in texts and schema.get("type") == "boolean":
            parsed[name] = True
    return msgspec.convert(parsed, kind)


def texts_of(connection: HTTPConnection) -> dict[str, str]:
    """The query string, with its names in lower case. Repeated values are joined by commas."""
    found = defaultdict(list)
    for name, text in connection.query_params.multi_items():
        found[_ALIASES.get(name.lower(), name.lower())].append(text.strip())
    return {name: ",".join(filter(None, texts)) for name, texts in found.items()}


@cache
def schemas_of(kind: type[Struct]) -> dict[str, dict[str, Any]]:
    """The JSON schema of each parameter. A query string has no nulls, so they are left out."""
    schemas = msgspec.json.schema(kind)["$defs"][kind.__name__]["properties"]
    for schema in schemas.values():
        if alternatives := schema.pop("anyOf", None):
            schema |= next(each for each in alternatives if each.get("type") != "null")
            del schema["default"]
    return dict(schemas)


def _parse(text: str, schema: Mapping[str, Any]) -> object:
    match schema:
        case {"enum": choices} if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        case {"enum": _}:
            return text.lower()
        case {"type": "boolean"}:
            return _switch(text)
        case {"type": "integer", "minimum": 1}:
            return values.count(text)
        case {"type": "integer"}:
            return values.index(text)
        case {"format": "date"}:
            return _date(text)
    return text


def _switch(text: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise ValueError("true or false")
    return text.lower() in _YES


def _date(text: str) -> date:
    with suppress(ValueError):
        if re.fullmatch(r"[1-8][0-9]{3}-[0-9]{2}-[0-9]{2}", text):
            return date.fromisoformat(text)
    raise ValueError("a date such as 2026-05-01")
