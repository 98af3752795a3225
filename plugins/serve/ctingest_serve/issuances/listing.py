"""Finding a page of issuances, in a query's process."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import UsageError
from ctingest.coverage import IndexSet, unite
from ctingest_certificates.columns import PRECERT
from ctingest_certificates.formatting import Row
from ctingest_certificates.patterns.name_patterns import NameFilter
from ctingest_certificates.patterns.names import Positions, to_ascii
from ctingest_search.collect.identity import TBS, Identity
from ctingest_search.conditions import SearchQuery, require
from ctingest_search.query.query import Query
from ctingest_search.search import SearchScope, conditions_in, report_scope
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.issuances import order
from ctingest_serve.issuances.fields import Expansion, Issuance, columns_for, issuance_of
from ctingest_serve.issuances.ids import Given, read_id, write_id

PAGE_SIZE = 100
# The matching entries are held in memory, at about 150 bytes each.
MOST_ENTRIES = 1_000_000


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
    entries = await _matching_entries(searcher := Searcher(snapshot), conditions)
    snapshot, issuances = searcher.snapshot, []
    if places := entries and list(order.next_places(entries, given, snapshot.stored, PAGE_SIZE)):
        rows = await _read_rows(searcher, [place.key for place in places], columns)
        for place in places:
            identifier = write_id(place.choices, str(domains))
            issuances.append(issuance_of(rows[place.key], identifier, expand))
    return issuances, await report_scope(snapshot, conditions)


async def _matching_entries(searcher: Searcher, conditions: Query) -> pa.Table:
    job, found, count = searcher.snapshot.job, [order.SCHEMA.empty_table()], 0
    identity = Identity(TBS, TBS)

    def add(rows: pa.Table) -> None:
        nonlocal count
        if (count := count + len(rows)) > MOST_ENTRIES:
            raise UsageError(
                f"over {MOST_ENTRIES:,} log entries match",
                remedy="ask for a subdomain, or page through /api/query/certs",
            )
        seen = rows["seen"].cast(pa.int64()) if "seen" in columns else pa.nulls(len(rows))
        values = rows["source_url"], rows["cert_index"], seen, _are_precertificates(rows)
        table = pa.table([*values, identity.certificates(rows)], names=order.SCHEMA.names)
        found.append(table.cast(order.SCHEMA))

    columns = [name for name in (TBS, "seen", "update_type") if job.recipe_for(name)]
    await searcher.search(SearchRequest(conditions, columns, add))
    return pa.concat_tables(found)


def _are_precertificates(rows: pa.Table) -> NDArray[np.bool_]:
    if "update_type" not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.asarray(pc.equal(rows["update_type"], PRECERT).fill_null(False))


async def _read_rows(
    searcher: Searcher, wanted: Sequence[tuple[str, int]], columns: Sequence[str]
) -> dict[tuple[str, int], Row]:
    keys = unite(*({log: IndexSet.of([index])} for log, index in wanted))
    found = dict[tuple[str, int], Row]()

    def add(rows: pa.Table) -> None:
        found.update(((row["source_url"], row["cert_index"]), row) for row in rows.to_pylist())

    await searcher.search(SearchRequest(Query([]), columns, add, among=keys))
    return found
