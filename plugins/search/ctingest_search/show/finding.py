"""Finding a certificate and all its log entries. The command and the server call this."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ctingest import Error, counted
from ctingest.coverage import IndexSet
from ctingest_certificates.formatting import Row, records, time_text
from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.names import readings_of, to_unicode
from ctingest_certificates.patterns.terms import HexValues, Term
from ctingest_search.conditions import require
from ctingest_search.query.query import Query
from ctingest_search.results import LogPosition, ShowResult
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.show.details import describe
from ctingest_search.show.fetching import fetch_any
from ctingest_search.snapshot import SearchSnapshot

logger = logging.getLogger("ctingest.search")

# A certificate and its precertificate have the same value in each of these.
_SHARED = ("serial_number", "issuer_aggregated", "not_before", "not_after", "all_domains")
_POSITION = ("source_url", "cert_index", "seen", "update_type", "sha256", *_SHARED)
_WHOLE = (*_POSITION, "as_der", "chain")


class NotStored(Error):
    """The table does not have the certificate."""


async def show_by_hash(
    snapshot: SearchSnapshot, sha256: str, logs: Collection[str] = ()
) -> ShowResult:
    _require_rows(snapshot)
    require(snapshot.job, ["sha256"], "show SHA256")
    searcher, query = Searcher(snapshot), Query([[HexValues("sha256", [sha256])]], logs)
    rows = await _find(searcher, query, _WHOLE)
    searcher.advise(query)
    if rows:
        return await _show(searcher, rows)
    remedy = "check it and --table; `ctingest search` also takes a key's hash or a serial number"
    if missing := _count_missing(searcher.snapshot):
        remedy = f"the table lacks {counted(missing)}; see `ctingest gaps`"
    cause = f"{snapshot.job.sink.url} has no certificate with the SHA-256 {sha256}"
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


async def _show(searcher: Searcher, known: Sequence[Row]) -> ShowResult:
    """`known` are rows of the certificate, as the table has them."""
    job, first = searcher.snapshot.job, known[0]
    row, is_proved = (first, None) if first.get("as_der") else await fetch_any(job, known)
    shown = describe(row, is_proved)
    found, matched_by = await _entries_like(searcher, first, shown.tbs_sha256)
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
        )
        for each in _oldest_first([*known, *found])
    ]
    return replace(shown, entries=entries, matched_by=matched_by, complete=not missing)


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
