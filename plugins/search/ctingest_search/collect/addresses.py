"""Giving results their IP addresses, which a default table has only inside its certificates.

Reading every match's certificate would triple the time of a search by name. So it is done on
request and for a search by address or hash, and otherwise only for matches with no name to show.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ctingest.coverage import keys_of
from ctingest.jobs import Job
from ctingest_certificates.patterns.terms import Addresses, HexValues
from ctingest_search.query.query import NEWEST_FIRST
from ctingest_search.searcher import Searcher, SearchRequest

_COLUMN, _NAMES = Addresses.column, "all_domains"


class AddressReader:
    """Run `request` in place of the one given, and then call `finish`."""

    def __init__(self, job: Job, request: SearchRequest, *, for_all: bool) -> None:
        self._given = self.request = request
        self._nameless: list[pa.Table] = []
        terms = (term for clause in request.query.clauses for term in clause)
        is_selective = any(isinstance(term, Addresses | HexValues) for term in terms)
        self._with_addresses = replace(request, columns=[*request.columns, _COLUMN])
        if not job.recipe_for(_COLUMN):
            return
        if for_all or is_selective or _COLUMN in job.sink.columns.names:
            self.request = self._with_addresses
        elif _NAMES in request.columns:
            self.request = replace(request, on_rows=self._note_nameless)

    async def finish(self, searcher: Searcher) -> None:
        """Deliver the matches that have no name again, now with their addresses."""
        if self._nameless:
            query = replace(self._given.query, keys=keys_of(pa.concat_tables(self._nameless)))
            request = replace(self._with_addresses, query=query, newest=None, is_quiet=True)
            await Searcher(searcher.snapshot).search(request)

    def _note_nameless(self, rows: pa.Table) -> None:
        self._given.on_rows(rows)
        order = {name: way for name, way in NEWEST_FIRST.items() if name in rows.column_names}
        is_nameless = pc.equal(pc.list_value_length(rows[_NAMES]), 0)
        if len(nameless := rows.select([*order]).filter(is_nameless)):
            self._nameless.append(nameless)
            if newest := self._given.newest:
                ordered = pa.concat_tables(self._nameless).sort_by([*order.items()])
                self._nameless = [ordered[:newest]]
