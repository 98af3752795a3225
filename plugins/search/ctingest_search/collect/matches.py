"""The results of a search: its entries or its certificates, newest first, or its names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest_certificates.columns import PRECERT
from ctingest_certificates.patterns.names import Positions
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.terms import Addresses, rows_of, rows_with
from ctingest_search import formats
from ctingest_search.collect.identity import Identity
from ctingest_search.query.query import NEWEST_FIRST, RowKey
from ctingest_search.sorter import ASCENDING, DESCENDING, Sorter

_SCHEMA = pa.schema([*formats.SCHEMA, ("as_der", pa.binary())])
# Another program's time need not fit DuckDB's type.
_SCHEMA = _SCHEMA.set(_SCHEMA.get_field_index("seen"), pa.field("seen", pa.int64()))
# A row may be added a second time, with its addresses.
_ADDRESSES_FIRST = {"lacks_addresses": ASCENDING}
_NEWEST_COPY_FIRST = {"seen": DESCENDING, "sha256": ASCENDING, **_ADDRESSES_FIRST}
_ORIGINAL_FIRST = {
    "is_match": DESCENDING,
    **dict.fromkeys(("is_precertificate", "seen", "source_url", "cert_index", "sha256"), ASCENDING),
    **_ADDRESSES_FIRST,
}


class Entries(Sorter):
    """A key can be in both main and staging, and another program may have stored it twice."""

    def __init__(self, limit: int | None, with_details: bool) -> None:
        key = ["cert_index", "source_url"]
        super().__init__(key, _NEWEST_COPY_FIRST, NEWEST_FIRST, limit, is_prunable=True)
        self._with_details = with_details

    def add_rows(self, rows: pa.Table) -> None:
        self.add(_as_results(rows, self._with_details))


class Certificates(Sorter):
    """The entry that stands for each certificate, if it follows `after` and not `end`."""

    def __init__(
        self,
        identity: Identity,
        limit: int | None,
        with_details: bool,
        counts_logs: bool,
        after: RowKey | None,
        end: RowKey | None,
    ) -> None:
        # With both, rows are folded in the same way whether or not they were looked up.
        same = ["certificate", "lookup"]
        super().__init__(same, _ORIGINAL_FIRST, NEWEST_FIRST, limit, is_prunable=False)
        self.condition = "is_in_range"
        self.distinct_counts = {"logs": "source_url"} if counts_logs else {}
        self._identity, self._with_details = identity, with_details
        self._after, self._end = after, end

    def add_rows(self, rows: pa.Table, is_match: NDArray[np.bool_] | None = None) -> None:
        """A row that is no match only adds to its certificate's logs."""
        is_in_range = is_match = np.ones(len(rows), bool) if is_match is None else is_match
        if self._after:
            is_in_range = is_in_range & self._after.precedes(rows)
        if self._end:
            is_in_range = is_in_range & ~self._end.precedes(rows)
        results = _as_results(rows, self._with_details)
        for name, values in {
            "certificate": self._identity.certificates(rows),
            "lookup": self._identity.lookup_values(rows),
            "is_precertificate": pc.equal(results["update_type"], PRECERT),
            "is_match": pa.array(is_match),
            "is_in_range": pa.array(is_in_range),
        }.items():
            results = results.append_column(name, values)
        self.add(results)


def _as_results(rows: pa.Table, with_details: bool) -> pa.Table:
    """A column that the rows lack is null."""
    schema = pa.schema([*_SCHEMA, *formats.DETAILS]) if with_details else _SCHEMA
    present = rows.column_names
    columns = [
        rows[f.name].cast(f.type) if f.name in present else pa.nulls(len(rows), f.type)
        for f in schema
    ]
    results = pa.Table.from_arrays(columns, schema=schema)
    return results.append_column("lacks_addresses", results["ip_addresses"].is_null())


# The second marks a row whose names could not all be read.
_NO_NAMES = pa.array(["", "(unparsed)", None])


def matching_names(rows: pa.Table, pattern: Pattern | None) -> pa.Table:
    """The `name` and the `row` number of each name and address that a pattern matches.

    All count in a row that was found by other means.
    """
    lists = rows["all_domains"].combine_chunks()
    hits = pattern.hits(lists.flatten()) if pattern else np.arange(0)
    is_found = rows_with(lists, hits)
    parts = [_chosen(lists, hits, ~is_found)]
    if Addresses.column in rows.column_names:
        lists = rows[Addresses.column].combine_chunks()
        hits = pattern.address_hits(lists.flatten()) if pattern else np.arange(0)
        is_everything = bool(pattern and "*" in pattern.keys and not pattern.exclusions.networks)
        parts.append(_chosen(lists, hits, ~(is_found | rows_with(lists, hits)) | is_everything))
    names = pa.concat_tables(parts)
    if pattern and pattern.exclusions and not is_found.all():
        counts = [not pattern.exclusions.of_name(name) for name in names["name"].to_pylist()]
        names = names.filter(pa.array(counts, pa.bool_()))
    return names.filter(pc.invert(pc.is_in(names["name"], _NO_NAMES)))


def _chosen(lists: pa.Array, hits: Positions, takes_all: NDArray[np.bool_]) -> pa.Table:
    """The items at some positions, and all those of the rows that `takes_all` marks."""
    numbers = rows_of(lists)
    is_wanted = takes_all[numbers]
    is_wanted[hits] = True
    names = pc.utf8_lower(lists.flatten().filter(is_wanted)).cast(pa.string())
    return pa.table({"name": names, "row": numbers[is_wanted]})


class MatchingNames(Sorter):
    def __init__(
        self, pattern: Pattern | None, limit: int | None, exact: Sequence[str], after: str | None
    ) -> None:
        super().__init__(["name"], {}, {"name": ASCENDING}, limit, is_prunable=True)
        self._pattern, self._exact, self._after = pattern, exact, after

    def add_rows(self, rows: pa.Table) -> None:
        self.add_names(matching_names(rows, self._pattern)["name"].unique())

    def add_names(self, names: pa.Array) -> None:
        names = names.filter(pc.invert(pc.is_in(names, _NO_NAMES)))
        if self._exact:
            names = names.filter(pc.is_in(names, pa.array(self._exact)))
        if self._after:
            names = names.filter(pc.greater(names, self._after))
        self.add(pa.table({"name": names}))
