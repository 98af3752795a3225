"""The query that a search's settings ask for, as far as the table's columns allow."""

import logging
import re
import time
from collections.abc import Sequence

from ctingest import Settings, UsageError
from ctingest.jobs import Job, TimeRange
from ctingest_certificates.patterns.pattern import Pattern, hex_digits, network_of
from ctingest_certificates.patterns.terms import HexValues, Term
from ctingest_search.query.query import Issuer, Query, ValidAt

logger = logging.getLogger("ctingest.search")

HEX_FLAGS = {"sha256": "sha256", "sha1": "sha1", "serial": "serial_number", "spki": "spki_sha256"}
"""The column that each searches."""


def read_pattern(settings: Settings) -> Pattern | None:
    if settings["pattern"] is not None:
        return _without_slips(Pattern(settings["pattern"]))
    if not any(settings[name] for name in (*HEX_FLAGS, "issuer")):
        remedy = "give a PATTERN, or --sha256, --sha1, --serial, --spki or --issuer"
        raise UsageError("there is nothing to search for", remedy=remedy)
    return None


def _without_slips(pattern: Pattern) -> Pattern:
    """As names, these would find nothing, and that could be taken for the answer."""
    for key in pattern.keys:
        if (digits := len(hex_digits(key))) > 40 and digits != 64:
            remedy = "give all 64 of a SHA-256, or use --serial"
            raise UsageError(f"{key[:20]}... has {digits} hex digits", remedy=remedy)
        if re.fullmatch(r"[0-9]+(\.[0-9]+){3}", key) and not network_of(key):
            logger.warning("%s is not an IP address, so it is searched for as a name", key)
    return pattern


def query_of(job: Job, pattern: Pattern | None) -> Query:
    """Raises `UsageError` if the table lacks a column that it needs."""
    settings = job.context.settings
    flagged: dict[str, Term] = {
        flag: HexValues(column, settings[flag])
        for flag, column in HEX_FLAGS.items()
        if settings[flag]
    }
    if settings["issuer"]:
        flagged["issuer"] = Issuer(settings["issuer"])
    if settings["unexpired"]:
        flagged["unexpired"] = ValidAt(int(time.time()))
    for flag, term in flagged.items():
        require(job, [term.column], f"--{flag}")
    clauses: list[Sequence[Term]] = [[term] for term in flagged.values()]
    if pattern:
        # A hash is more selective than any pattern, and `*` is less so than any flag.
        place = len(clauses) if "*" in pattern.names.globs else len(flagged.keys() & HEX_FLAGS)
        clauses.insert(place, usable_terms(job, pattern))
    if times := TimeRange(settings["since"], settings["until"]):
        require(job, ["seen"], "--since" if times.since else "--until")
    return Query(clauses, {job.log_url(text) for text in settings["log"]}, times)


def require(job: Job, columns: Sequence[str], feature: str) -> None:
    """Raise `UsageError` unless the columns are stored, or can be computed."""
    job.sink.require_columns([name for name in columns if not job.recipe_for(name)], feature)


def usable_terms(job: Job, pattern: Pattern) -> list[Term]:
    require(job, sorted(pattern.required), "search")
    usable = [term for term in pattern.terms if job.recipe_for(term.column)]
    if lacking := [term.column for term in pattern.terms if term not in usable]:
        logger.warning("the table lacks %s, so hex is not looked up as that", ", ".join(lacking))
    return usable
