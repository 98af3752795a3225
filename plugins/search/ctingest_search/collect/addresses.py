"""Giving results their IP addresses, which a default table has only inside its certificates.

Reading every match's certificate would triple the time of a search by name. So it is done for the
results that have no name to show, and for the others on request.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ctingest.coverage import keys_of
from ctingest_certificates.patterns.terms import Addresses
from ctingest_search.query.query import NEWEST_FIRST
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.sorter import DESCENDING, Sorter, Total

_COLUMN, _NAMES = Addresses.column, "all_domains"
# Up to this many results are read a second time, which spares the certificates of other matches.
_FEW_RESULTS = 1000


async def search_with_addresses(
    searcher: Searcher, request: SearchRequest, *, for_all: bool
) -> Total:
    """Like `Searcher.search`. A row may be delivered without its addresses, and then with them."""
    job, newest = searcher.snapshot.job, request.newest
    if not job.recipe_for(_COLUMN) or not (for_all or _NAMES in request.columns):
        return await searcher.search(request)
    with_addresses = replace(request, columns=[*request.columns, _COLUMN])
    has_few_results = newest is not None and newest <= _FEW_RESULTS
    is_one_pass = for_all and (request.query.is_by_address_or_hash or not has_few_results)
    if is_one_pass or _COLUMN in job.sink.columns.names:
        return await searcher.search(with_addresses)
    wanted: list[pa.Table] = []

    def note_wanted(rows: pa.Table) -> None:
        request.on_rows(rows)
        keys = rows.select([name for name in NEWEST_FIRST if name in rows.column_names])
        if not for_all:
            keys = keys.filter(pc.equal(pc.list_value_length(rows[_NAMES]), 0))
        if len(keys):
            wanted.append(keys)
            if newest:
                wanted[:] = [_newest(pa.concat_tables(wanted), newest)]

    unread = await searcher.search(replace(request, on_rows=note_wanted))
    if wanted:
        among = keys_of(pa.concat_tables(wanted))
        await searcher.search(replace(with_addresses, newest=None, on_names=None, among=among))
    return unread


def _newest(keys: pa.Table, count: int) -> pa.Table:
    """Each key counts once, as it does among the results."""
    order = {name: NEWEST_FIRST[name] for name in keys.column_names}
    preference = {"seen": DESCENDING} if "seen" in order else {}
    newest = Sorter(["source_url", "cert_index"], preference, order, count, is_prunable=True)
    newest.add(keys)
    return newest.table()
