"""What a search asks for, and the conditions on rows that follow from it."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ctingest import UsageError
from ctingest.jobs import Job
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.terms import Addresses, HexValues, Term
from ctingest_search.query.query import ExactNames, Issuer, Query, ValidAt
from ctingest_shared.covers.time_range import TimeRange

logger = logging.getLogger("ctingest.search")

_HEX_COLUMNS = {
    "sha256": "sha256",
    "sha1": "sha1",
    "serial": "serial_number",
    "spki": "spki_sha256",
}


@dataclass(frozen=True)
class SearchQuery:
    """A row has to meet every condition that is set."""

    patterns: Sequence[str] = ()
    """Any may match. Each is a key, as the reader of patterns gives it."""
    exact_names: Sequence[str] = ()
    """In lower case. A certificate must have one of them, or an address of the patterns."""
    hex_values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values of which any may match, under "sha256", "sha1", "serial" or "spki"."""
    issuers: Sequence[str] = ()
    """Any may match."""
    times: TimeRange = field(default_factory=TimeRange)
    logs: Collection[str] = ()
    """Canonical URLs. If there are none, all logs are searched."""
    unexpired: bool = False
    added_by: int | None = None
    """Leaves out the rows that were added after this version of the table."""
    unique: bool = False
    """Gives a certificate once, without its copies and its precertificate."""
    counts_logs: bool = False
    """With `unique`, adds `logs`: how many of the table's logs have it, whatever the conditions."""
    limit: int | None = None
    lists_names: bool = False
    """Gives the distinct names that match, in place of rows."""
    with_details: bool = False
    """Adds the columns of `formats.DETAILS`."""
    with_der: bool = False
    """Adds the column `as_der`."""
    with_addresses: bool = False
    """Gives every result its addresses, even if that means reading its certificate."""
    with_hints: bool = False
    """Also finds `Answer.hints`, which may take a lookup for each exact name."""

    @cached_property
    def pattern(self) -> Pattern | None:
        return Pattern(self.patterns) if self.patterns else None


def conditions_of(query: SearchQuery, job: Job) -> Query:
    """Raises `UsageError` if the table lacks a column that the query needs."""
    flagged: dict[str, Sequence[Term]] = {
        flag: [HexValues(_HEX_COLUMNS[flag], values)]
        for flag, values in query.hex_values.items()
        if values
    }
    hashes = len(flagged)
    if query.issuers:
        flagged["issuer"] = list(map(Issuer, query.issuers))
    if query.unexpired:
        flagged["unexpired"] = [ValidAt(int(time.time()))]
    for flag, (term, *_) in flagged.items():
        require(job, [term.column], f"--{flag}")
    clauses = list(flagged.values())
    if pattern := query.pattern:
        # A hash is more selective than any pattern, and `*` is less so than any flag.
        place = len(clauses) if "*" in pattern.names.globs else hashes
        # One hash that is found as a TBS hash has its whole answer. `search` checks that it is.
        is_one_hash = len(pattern.keys) == 1 and "sha256" in pattern.required
        choose = _stored_terms if is_one_hash and job.recipe_for("tbs_sha256") else usable_terms
        clauses.insert(place, choose(job, pattern))
    # A list of names leaves out the other names itself, and so can do without the rows.
    if query.exact_names and not query.lists_names:
        addresses = [term for clause in clauses for term in clause if isinstance(term, Addresses)]
        clauses.append([ExactNames(query.exact_names), *addresses])
    if query.times:
        require(job, ["seen"], "--since" if query.times.since else "--until")
    return Query(clauses, query.logs, query.times)


def require(job: Job, columns: Sequence[str], feature: str) -> None:
    """Raise `UsageError` unless the columns are stored, or can be computed."""
    job.sink.require_columns([name for name in columns if not job.recipe_for(name)], feature)


def require_fingerprints(job: Job, pattern: Pattern | None) -> None:
    """Raise `UsageError` if a pattern may be a SHA-256 fingerprint, and the table has none."""
    if pattern and "sha256" in pattern.required:
        try:
            require(job, ["sha256"], "search")
        except UsageError as error:
            by_position = "for an alert's certificate, use `ctingest show --log URL --index N`"
            raise UsageError(error.cause, remedy=f"{error.remedy}; {by_position}") from None


def usable_terms(job: Job, pattern: Pattern) -> list[Term]:
    require_fingerprints(job, pattern)
    require(job, sorted(pattern.required), "search")
    return _stored_terms(job, pattern)


def _stored_terms(job: Job, pattern: Pattern) -> list[Term]:
    usable = [term for term in pattern.terms if job.recipe_for(term.column)]
    if lacking := [term.column for term in pattern.terms if term not in usable]:
        logger.warning("the table lacks %s, so hex is not looked up as that", ", ".join(lacking))
    return usable
