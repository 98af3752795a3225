"""`search`, which the command line, `Client` and the server all call."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ctingest import Error, Span
from ctingest.coverage import IndexSet, subtract
from ctingest.jobs import Job
from ctingest_certificates.formatting import Row, records
from ctingest_search import formats
from ctingest_search.collect.addresses import AddressReader
from ctingest_search.collect.hints import Hint, HintFinder
from ctingest_search.collect.matches import Matches, MatchingNames
from ctingest_search.conditions import SearchQuery, conditions_of, require, require_fingerprints
from ctingest_search.query.query import Query, RowKey
from ctingest_search.results import SearchedRange
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_search.sorter import Sorter, Total
from ctingest_shared.covers.answer import find_covers
from ctingest_shared.covers.time_range import TimeRange

logger = logging.getLogger("ctingest.search")

UNIQUE_WITHOUT_TBS = ["issuer_aggregated", "not_before", "serial_number", "sha256", "update_type"]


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
    results: Sorter
    if query.lists_names:
        assert not isinstance(after, RowKey)
        results, request = _request_names(job, query, conditions, after)
    else:
        assert not isinstance(after, str)
        results, request = _request_rows(snapshot, query, conditions, after)
    addresses = AddressReader(job, request, for_all=query.with_addresses and not query.lists_names)
    try:
        await searcher.search(replace(addresses.request, on_scanned=hint_finder.on_scanned))
        await addresses.finish(searcher)
        if results.is_empty and query.limit != 0 and not after:
            require_fingerprints(job, query.pattern)
        scope = await report_scope(searcher.snapshot, conditions)
        searcher.advise(conditions)
        hints = await hint_finder.find(searcher, conditions)
    except BaseException:
        results.close()
        raise
    version = searcher.snapshot.version if query.added_by is None else query.added_by
    return Answer(results, scope, version, searcher.snapshot, hints, searcher.unread)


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


def _request_rows(
    snapshot: SearchSnapshot, query: SearchQuery, conditions: Query, after: RowKey | None
) -> tuple[Matches, SearchRequest]:
    columns = _row_columns(snapshot.job, query)
    matches = Matches(query.unique, query.limit, query.with_details, after)
    if query.unique:
        # Any row may be the one that stands for its certificate, so all have to be read.
        return matches, SearchRequest(conditions, columns, matches.add_rows)
    conditions = replace(conditions, after=after)
    if snapshot.requires_times:
        # Rows with no time come last, and could be in any of the days that this skips.
        conditions = replace(conditions, times=conditions.times_left)
    return matches, SearchRequest(conditions, columns, matches.add_rows, newest=query.limit)


def _request_names(
    job: Job, query: SearchQuery, conditions: Query, after: str | None
) -> tuple[MatchingNames, SearchRequest]:
    require(job, ["all_domains"], "--format names")
    names = MatchingNames(query.pattern, query.limit, query.exact_names, after)
    columns = [term.column for clause in conditions.clauses for term in clause]
    needs_rows = len(conditions.clauses) > 1 or set(columns) != {"all_domains"} or conditions.times
    on_names = None if needs_rows else names.add_names
    return names, SearchRequest(conditions, ["all_domains"], names.add_rows, on_names=on_names)


def _row_columns(job: Job, query: SearchQuery) -> list[str]:
    stored = job.sink.columns.names
    columns = [name for name in formats.schema_of(query.with_details).names if name in stored]
    if lacking := [name for name in formats.COLUMNS if name not in stored]:
        logger.info("The table lacks %s, so results have no value for them", ", ".join(lacking))
    if query.with_der:
        require(job, ["as_der"], "--format pem")
        columns.append("as_der")
    if query.unique:
        if job.recipe_for("tbs_sha256"):
            return [*columns, "tbs_sha256"]
        require(job, UNIQUE_WITHOUT_TBS, "--unique")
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
