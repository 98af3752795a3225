"""The results of a search: its rows, newest first, or its names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest_certificates.patterns.names import Positions
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_certificates.patterns.terms import Addresses, rows_of, rows_with
from ctingest_search import formats
from ctingest_search.query.query import NEWEST_FIRST, RowKey
from ctingest_search.sorter import ASCENDING, DESCENDING, Sorter

_SCHEMA = pa.schema([*formats.SCHEMA, ("as_der", pa.binary()), ("tbs_sha256", pa.string())])
# Another program's time need not fit DuckDB's type.
_SCHEMA = _SCHEMA.set(_SCHEMA.get_field_index("seen"), pa.field("seen", pa.int64()))
_NEWEST_COPY_FIRST = {"seen": DESCENDING, "sha256": ASCENDING}
_ORIGINAL_FIRST = ("is_precertificate", "seen", "source_url", "cert_index", "sha256")


class Matches(Sorter):
    """A key can be in both main and staging, and another program may have stored it twice."""

    def __init__(
        self, unique: bool, limit: int | None, with_details: bool, after: RowKey | None
    ) -> None:
        self._is_unique, self._after = unique, after
        self._schema = pa.schema([*_SCHEMA, *formats.DETAILS]) if with_details else _SCHEMA
        if unique:
            identity, preference = ["certificate"], dict.fromkeys(_ORIGINAL_FIRST, ASCENDING)
        else:
            identity, preference = ["cert_index", "source_url"], _NEWEST_COPY_FIRST
        condition = "is_after" if after else None
        # A row with no name may be added again, with its addresses.
        preference = {**preference, "lacks_addresses": ASCENDING}
        super().__init__(identity, preference, NEWEST_FIRST, limit, not unique, condition)

    def add_rows(self, rows: pa.Table) -> None:
        """A column that the rows lack is null."""
        present, schema = rows.column_names, self._schema
        columns = [
            rows[f.name].cast(f.type) if f.name in present else pa.nulls(len(rows), f.type)
            for f in schema
        ]
        rows = pa.Table.from_arrays(columns, schema=schema)
        rows = rows.append_column("lacks_addresses", rows["ip_addresses"].is_null())
        if self._is_unique:
            rows = rows.append_column(
                "is_precertificate", pc.equal(rows["update_type"], "PrecertLogEntry")
            )
            rows = rows.append_column("certificate", _certificates(rows))
        if self._after:
            rows = rows.append_column("is_after", pa.array(self._after.precedes(rows)))
        self.add(rows.drop_columns("tbs_sha256"))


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
        lists, hits = rows[Addresses.column].combine_chunks(), np.arange(0)
        for term in pattern.terms if pattern else ():
            if isinstance(term, Addresses):
                hits = term.hits(lists.flatten())
        is_everything = bool(pattern and "*" in pattern.names.globs)
        parts.append(_chosen(lists, hits, ~(is_found | rows_with(lists, hits)) | is_everything))
    names = pa.concat_tables(parts)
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


def _certificates(rows: pa.Table) -> pa.ChunkedArray:
    """A precertificate and its certificate share tbs_sha256.

    A row that lacks it goes by its issuer and serial number, and one that lacks those by its key.
    """

    def unless_empty(name: str) -> pa.ChunkedArray:
        return pc.if_else(pc.equal(rows[name], ""), None, rows[name])

    def joined(*columns: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(*(each.cast(pa.string()) for each in columns), " ")

    issuer, start = rows["issuer_aggregated"].fill_null(""), rows["not_before"].fill_null(0)
    by_serial = joined(issuer, start, pc.coalesce(unless_empty("serial_number"), rows["sha256"]))
    return pc.coalesce(
        unless_empty("tbs_sha256"), by_serial, joined(rows["source_url"], rows["cert_index"])
    )
