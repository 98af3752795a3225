"""Reading a request's query string. An empty value counts as none."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import TypeVar

from starlette.requests import HTTPConnection

from ctingest import UsageError, canonical_url, values
from ctingest_certificates.patterns.names import to_ascii
from ctingest_certificates.patterns.pattern import Pattern, key_of
from ctingest_certificates.patterns.terms import Term
from ctingest_search.conditions import require, usable_terms
from ctingest_search.query.query import Issuer
from ctingest_serve.errors import NotFound
from ctingest_serve.feed.messages import Form
from ctingest_serve.feed.subscription import Selection
from ctingest_serve.feed.tail import Tail
from ctingest_serve.queries.search import Search
from ctingest_serve.web.site import site_of

T = TypeVar("T")

MOST_PATTERNS, PAGE_SIZE, LARGEST_PAGE = 1000, 50, 500
MOST_STARS = 100
_CRTSH_NAMES = ("q", "identity", "dnsname", "cn")
_YES, _NO = ("1", "true", "yes", "y", "on"), ("0", "false", "no", "n", "off")


class Parameters:
    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection
        self._items = [(k.lower(), v.strip()) for k, v in connection.query_params.multi_items()]

    def text(self, *names: str) -> str | None:
        """Repeated values are joined by commas."""
        return ",".join(value for key, value in self._items if key in names and value) or None

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        if (text := self.text(name)) is None:
            return None
        try:
            return parse(text)
        except ValueError as expected:
            raise UsageError(f"{name} is {text[:80]!r}", remedy=f"give it {expected}") from None

    def choice(self, name: str, *choices: str) -> str | None:
        def parse(text: str) -> str:
            if text.lower() not in choices:
                raise ValueError(" or ".join(choices))
            return text.lower()

        return self.parsed(name, parse)

    def flag(self, name: str) -> bool:
        """One with no value is set."""
        return bool(self.parsed(name, _flag)) or (name, "") in self._items

    def page_size(self, default: int = PAGE_SIZE) -> int:
        return min(self.parsed("limit", values.count) or default, LARGEST_PAGE)

    @property
    def has_search(self) -> bool:
        return bool(self.text(*_CRTSH_NAMES, "domain", "issuer", "from", "to"))

    def search(self) -> Search:
        """For the API and the pages."""
        if not self.has_search:
            raise UsageError("there is no filter", remedy="give q, domain, issuer, from or to")
        text, domain, exact_name = self.text(*_CRTSH_NAMES), self.text("domain"), None
        if text and domain:
            raise UsageError("q and domain cannot be used together", remedy="keep one of them")
        if domain and "*" not in domain:
            name, *others = _patterns(domain)
            if others:
                raise UsageError("domain takes one name", remedy="use q for several")
            domain, exact_name = (name, to_ascii(name)) if "." in name else (f"*{name}*", None)
        last = self.parsed("to", _midnight)
        return Search(
            _patterns(text or domain or "*"),
            issuer=self.text("issuer"),
            since=self.parsed("from", _midnight),
            until=last and last + timedelta(days=1),
            log=self._log(),
            unique=self.flag("unique"),
            unexpired=self.flag("unexpired"),
            has_times=self._tail.has_times,
            exact_name=None if (exact_name or "").startswith(".") else exact_name,
        )

    def crtsh_search(self) -> Search:
        if not (text := self.text(*_CRTSH_NAMES)):
            raise UsageError("there is nothing to search for", remedy="give q")
        return Search(
            [_with_subdomains(key.replace("%", "*")) for key in _patterns(text)],
            unique=self.flag("deduplicate"),
            unexpired=bool(self.choice("exclude", "expired")),
        )

    def selection(self, form: Form) -> Selection:
        """For a stream."""
        job = self._tail.job
        clauses: list[list[Term]] = []
        # Matching them delays the other clients.
        if len(re.findall(r"\*|%(?!\.)", self.text("q", "domain") or "")) > MOST_STARS:
            raise UsageError(f"the filter has over {MOST_STARS} stars", remedy="use .example.com")
        if text := self.text("q"):
            clauses.append(usable_terms(job, Pattern(_patterns(text))))
        if text := self.text("domain"):
            names = (key.removeprefix("*.") for key in _patterns(text))
            clauses.append(usable_terms(job, Pattern(map(_with_subdomains, names))))
        if text := self.text("issuer"):
            require(job, [Issuer.column], "issuer")
            clauses.append([Issuer(text)])
        if form is Form.DOMAINS:
            require(job, ["all_domains"], "this stream")
        return Selection(form, clauses, self.flag("unique"), self.flag("heartbeat"))

    def certificate(self) -> dict[str, object]:
        """The arguments of `show`."""
        if text := self._connection.path_params.get("sha256") or self.text("d"):
            try:
                return {"fingerprint": values.hexadecimal(text, 64)}
            except ValueError as expected:
                raise UsageError("that is not a SHA-256", remedy=f"give {expected}") from None
        log, index = self._log(), self.parsed("index", values.index)
        if log is None or index is None:
            raise UsageError("no certificate is named", remedy="give its SHA-256, or log and index")
        if not self._tail.stored[log].holds([index])[0]:
            raise NotFound(f"the table has no entry {index} of that log", remedy="see /logs")
        return {"log": log, "index": index}

    @property
    def _tail(self) -> Tail:
        return site_of(self._connection).feed.require_tail()

    def _log(self) -> str | None:
        """Only one of the table's, so that a request cannot choose a host or a file to read."""
        if (text := self.text("log")) is None:
            return None
        if (log := canonical_url(text)) not in self._tail.stored:
            raise NotFound("the table has no rows of that log", remedy="see /logs for its logs")
        return log


def _patterns(text: str) -> list[str]:
    """Commas separate them, and so do spaces between names."""
    parts = [part.strip() for part in text.split(",")]
    words = [w for p in parts for w in (p.split() if all("." in w for w in p.split()) else [p])]
    if len(words) > MOST_PATTERNS:
        raise UsageError(f"there are over {MOST_PATTERNS:,} patterns", remedy="give fewer")
    keys = [key_of(word).strip() for word in words or [text]]
    # To `search`, these would name a file or standard input.
    if odd := [key for key in keys if re.search(r"^@|^-$|[,\\]", key)]:
        remedy = "write example.com, .example.com or *example*"
        raise UsageError(f"{odd[0][:80]!r} is not a pattern", remedy=remedy)
    return keys


def _with_subdomains(key: str) -> str:
    is_name = re.fullmatch(r"[^.*:/][^*:/]*", key) and not re.fullmatch(
        r"[0-9.]+|[0-9a-f ]{16,}", key
    )
    return f".{key}" if is_name else key


def _flag(text: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise ValueError("true or false")
    return text.lower() in _YES


def _midnight(text: str) -> datetime:
    try:
        if re.fullmatch(r"[1-8][0-9]{3}-[0-9]{2}-[0-9]{2}", text):
            return datetime.combine(date.fromisoformat(text), time(), UTC)
    except ValueError:
        pass
    raise ValueError("a date such as 2026-05-01")
