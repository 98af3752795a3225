"""Finding a certificate and all its log entries. The command and the server call this."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ctingest import Error, UsageError, counted
from ctingest.coverage import IndexSet
from ctingest.jobs import Job
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import Row, records, time_text
from ctingest_certificates.patterns.keys import SERIAL, hash_key, hex_digits
from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.names import readings_of, to_unicode
from ctingest_certificates.patterns.terms import HexValues, Term
from ctingest_search.conditions import require
from ctingest_search.query.query import Query
from ctingest_search.results import LogPosition, ShowResult
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.show.details import DESCRIBED, describe, describe_stored
from ctingest_search.show.fetching import fetch_any
from ctingest_search.snapshot import SearchSnapshot

logger = logging.getLogger("ctingest.search")

# A certificate and its precertificate have the same value in each of these.
_SHARED = ("serial_number", "issuer_aggregated", "not_before", "not_after", "all_domains")
# These tell a certificate from its precertificate.
_SAME_FORM = ("update_type", "sha256")
_POSITION = ("source_url", "source_name", "cert_index", "seen", "update_type", "sha256", *_SHARED)
_WHOLE = tuple(dict.fromkeys([*_POSITION, *DESCRIBED]))
# By the number of hex digits. The first is the quickest to search, since tables store it.
_HASH_COLUMNS = {64: ("sha256", "tbs_sha256"), 40: ("sha1",)}


class NotStored(Error):
    """The table does not have the certificate."""


def read_hash(text: str) -> str:
    """The hex digits of a hash, in any form that `search` takes."""
    key = hash_key(text.strip()) or ""
    if len(digits := hex_digits(key)) in _HASH_COLUMNS:
        return digits
    remedy = "give the 64 hex digits of a SHA-256 or of an alert's id, or the 40 of a SHA-1"
    if key.startswith(SERIAL) or "." in text:
        remedy += "; `ctingest search` takes names and serial numbers"
    raise UsageError(f"{text[:80]!r} is not a certificate's hash", remedy=remedy)


async def show_by_hash(
    snapshot: SearchSnapshot, sha256: str, logs: Collection[str] = ()
) -> ShowResult:
    """By its SHA-256, its SHA-1 or its TBS hash. The last gives the final form, if it is stored."""
    job, digits = snapshot.job, read_hash(sha256)
    _require_rows(snapshot)
    columns = [name for name in _HASH_COLUMNS[len(digits)] if job.recipe_for(name)]
    require(job, columns or _HASH_COLUMNS[len(digits)][:1], "show by hash")
    searcher = Searcher(snapshot)
    for column in columns:
        rows = await _find(searcher, query := Query([[HexValues(column, [digits])]], logs), _WHOLE)
        if rows:
            break
    searcher.advise(query)
    if rows:
        return await _show(searcher, sorted(rows, key=lambda r: r.get("update_type") == PRECERT))
    remedy = "check it and --table; `ctingest search` also takes a key's hash or a serial number"
    if missing := _count_missing(searcher.snapshot):
        remedy = f"the table lacks {counted(missing)}; see `ctingest gaps`"
    cause = f"{job.sink.url} has no certificate with the hash {digits}"
    if len(digits) == 64 and len(columns) == 1:
        cause += f" as its {columns[0]}"
        remedy += "; for an alert, give its entry as --log URL --index N"
    raise NotStored(cause, remedy=remedy)


async def show_at_position(snapshot: SearchSnapshot, log: str, index: int) -> ShowResult:
    _require_rows(snapshot)
    for sink, table in snapshot.tables.items():
        if log in table.coverage and table.coverage[log].holds([index])[0]:
            keys, columns = {log: IndexSet.of([index])}, _stored(snapshot, _WHOLE)
            batches = sink.batches(partial(table.scan, keys=keys, columns=columns))
            if rows := [row async for each in batches for row in records(each.to_batches())]:
                return await _show(Searcher(snapshot), [{**rows[0], "source_url": log}])
    remedy = f"fetch it with `ctingest run --log {log} --from {index} --to {index + 1}`"
    raise NotStored(f"{snapshot.job.sink.url} has no entry {index} of {log}", remedy=remedy)


def failure_of(shown: ShowResult) -> Error | None:
    """The error for a result that has only the stored columns."""
    if not shown.fetch_error:
        return None
    cause = f"the table stores no certificates, and no log served this one: {shown.fetch_error}"
    return Error(cause, remedy="try again later")


def require_pem(shown: ShowResult) -> str:
    if failure := failure_of(shown):
        raise failure
    return shown.pem


async def _show(searcher: Searcher, known: Sequence[Row]) -> ShowResult:
    """`known` are the rows that were asked for, as the table has them. The first is preferred."""
    job, first = searcher.snapshot.job, known[0]
    shown = describe(first) if first.get("as_der") else None
    tbs_sha256 = shown.tbs_sha256 if shown else first.get("tbs_sha256")
    found, matched_by = await _entries_like(searcher, first, tbs_sha256)
    copies = (row for row in found if all(row.get(n) == first.get(n) for n in _SAME_FORM))
    shown = shown or await _describe_fetched(job, [*known, *copies])
    if missing := _count_missing(searcher.snapshot):
        text = "the list of entries may be incomplete: %s missing; see `ctingest gaps`"
        logger.warning(text, counted(missing))
    entries = [
        LogPosition(
            each["source_url"],
            each["cert_index"],
            each.get("update_type"),
            time_text(each.get("seen"), "microseconds"),
            each.get("sha256"),
            _stored_log_name(each),
        )
        for each in _oldest_first([*known, *found])
    ]
    is_complete = not (missing or shown.fetch_error)
    shown = replace(shown, entries=entries, matched_by=matched_by, complete=is_complete)
    return await _with_log_names(job, shown)


async def _describe_fetched(job: Job, rows: Sequence[Row]) -> ShowResult:
    try:
        row, is_proved = await fetch_any(job, rows)
    except UsageError:
        raise
    except Error as error:
        return describe_stored(rows[0], error.cause)
    is_certain = rows[0].get("sha256") or row["source_url"] == rows[0]["source_url"]
    substitute = None if is_certain else row["source_url"]
    return replace(describe(row), proved=is_proved, substitute_log=substitute)


def _stored_log_name(row: Row) -> str | None:
    """A log that no list described has its URL in that column."""
    name = row.get("source_name")
    return name if name and name != row["source_url"].partition("://")[2] else None


async def _with_log_names(job: Job, shown: ShowResult) -> ShowResult:
    unnamed = [each.source_url for each in shown.entries if not each.source_name]
    names = await job.logs.names_of({*unnamed, *(sct.log_id for sct in shown.scts)})
    entries = [
        replace(each, source_name=each.source_name or names.get(each.source_url))
        for each in shown.entries
    ]
    scts = [replace(sct, log_name=names.get(sct.log_id)) for sct in shown.scts]
    return replace(shown, entries=entries, scts=scts)


async def _entries_like(
    searcher: Searcher, row: Row, tbs_sha256: str | None
) -> tuple[list[Row], list[str]]:
    """The rows of the same certificate or its precertificate, and the columns that show that."""
    clauses = _indexable_clauses(row)
    if tbs_sha256 and searcher.snapshot.job.recipe_for("tbs_sha256"):
        query = Query([*clauses, [HexValues("tbs_sha256", [tbs_sha256])]])
        return await _find(searcher, query, _POSITION), ["tbs_sha256"]
    if not clauses:
        return [], []
    shared = _stored(searcher.snapshot, _SHARED)
    candidates = await _find(searcher, Query(clauses), _POSITION)
    return [each for each in candidates if all(each[name] == row[name] for name in shared)], shared


def _indexable_clauses(row: Row) -> list[list[Term]]:
    """A condition that all the rows meet, which is cheaper than computing their hashes."""
    if serial_number := row.get("serial_number"):
        return [[HexValues("serial_number", [serial_number])]]
    for name in filter(None, row.get("all_domains") or ()):
        if reading := readings_of(name)[0].lstrip("."):
            return [[NamePatterns([to_unicode(reading)])]]
    return []


async def _find(searcher: Searcher, query: Query, columns: Sequence[str]) -> list[Row]:
    found: list[Row] = []
    stored = _stored(searcher.snapshot, columns)
    await searcher.search(
        SearchRequest(query, stored, lambda t: found.extend(records(t.to_batches())))
    )
    return _oldest_first(found)


def _oldest_first(rows: Sequence[Row]) -> list[Row]:
    """With each key once."""
    by_key = {(row["source_url"], row["cert_index"]): row for row in rows}
    keys = sorted(by_key, key=lambda key: (by_key[key].get("seen") or 0, key))
    return [by_key[key] for key in keys]


def _require_rows(snapshot: SearchSnapshot) -> None:
    if not snapshot.stored:
        raise NotStored(f"{snapshot.job.sink.url} has no rows", remedy="check --table")


def _count_missing(snapshot: SearchSnapshot) -> int:
    policy = snapshot.main.policy
    return sum(policy.count_missing(log, keys) for log, keys in snapshot.stored.items())


def _stored(snapshot: SearchSnapshot, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if name in snapshot.job.sink.columns.names]
