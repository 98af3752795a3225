"""`--new-since`: the matching names that the table has from no earlier time."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import pyarrow as pa

from ctingest_certificates.formatting import time_text
from ctingest_certificates.patterns.name_patterns import NameFilter
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.terms import Addresses
from ctingest_search.collect.matches import matching_names
from ctingest_search.conditions import SearchQuery, require
from ctingest_search.query.query import Query
from ctingest_search.results import SeenName
from ctingest_search.search import SearchScope, conditions_in, report_scope
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_shared.covers.time_range import TimeRange
from ctingest_shared.duckdb import out_of_space, scratch_database

_BATCH_ROWS = 2048
_INSERT = "INSERT INTO sightings SELECT name, min(seen), max(seen), ? FROM pending GROUP BY name"
# A name whose rows have no time is not known to be old, so it is listed.
_NEW = """
    SELECT name, min(first_seen) AS first, max(last_seen) FROM sightings GROUP BY name
    HAVING bool_or(is_match) AND coalesce(first >= ?, true) ORDER BY name LIMIT ?
"""


@dataclass(frozen=True)
class NewNames:
    names: Iterator[SeenName]
    """In order. They can be read once."""
    scope: SearchScope
    version: int | None


async def find_new_names(
    snapshot: SearchSnapshot, query: SearchQuery, since: datetime, resources: ExitStack
) -> NewNames:
    """The query chooses the names. Their times come from all their rows, whatever its filters.

    The result can be read until `resources` is closed.
    """
    job, searcher = snapshot.job, Searcher(snapshot)
    require(job, ["all_domains", "seen"], "--new-since")
    conditions, pattern = await conditions_in(snapshot, query), query.pattern
    # Any other search lists all the names of the rows that it finds.
    is_by_name = pattern and all(isinstance(term, NameFilter) for term in pattern.terms)
    of_history = pattern if pattern and is_by_name else Pattern(["*"])
    history = Query([of_history.terms], keys=conditions.keys)
    columns = ["all_domains", "seen"]
    if "*" in of_history.keys and job.recipe_for(Addresses.column):
        columns.append(Addresses.column)
    sightings = _Sightings(resources)
    add = partial(sightings.add, pattern, True)
    await searcher.search(SearchRequest(conditions, columns, add))
    if conditions.logs or replace(conditions, logs=()) != history:
        add = partial(sightings.add, of_history, False)
        await searcher.search(SearchRequest(history, columns, add))
    searcher.advise(conditions)
    # Every log counts, and so does one that is named and missing.
    logs = {*conditions.logs, *snapshot.stored} if conditions.logs else ()
    scope = await report_scope(searcher.snapshot, replace(conditions, logs=logs), TimeRange(since))
    version = searcher.snapshot.version if query.added_by is None else query.added_by
    return NewNames(sightings.new_since(since, query.limit), scope, version)


class _Sightings:
    """The first and the last time of each name in each batch. They spill to temporary files."""

    def __init__(self, resources: ExitStack) -> None:
        with _guard():
            self._db = resources.enter_context(
                scratch_database("400MB", preserve_insertion_order=False, threads=2)
            )
            self._db.execute(
                "CREATE TABLE sightings "
                "(name TEXT, first_seen BIGINT, last_seen BIGINT, is_match BOOLEAN)"
            )

    def add(self, pattern: Pattern | None, is_match: bool, rows: pa.Table) -> None:
        found = matching_names(rows, pattern)
        seen = rows["seen"].cast(pa.int64()).take(found["row"])
        with _guard():
            self._db.register("pending", found.append_column("seen", seen))
            self._db.execute(_INSERT, [is_match])

    def new_since(self, since: datetime, limit: int | None) -> Iterator[SeenName]:
        with _guard():
            self._db.execute(_NEW, [round(since.timestamp() * 1e6), limit])
            while batch := self._db.fetchmany(_BATCH_ROWS):
                for name, *times in batch:
                    yield SeenName(name, *(time_text(each, "microseconds") for each in times))


def _guard() -> AbstractContextManager[None]:
    return out_of_space("finding the new names", "narrow the search")
