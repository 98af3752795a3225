"""Turning a request's parameters into a search, or into a selection from the feed."""

import re
from datetime import UTC, date, datetime, time, timedelta

from ctingest import UsageError, canonical_url
from ctingest.jobs import Job
from ctingest_certificates.patterns.keys import LOOKALIKE, is_bare_word, is_host
from ctingest_certificates.patterns.names import to_ascii
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.reader import read_typed
from ctingest_certificates.patterns.terms import Term
from ctingest_search.conditions import SearchQuery, require, usable_terms
from ctingest_search.query.query import Issuer
from ctingest_serve.feed.messages import Form
from ctingest_serve.feed.subscription import Selection
from ctingest_serve.web.parameters import MOST_PATTERNS, CrtshParameters, Filters, StreamParameters
from ctingest_shared.covers.time_range import TimeRange

_MOST_STARS, _MOST_LOOKALIKES = 100, 20


def search_query(given: Filters, *, lists_names: bool) -> SearchQuery:
    if not given.is_search:
        raise UsageError("there is no filter", remedy="give q, domain, issuer, from or to")
    if given.q and given.domain:
        raise UsageError("q and domain cannot be used together", remedy="keep one of them")
    patterns, exact_name = _patterns(given.q or given.domain or "*"), None
    if given.domain and "*" not in given.domain:
        name, *others = patterns
        if others:
            raise UsageError("domain takes one name", remedy="use q for several")
        if "." not in name:
            patterns = [f"*{name}*"]
        elif not name.startswith("."):
            exact_name = to_ascii(name)
    return SearchQuery(
        patterns,
        exact_name,
        issuer=given.issuer,
        times=TimeRange(_midnight(given.from_), _midnight(given.to and given.to + timedelta(1))),
        logs=[canonical_url(given.log)] if given.log else [],
        unexpired=given.unexpired,
        unique=given.unique,
        lists_names=lists_names,
        with_details=True,
    )


def crtsh_query(given: CrtshParameters) -> SearchQuery:
    if not given.q:
        raise UsageError("there is nothing to search for", remedy="give q")
    return SearchQuery(
        list(map(_with_subdomains, _patterns(given.q))),
        unexpired=given.exclude == "expired",
        unique=given.deduplicate,
        with_details=True,
    )


def selection(given: StreamParameters, form: Form, job: Job) -> Selection:
    clauses: list[list[Term]] = []
    # Matching them delays the other clients.
    if len(re.findall(r"\*|%(?!\.)", f"{given.q or ''},{given.domain or ''}")) > _MOST_STARS:
        raise UsageError(f"the filter has over {_MOST_STARS} stars", remedy="use .example.com")
    if given.q:
        clauses.append(usable_terms(job, Pattern(_patterns(given.q))))
    if given.domain:
        names = (key.removeprefix("*.") for key in _patterns(given.domain))
        clauses.append(usable_terms(job, Pattern(map(_with_subdomains, names))))
    if given.issuer:
        require(job, [Issuer.column], "issuer")
        clauses.append([Issuer(given.issuer)])
    if form is Form.DOMAINS:
        require(job, ["all_domains"], "this stream")
    return Selection(form, clauses, given.unique, given.heartbeat)


def _midnight(day: date | None) -> datetime | None:
    return datetime.combine(day, time(), UTC) if day else None


def _patterns(text: str) -> list[str]:
    keys = read_typed(text).keys
    if len(keys) > MOST_PATTERNS:
        raise UsageError(f"there are over {MOST_PATTERNS:,} patterns", remedy="give fewer")
    if sum(key.startswith(LOOKALIKE) for key in keys) > _MOST_LOOKALIKES:
        raise UsageError(f"there are over {_MOST_LOOKALIKES} lookalikes", remedy="give fewer")
    return keys


def _with_subdomains(key: str) -> str:
    return f".{key}" if is_host(key) or is_bare_word(key) else key
