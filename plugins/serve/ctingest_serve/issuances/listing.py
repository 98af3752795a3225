"""Finding a page of issuances, in a query's process."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest.coverage import IndexSet, unite
from ctingest_certificates.formatting import Row
from ctingest_certificates.patterns.name_patterns import NameFilter
from ctingest_certificates.patterns.names import Positions, to_ascii
from ctingest_search.collect.identity import TBS
from ctingest_search.conditions import SearchQuery, require
from ctingest_search.query.query import Query
from ctingest_search.search import SearchScope, conditions_in, report_scope
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.issuances import order
from ctingest_serve.issuances.entries import matching_entries
from ctingest_serve.issuances.fields import Expansion, Issuance, columns_for, issuance_of
from ctingest_serve.issuances.ids import Given, read_id, write_id

PAGE_SIZE = 100


@dataclass(frozen=True)
class Domains:
    """What is searched for."""

    names: Sequence[str]
    """As the reader of patterns gives them. One that begins with `*.` is that very wildcard."""
    include_subdomains: bool
    match_wildcards: bool

    def __str__(self) -> str:
        """Ids are tied to this text."""
        names = ",".join(sorted(set(map(to_ascii, self.names))))
        return f"{names} {self.include_subdomains:d} {self.match_wildcards:d}"

    @property
    def patterns(self) -> list[str]:
        """They also match the wildcards that cover a name."""
        prefix = "." if self.include_subdomains else ""
        return [name if name.startswith("*.") else prefix + name for name in self.names]


class _HasName(NameFilter):
    """The certificates that have one of the domains, which a pattern cannot say exactly."""

    def __init__(self, domains: Domains) -> None:
        names = list(map(to_ascii, domains.names))
        wildcards = [f"*.{name.partition('.')[2]}" for name in names if domains.match_wildcards]
        self._whole = pa.array([*names, *wildcards])
        self._suffixes = [f".{name}" for name in names if domains.include_subdomains]

    def regular_hits(self, readings: pa.Array) -> Positions:
        is_hit = pc.is_in(readings, self._whole)
        for suffix in self._suffixes:
            is_hit = pc.or_(is_hit, pc.ends_with(readings, suffix))
        return np.flatnonzero(is_hit.fill_null(False))


async def find_issuances(
    domains: Domains, after: str | None, expand: Collection[Expansion], snapshot: SearchSnapshot
) -> tuple[list[Issuance], SearchScope]:
    require(snapshot.job, ["all_domains", "not_after", TBS], "/v1/issuances")
    columns = columns_for(expand, snapshot.job)
    given = read_id(after, str(domains), snapshot.stored) if after else Given({})
    conditions = await conditions_in(snapshot, SearchQuery(domains.patterns, unexpired=True))
    conditions = replace(conditions, clauses=[*conditions.clauses, [_HasName(domains)]])
    entries = await matching_entries(searcher := Searcher(snapshot), conditions, str(domains))
    snapshot, issuances = searcher.snapshot, []
    if places := entries and list(order.next_places(entries, given, snapshot.stored, PAGE_SIZE)):
        rows = await _read_rows(searcher, [place.key for place in places], columns)
        for place in places:
            identifier = write_id(place.choices, str(domains))
            issuances.append(issuance_of(rows[place.key], identifier, expand))
    return issuances, await report_scope(snapshot, conditions)


async def _read_rows(
    searcher: Searcher, wanted: Sequence[tuple[str, int]], columns: Sequence[str]
) -> dict[tuple[str, int], Row]:
    keys = unite(*({log: IndexSet.of([index])} for log, index in wanted))
    found = dict[tuple[str, int], Row]()

    def add(rows: pa.Table) -> None:
        found.update(((row["source_url"], row["cert_index"]), row) for row in rows.to_pylist())

    await searcher.search(SearchRequest(Query([]), columns, add, among=keys))
    return found
