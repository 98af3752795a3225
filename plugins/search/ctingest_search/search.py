"""`search`, which the command line, `Client` and the server all call."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from ctingest import Error, Span
from ctingest.coverage import IndexSet, subtract
from ctingest.jobs import Job
from ctingest_certificates.formatting import Row, records
from ctingest_search import formats
from ctingest_search.collect.addresses import search_with_addresses
from ctingest_search.collect.hints import Hint, HintFinder
from ctingest_search.collect.identity import TBS, Identity
from ctingest_search.collect.matches import Entries, MatchingNames
from ctingest_search.conditions import SearchQuery, conditions_of, require, require_fingerprints
from ctingest_search.query.query import Query, RowKey
from ctingest_search.results import SearchedRange
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_search.sorter import Sorter, Total
from ctingest_search.unique import CertificateFinder
from ctingest_shared.covers.answer import find_covers
from ctingest_shared.covers.time_range import TimeRange

logger = logging.getLogger("ctingest.search")

_OnRows = Callable[[pa.Table], None]


@dataclass(frozen=True)
class SearchScope:
    """What an answer covers. `SearchResult` describes these fields."""

    complete: bool
    covers_since: str | None
    covers: str
    shortfalls: list[str]
    logs: list[SearchedRange]


@dataclass(frozen=True)
class Answer:
    """Its results can be read once. Reading all of them, or `close`, frees any temporary files."""

    results: Sorter
    scope: SearchScope
    version: int | None
    """As `added_by`, it makes a later search see the same rows."""
    snapshot: SearchSnapshot
    """The one that was searched. It is a later one if the index was rewritten meanwhile."""
    hints: list[Hint]
    """Wider searches that may have been meant, if the query asked for them."""
    unread: Total
    """The matches that were not read, because the limit was reached without them."""

    def total(self) -> Total:
        """How many results there would be with no limit. Call it before reading them."""
        return self.results.total() + self.unread

    def rows(self) -> Iterator[Row]:
        """Newest first."""
        return records(self.results.batches())

    def names(self) -> Iterator[str]:
        """In order, for a query that lists names."""
        return (name for batch in self.results.batches() for name in batch["name"].to_pylist())

    def close(self) -> None:
        self.results.close()


async def search(
    snapshot: SearchSnapshot, query: SearchQuery, after: RowKey | str | None = None
) -> Answer:
    """Find the results that follow `after`, which is the last row or name of the page before."""
    job, searcher = snapshot.job, Searcher(snapshot)
    hint_finder = HintFinder(query.pattern if query.with_hints else None)
    conditions = await conditions_in(snapshot, query)
    if query.lists_names:
        assert not isinstance(after, RowKey)
        find = partial(_find_names, after=after)
    else:
        assert not isinstance(after, str)
        find = partial(_find_certificates if query.unique else _find_entries, after=after)
    results, unread = await find(searcher, query, conditions, hint_finder.on_scanned)
    with results.closed_on_failure():
        if results.is_empty and query.limit != 0 and not after:
            require_fingerprints(job, query.pattern)
        scope = await report_scope(searcher.snapshot, conditions)
        searcher.advise(conditions)
        hints = await hint_finder.find(searcher, conditions)
    version = searcher.snapshot.version if query.added_by is None else query.added_by
    return Answer(results, scope, version, searcher.snapshot, hints, unread)


async def conditions_in(snapshot: SearchSnapshot, query: SearchQuery) -> Query:
    """Raises `Error` if the snapshot cannot answer the query."""
    conditions = conditions_of(query, job := snapshot.job)
    if query.added_by is not None:
        later = await snapshot.added_after(query.added_by)
        conditions = replace(conditions, keys=subtract(snapshot.stored, later))
    floors = dict.fromkeys(snapshot.main.policy.floors, IndexSet.empty())
    if not conditions.within({**floors, **snapshot.stored}):
        raise Error(f"{job.sink.url} has no rows to search", remedy="check --table and --log")
    return conditions


async def _find_entries(
    searcher: Searcher,
    query: SearchQuery,
    conditions: Query,
    on_scanned: _OnRows,
    after: RowKey | None,
) -> tuple[Sorter, Total]:
    columns = _row_columns(searcher.snapshot.job, query)
    entries = Entries(query.limit, query.with_details)
    following = searcher.snapshot.following(conditions, after)
    request = SearchRequest(
        following, columns, entries.add_rows, query.limit, on_scanned=on_scanned
    )
    for_all = query.with_addresses or conditions.is_by_address_or_hash
    with entries.closed_on_failure():
        return entries, await search_with_addresses(searcher, request, for_all=for_all)


async def _find_certificates(
    searcher: Searcher,
    query: SearchQuery,
    conditions: Query,
    on_scanned: _OnRows,
    after: RowKey | None,
) -> tuple[Sorter, Total]:
    if not (identity := Identity.of(job := searcher.snapshot.job)):
        require(job, [TBS], "--unique")
    assert identity is not None
    if identity.hash_column != TBS:
        logger.info("The table lacks %s, so a precertificate and its final form count as two", TBS)
    columns = [*_row_columns(job, query), identity.hash_column]
    finder = CertificateFinder(searcher, identity, query, conditions, columns, after, on_scanned)
    return await finder.find()


async def _find_names(
    searcher: Searcher,
    query: SearchQuery,
    conditions: Query,
    on_scanned: _OnRows,
    after: str | None,
) -> tuple[Sorter, Total]:
    require(searcher.snapshot.job, ["all_domains"], "--format names")
    names = MatchingNames(query.pattern, query.limit, query.exact_names, after)
    columns = [term.column for clause in conditions.clauses for term in clause]
    needs_rows = len(conditions.clauses) > 1 or set(columns) != {"all_domains"} or conditions.times
    on_names = None if needs_rows else names.add_names
    request = SearchRequest(conditions, ["all_domains"], names.add_rows, None, on_names, on_scanned)
    for_all = conditions.is_by_address_or_hash
    with names.closed_on_failure():
        return names, await search_with_addresses(searcher, request, for_all=for_all)


def _row_columns(job: Job, query: SearchQuery) -> list[str]:
    stored = job.sink.columns.names
    columns = [name for name in formats.schema_of(query.with_details).names if name in stored]
    if lacking := [name for name in formats.COLUMNS if name not in stored]:
        logger.info("The table lacks %s, so results have no value for them", ", ".join(lacking))
    if query.with_der:
        require(job, ["as_der"], "--format pem")
        columns.append("as_der")
    return columns


async def report_scope(
    snapshot: SearchSnapshot, conditions: Query, *times: TimeRange
) -> SearchScope:
    """Find what the answer covers, and tell the user. The question may name more `times`."""
    stored, sinks = conditions.within(snapshot.stored), snapshot.job.sinks
    covers = await find_covers(sinks, stored, conditions.logs, [conditions.times, *times])
    for log in covers.logs:
        kept = f"; kept from {log.floor} on, as older entries are given up" if log.floor else ""
        logger.info("Searched %s%s", Span(log.source_url, log.start, log.stop), kept)
    covers.mention()
    covers.warn()
    logs = [SearchedRange(**vars(log)) for log in covers.logs]
    return SearchScope(
        covers.complete, covers.covers_since, covers.summary, [*covers.shortfalls], logs
    )
