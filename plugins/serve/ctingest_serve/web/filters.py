"""Turning a request's parameters into a search, or into a selection from the feed."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import lru_cache

from ctingest import UsageError, values
from ctingest_certificates.patterns.keys import (
    EXCLUDE,
    LOOKALIKE,
    bare_word_hint,
    is_bare_word,
    is_host,
)
from ctingest_certificates.patterns.lookalikes.brands import is_top_level_domain
from ctingest_certificates.patterns.name_patterns import is_glob
from ctingest_certificates.patterns.names import to_ascii, to_unicode
from ctingest_certificates.patterns.reader import Reading, read_typed
from ctingest_certificates.patterns.terms import packed
from ctingest_search.conditions import SearchQuery, conditions_of, require
from ctingest_serve.feed.messages import Form
from ctingest_serve.feed.subscription import FromLogs, Selection
from ctingest_serve.feed.tail import Tail
from ctingest_serve.queries.paging import stored_log
from ctingest_serve.web.parameters import MOST_PATTERNS, Filters, RootParameters, SearchFilters
from ctingest_serve.web.query_string import conflict
from ctingest_shared.covers.time_range import TimeRange

_MOST_STARS, _MOST_LOOKALIKES = 100, 20
# Reading holds up the other clients, so far too long a text is refused unread.
_MOST_WORDS = 10 * MOST_PATTERNS
_PLAIN_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)+[a-z][a-z0-9-]*")


def search_query(given: SearchFilters, *, lists_names: bool) -> SearchQuery:
    if not given.is_search:
        remedy = "give q, domain, name, issuer, since or until"
        raise UsageError("there is no filter", remedy=remedy)
    if (named := [name for name in ("q", "domain", "name") if getattr(given, name)])[1:]:
        raise conflict(*named[:2])
    if given.match and given.exact is False:
        raise conflict("match", "exact=false")
    is_wide = isinstance(given, RootParameters) and not given.match
    has_subdomains = is_wide if given.exact is None else not given.exact
    if given.name:
        query = _by_names(given.name)
    elif given.domain:
        query = _by_domains(given.domain, has_subdomains=given.exact is False)
    elif given.q and given.match == "=":
        query = _by_equality(given.q)
    else:
        query = _by_patterns(given.q or "*", has_subdomains=has_subdomains)
    return replace(
        query,
        issuers=given.issuer,
        times=_times(given),
        logs=given.log,
        unexpired=given.unexpired,
        unique=given.unique,
        lists_names=lists_names,
        with_details=True,
    )


def selection(given: Filters, form: Form, tail: Tail) -> Selection:
    """A message has to meet every filter."""
    queries = [SearchQuery(issuers=given.issuer, unexpired=given.unexpired)]
    if given.q:
        queries.append(_by_patterns(given.q, has_subdomains=given.exact is False))
    if given.domain:
        queries.append(_by_domains(given.domain, has_subdomains=not given.exact))
    if given.name:
        queries.append(_by_names(given.name))
    # Matching them delays the other clients.
    keys = (key.removeprefix(EXCLUDE) for each in queries for key in each.patterns)
    stars = sum(key.count("*") for key in keys if is_glob(key))
    if stars > _MOST_STARS:
        raise UsageError(f"the filter has over {_MOST_STARS} stars", remedy="use .example.com")
    clauses = [clause for each in queries for clause in conditions_of(each, tail.job).clauses]
    if given.log:
        clauses.append([FromLogs({stored_log(log, tail.job, tail.stored) for log in given.log})])
    if form is Form.DOMAINS:
        require(tail.job, ["all_domains"], "this stream")
    return Selection(form, clauses, given.unique)


def note_of(given: Filters) -> str | None:
    """What to tell the user about the words that were not taken for patterns."""
    texts = filter(None, (given.q, given.domain))
    return Reading(skipped=[word for text in texts for word in _read(text).skipped]).note


def note_for_program(given: Filters) -> str | None:
    """The same, and the hint for a bare word, which a page shows as a link."""
    notes = note_of(given), bare_word_hint(_read(given.q).keys if given.q else ())
    return "; ".join(filter(None, notes)) or None


def _by_patterns(text: str, *, has_subdomains: bool) -> SearchQuery:
    keys = _keys(text)
    return SearchQuery(list(map(_with_subdomains, keys)) if has_subdomains else keys)


def _with_subdomains(key: str) -> str:
    name = key.removeprefix(EXCLUDE)
    return f"{key.removesuffix(name)}.{name}" if is_host(name) else key


def _by_domains(text: str, *, has_subdomains: bool) -> SearchQuery:
    """As certstream-server-rust reads `domain`: a wildcard does not stand for a name."""

    def widened(key: str) -> str:
        if is_bare_word(key):
            return f".{key}" if has_subdomains and is_top_level_domain(key) else f"*{key}*"
        return _with_subdomains(key) if has_subdomains else key

    keys = list(map(widened, _keys(text)))
    names = [to_ascii(key) for key in keys if is_host(key)]
    if 0 < len(names) < sum(not key.startswith(EXCLUDE) for key in keys):
        raise UsageError("domain has both exact names and other patterns", remedy="use q for that")
    return SearchQuery(keys, names)


def _by_equality(text: str) -> SearchQuery:
    keys = _keys(text)
    if not all(is_host(key.removeprefix("*.")) or is_bare_word(key) or packed(key) for key in keys):
        raise UsageError("match== takes only whole names", remedy="leave it out")
    return SearchQuery(keys, list(map(to_ascii, keys)))


def _by_names(given: tuple[str, ...]) -> SearchQuery:
    """A malformed name is no pattern, so it takes a scan."""
    names = [name.lower() for name in given]
    spelled = [to_ascii(name) for name in names if not name.isascii()]
    keys = [to_unicode(n) if _PLAIN_NAME.fullmatch(n) or packed(n) else "*" for n in names]
    return SearchQuery(keys, names + spelled)


@lru_cache(maxsize=2)
def _read(text: str) -> Reading:
    if len(re.findall(r"[^\s,;\uff0c\uff1b\u3001]+", text)) > _MOST_WORDS:
        raise UsageError(f"the patterns have over {_MOST_WORDS:,} words", remedy="give fewer")
    return read_typed(text)


def _keys(text: str) -> list[str]:
    keys = list(_read(text).keys)
    if len(keys) > MOST_PATTERNS:
        raise UsageError(f"there are over {MOST_PATTERNS:,} patterns", remedy="give fewer")
    if sum(key.startswith(LOOKALIKE) for key in keys) > _MOST_LOOKALIKES:
        raise UsageError(f"there are over {_MOST_LOOKALIKES} lookalikes", remedy="give fewer")
    return keys


def _times(given: SearchFilters) -> TimeRange:
    starts = [values.moment(text) for text in (given.since, given.from_) if text]
    ends = [values.moment(given.until)] if given.until else []
    ends += [_end_of(given.to)] if given.to else []
    times = TimeRange(max(starts, default=None), min(ends, default=None))
    if times.since and times.until and times.since >= times.until:
        raise UsageError("the range of times ends before it begins", remedy="swap its two ends")
    return times


def _end_of(text: str) -> datetime:
    """A date includes its whole day."""
    with suppress(ValueError):
        text = str(date.fromisoformat(text) + timedelta(days=1))
    return values.moment(text)
