"""Reading a request's query string into the parameters of its route, and reading its body."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import aclosing
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, HTTPConnection, Request

from ctingest import UsageError, suggest, values
from ctingest_serve.web.parameters import SYNONYMS, EventParameters, SearchFilters, Synonym

P = TypeVar("P", bound=Struct)

# Access control reads the token. jQuery adds `_` to defeat caches.
_ON_EVERY_ROUTE = ("token", "_")
_MOST_VALUES = 100
_WITH_COMMAS = ("q", "domain")
_SWITCH = dict.fromkeys(("", "1", "true", "yes", "y", "on"), "true") | dict.fromkeys(
    ("0", "false", "no", "n", "off"), "false"
)
_NO_SUBJECTS = "a search by organisation is not supported, so give q=*word* for names"
_ADVICE = dict.fromkeys(("o", "ou", "e", "org", "organization", "organisation"), _NO_SUBJECTS)
_ADVICE |= dict.fromkeys(("caid", "icaid", "caname"), "give issuer, with text of the CA's name")
_ADVICE |= dict.fromkeys(("page", "offset"), "page through /api/query/certs with cursor")
_ADVICE |= dict.fromkeys(("since", "until", "from", "to"), "only a search takes times")


class _Given(NamedTuple):
    written: str
    """The parameter's name as the request has it, in lower case."""
    text: str


def read(connection: HTTPConnection, kind: type[P]) -> P:
    """Raises `UsageError` for a parameter that the route lacks, and for a bad value."""
    schemas, parsed = schemas_of(kind), dict[str, object]()
    known = {*schemas, *dict(synonyms_of(kind)), *_ON_EVERY_ROUTE}
    if unknown := [name for name in connection.query_params if name.lower() not in known]:
        raise _unknown(unknown[0].lower(), kind)
    for name, given in _by_name(connection).items():
        written, *others = dict.fromkeys(each.written for each in given)
        if others and name in _WITH_COMMAS:
            raise conflict(written, others[0])
        found = list(dict.fromkeys(_parse(each, schemas[name]) for each in given))
        if schemas[name].get("type") == "array":
            if len(found) > _MOST_VALUES:
                raise UsageError(f"{written} has over {_MOST_VALUES} values", remedy="give fewer")
            parsed[name] = found
        elif name in _WITH_COMMAS:
            parsed[name] = ",".join(map(str, found))
        elif len(found) > 1:
            raise UsageError(f"{written} is given several values", remedy="give it once")
        else:
            parsed[name] = found[0]
    return msgspec.convert(parsed, kind)


async def read_body(request: Request, largest: int, *, remedy: str) -> bytes:
    """The remedy is for a body of more bytes than that."""
    body = b""
    try:
        async with aclosing(request.stream()) as stream:
            async for data in stream:
                if len(body := body + data) > largest:
                    raise UsageError("the form is too large", remedy=remedy)
    except ClientDisconnect:
        raise UsageError("the form was cut short", remedy="send it again") from None
    return body


def conflict(name: str, other: str) -> UsageError:
    return UsageError(f"{name} and {other} cannot be used together", remedy="keep one of them")


def lists_of(connection: HTTPConnection) -> dict[str, list[str]]:
    """Each parameter's values, unchecked, with crt.sh's names turned into ours."""
    return {name: [each.text for each in given] for name, given in _by_name(connection).items()}


def texts_of(connection: HTTPConnection) -> dict[str, str]:
    """The same, with repeated values joined by commas."""
    return {name: ",".join(dict.fromkeys(texts)) for name, texts in lists_of(connection).items()}


@cache
def schemas_of(kind: type[Struct]) -> dict[str, dict[str, Any]]:
    """The JSON schema of each parameter. A query string has no nulls, so they are left out."""
    schemas = msgspec.json.schema(kind)["$defs"][kind.__name__]["properties"]
    for schema in schemas.values():
        if alternatives := schema.pop("anyOf", None):
            schema |= next(each for each in alternatives if each.get("type") != "null")
            del schema["default"]
    return dict(schemas)


def synonyms_of(kind: type[Struct]) -> Iterator[tuple[str, Synonym]]:
    return (each for each in SYNONYMS.items() if each[1].name in schemas_of(kind))


def _by_name(connection: HTTPConnection) -> dict[str, list[_Given]]:
    """An empty value counts as none, except that it sets a switch."""
    found, schemas = defaultdict(list), schemas_of(SearchFilters) | schemas_of(EventParameters)
    for key, value in connection.query_params.multi_items():
        written = key.lower()
        text = value if written == "name" else value.strip()
        synonym = SYNONYMS.get(written) or Synonym(written)
        if synonym.choices:
            text = synonym.choices.get(text.lower(), text)
        elif schemas.get(synonym.name, {}).get("type") == "boolean":
            text = _SWITCH.get(text.lower(), text)
        if text and written not in _ON_EVERY_ROUTE:
            found[synonym.name].append(_Given(written, synonym.prefix + text))
    return found


def _unknown(name: str, kind: type[Struct]) -> UsageError:
    known = list(schemas_of(kind))
    listed = f"it takes {', '.join(known) or 'none'}"
    remedy = _ADVICE.get(name) or suggest(name, [*known, *dict(synonyms_of(kind))], listed)
    return UsageError(f"this route has no parameter {name[:80]!r}", remedy=remedy)


def _parse(given: _Given, schema: Mapping[str, Any]) -> object:
    try:
        return _value(given.text, schema.get("items", schema))
    except ValueError as expected:
        synonym = SYNONYMS.get(given.written)
        wanted = " or ".join(synonym.choices) if synonym and synonym.choices else expected
        cause = f"{given.written} is {given.text[:80]!r}"
        raise UsageError(cause, remedy=f"give it {wanted}") from None


def _value(text: str, schema: Mapping[str, Any]) -> object:
    match schema:
        case {"enum": choices} if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        case {"enum": _}:
            return text.lower()
        case {"type": "boolean"} if text.lower() not in _SWITCH:
            raise ValueError("true or false")
        case {"type": "boolean"}:
            return _SWITCH[text.lower()] == "true"
        case {"type": "integer", "minimum": 1}:
            return values.count(text)
        case {"type": "integer"}:
            return values.index(text)
        case {"format": "period"} if not values.duration(text):
            raise ValueError("a time above 0, such as 14d")
        case {"format": "moment"}:
            # The plus of an offset arrives as a space, unless the client has escaped it.
            text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$", r"\1+\2", text)
            if values.moment(text).year > 8999:
                raise ValueError("a time before the year 9000")
    return text
