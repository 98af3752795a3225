"""The parameters of each route. `query_string.py` reads them, and /openapi.json shows them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta, Struct

MOST_PATTERNS, PAGE_SIZE, LARGEST_PAGE = 1000, 50, 500


def time_meta(description: str) -> Meta:
    forms = "A date such as 2026-05-01, a time in ISO 8601, or a time ago such as 7d"
    return Meta(description=f"{description}. {forms}", extra_json_schema={"format": "moment"})


Limit = Annotated[int, Meta(ge=1, description=f"More than {LARGEST_PAGE} counts as that")]
NextCursor = Annotated[str | None, Meta(description="The `next_cursor` of the page before")]
View = Annotated[Literal["certificates", "names"], Meta(description="What to list")]
Format = Annotated[Literal["json", "pem"], Meta(description="The form of the reply")]


class NoParameters(Struct):
    """For a route that takes none."""


class Filters(Struct):
    """What both searches and streams choose certificates by."""

    q: Annotated[
        str | None,
        Meta(description=f"Up to {MOST_PATTERNS:,} patterns of `ctingest search`, between commas"),
    ] = None
    domain: Annotated[
        str | None,
        Meta(description="Names between commas: `a.x` is that, `*.x` all below x, `x` a substring"),
    ] = None
    name: Annotated[
        tuple[str, ...],
        Meta(description="A name just as a certificate has it. It is never read as a pattern"),
    ] = ()
    exact: Annotated[
        bool | None,
        Meta(
            description="Whether a bare domain leaves out its subdomains. By default it does, "
            "except in a search at `/`, and in a stream's `domain`"
        ),
    ] = None
    issuer: Annotated[tuple[str, ...], Meta(description="Text in the issuer's name")] = ()
    log: Annotated[tuple[str, ...], Meta(description="The URL of one of the table's logs")] = ()
    unique: Annotated[
        bool,
        Meta(
            description="Give a certificate once, without its copies and its precertificate. "
            "The search page does so by default. A stream remembers it for 15 minutes"
        ),
    ] = False
    unexpired: Annotated[bool, Meta(description="Leave out expired certificates")] = False


class SearchFilters(Filters, rename={"from_": "from"}):
    """What the API, the search page and the exports search by."""

    since: Annotated[str | None, time_meta("The first time of logging")] = None
    until: Annotated[str | None, time_meta("Only what was logged before this time")] = None
    from_: Annotated[str | None, time_meta("The same as since")] = None
    to: Annotated[str | None, time_meta("As until, but a date includes that day")] = None
    match: Annotated[
        Literal["=", "like", "ilike"] | None,
        Meta(description="As at crt.sh: `=` is only the very names in q, and the others are exact"),
    ] = None

    @property
    def is_search(self) -> bool:
        """The other filters only narrow a search."""
        times = self.since or self.until or self.from_ or self.to
        return bool(self.q or self.domain or self.name or self.issuer or times)


class QueryParameters(SearchFilters):
    limit: Limit = PAGE_SIZE
    cursor: NextCursor = None


class ExportParameters(SearchFilters):
    view: View = "certificates"


class RootParameters(SearchFilters):
    """At `/`, a bare domain includes its subdomains, as it does at crt.sh."""

    id: Annotated[
        int | None, Meta(description="In place of q: the `id` of one of this server's results")
    ] = None


class SearchPageParameters(RootParameters):
    limit: Limit | None = None
    cursor: NextCursor = None
    view: View = "certificates"


class CrtshParameters(RootParameters):
    output: Annotated[
        Literal["json"] | None, Meta(description="Without this or d, the reply is the search page")
    ] = None


class PemParameters(Struct):
    d: Annotated[
        str, Meta(description="By itself: a result's `id`, or a SHA-256, for the certificate's PEM")
    ]


class HashParameters(Struct):
    """For a certificate whose SHA-256 is in the path."""

    format: Format = "json"


class PositionParameters(HashParameters):
    log: Annotated[str | None, Meta(description="The URL of one of the table's logs")] = None
    index: Annotated[int | None, Meta(description="The index in that log")] = None


class StreamParameters(Filters):
    cursor: Annotated[
        str | None, Meta(description="Resume after the message that had this `cursor`")
    ] = None
    heartbeat: Annotated[
        bool | None,
        Meta(
            description="True sends a heartbeat, which has a cursor, at the start and after 10 "
            "quiet seconds. By default a websocket gets only the latter, and /sse gets none"
        ),
    ] = None


class EventParameters(StreamParameters):
    stream: Annotated[
        Literal["lite", "full", "domains", "domains-only"], Meta(description="The kind of message")
    ] = "lite"


@dataclass(frozen=True)
class Synonym:
    """One of crt.sh's names for a parameter. It works wherever that parameter does."""

    name: str
    prefix: str = ""
    """What makes a pattern of its value."""
    choices: Mapping[str, str] = field(default_factory=dict)
    """If its values are others than the parameter's, what each stands for."""


SYNONYMS = {
    **dict.fromkeys(("identity", "dnsname", "cn", "ipaddress"), Synonym("q")),
    "sha256": Synonym("q", "sha256:"),
    "sha1": Synonym("q", "sha1:"),
    "spkisha256": Synonym("q", "spki:"),
    "serial": Synonym("q", "serial="),
    "deduplicate": Synonym("unique"),
    "exclude": Synonym("unexpired", choices={"expired": "true"}),
}
