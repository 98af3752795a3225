"""`/v1/issuances`: its parameters, its reply and its errors."""

from functools import partial
from typing import Annotated
from urllib.parse import urlencode

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from ctingest import UsageError
from ctingest_certificates.patterns.keys import is_host
from ctingest_certificates.patterns.reader import read_typed
from ctingest_serve.issuances.fields import Expansion
from ctingest_serve.issuances.listing import Domains, find_issuances
from ctingest_serve.web.query_string import read
from ctingest_serve.web.replies import covers_headers, json_reply
from ctingest_serve.web.site import ask

PATH = "/v1/issuances"
_MOST_DOMAINS, _LONGEST_NAME = 10, 255
_CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    429: "rate_limited",
    504: "timeout",
}


class IssuanceParameters(Struct):
    domain: Annotated[
        str | None,
        Meta(description=f"A DNS name. It is required, and up to {_MOST_DOMAINS} may be given"),
    ] = None
    include_subdomains: Annotated[bool, Meta(description="Also the names below it")] = False
    match_wildcards: Annotated[bool, Meta(description="Also the wildcard that covers it")] = False
    after: Annotated[
        str | None, Meta(description="The last `id` that the same search gave, however long ago")
    ] = None
    expand: Annotated[tuple[Expansion, ...], Meta(description="Further fields to give")] = ()


class IssuanceFailure(Struct):
    """`message` has the cause, and what to do about it."""

    code: str
    message: str


async def issuances(request: Request) -> Response:
    given = read(request, IssuanceParameters)
    domains = Domains(_names_in(given.domain), given.include_subdomains, given.match_wildcards)
    found, scope = await ask(request, partial(find_issuances, domains, given.after, given.expand))
    reply = json_reply(found)
    reply.headers.update(covers_headers(scope.complete, scope.covers_since))
    if found:
        others = [each for each in request.query_params.multi_items() if each[0].lower() != "after"]
        query = urlencode([*others, ("after", found[-1].id)])
        reply.headers["Link"] = f'<{PATH}?{query}>; rel="next"'
    return reply


def failure(status: int, message: str) -> IssuanceFailure:
    return IssuanceFailure(_CODES.get(status, "unavailable"), message)


def _names_in(text: str | None) -> list[str]:
    if not text:
        raise UsageError("domain is missing", remedy="give one, as in ?domain=example.com")
    if len(words := text.split(",")) > _MOST_DOMAINS:
        raise UsageError(f"there are over {_MOST_DOMAINS} domains", remedy="give fewer")
    return list(map(_name_in, words))


def _name_in(word: str) -> str:
    if len(word) <= _LONGEST_NAME and len(word.split()) == 1:
        keys = list(read_typed(word).keys)
        if len(keys) == 1 and is_host(keys[0].removeprefix("*.")):
            return keys[0]
    raise UsageError(
        f"domain is {word[:80]!r}",
        remedy="give a DNS name such as example.com; /api/query/certs takes patterns",
    )
