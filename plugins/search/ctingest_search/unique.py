"""Finding each certificate once, and counting the logs that have it.

One entry stands for a certificate: the first that matches in final form, or else the first that
matches. Results are in the order of those entries. So a page is found by listing the newest
matching entries, which are its window, and then reading all the entries of their certificates.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest.coverage import keys_of
from ctingest_certificates.patterns.terms import HexValues
from ctingest_search.collect.addresses import search_with_addresses
from ctingest_search.collect.identity import FINGERPRINT, Identity
from ctingest_search.collect.matches import Certificates
from ctingest_search.conditions import SearchQuery
from ctingest_search.query.query import NEWEST_FIRST, Query, RowKey
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.sorter import DESCENDING, Sorter, Total
from ctingest_shared.batches import joined

# A certificate has two forms and about six entries. A little more saves a second attempt.
_FORMS_PER_RESULT, _ENTRIES_PER_RESULT = 3, 8
_LARGEST_WINDOW, _LOOKUP_BYTES = 50_000, 8 << 20
# These differ between a precertificate and its final form.
_OF_ONE_FORM = (FINGERPRINT, "sha1")
# These choose the entry that stands for a certificate, or show that a row is unparsed.
_FOR_FOLDING = ("seen", "update_type", "not_after", "all_domains")


@dataclass(frozen=True)
class _Window:
    rows: pa.Table
    """The key, the time and the lookup value of its entries, newest first."""
    end: RowKey | None
    """Its last entry, unless no other can follow it."""
    beyond: Total
    """The matching entries that follow it."""
    entries: pa.Table | None = None
    """The key and the lookup value of all the entries of its certificates, if they are known."""


@dataclass(frozen=True)
class CertificateFinder:
    searcher: Searcher
    identity: Identity
    query: SearchQuery
    conditions: Query
    columns: Sequence[str]
    after: RowKey | None
    on_scanned: Callable[[pa.Table], None]

    async def find(self) -> tuple[Sorter, Total]:
        """The results, and the number of further ones that were not read."""
        if self.query.limit is None:
            return await self._find_among_all()
        limit = max(self.query.limit, 1)
        size, forms = limit * _ENTRIES_PER_RESULT, limit * _FORMS_PER_RESULT
        while size <= _LARGEST_WINDOW and await self.searcher.can_stop_early(self.conditions, size):
            snapshot, window = self.searcher.snapshot, await self._read_window(size)
            window = await self._without_later_copies(window, forms)
            if (count := len(window.rows)) >= limit or not window.end:
                results, unread = await self._find_in(window)
                count = results.total().count
                # Every step has to see the same version of the table.
                if (count >= limit or not window.end) and self.searcher.snapshot is snapshot:
                    return results, unread
                results.close()
                forms *= 2
            size *= max(2, 2 * limit // (count + 1))
        return await self._find_among_all()

    async def _read_window(self, size: int) -> _Window:
        identity = ["source_url", "cert_index", "lookup"]
        newest = Sorter(identity, {"seen": DESCENDING}, NEWEST_FIRST, size, is_prunable=True)

        def add(rows: pa.Table) -> None:
            seen = rows["seen"] if "seen" in rows.column_names else pa.nulls(len(rows))
            entries = rows.select(identity[:2]).append_column("seen", seen.cast(pa.int64()))
            newest.add(entries.append_column("lookup", self.identity.lookup_values(rows)))

        query = self.searcher.snapshot.following(self.conditions, self.after)
        columns = [name for name in self.columns if name in ("seen", self.identity.lookup_column)]
        request = SearchRequest(query, columns, add, newest=size, on_scanned=self.on_scanned)
        with closing(newest):
            total = await self.searcher.search(request) + newest.total()
            rows = newest.table()
        beyond = replace(total, count=total.count - len(rows))
        return _Window(rows, None if beyond == Total() else _last_key(rows), beyond)

    async def _without_later_copies(self, window: _Window, most: int) -> _Window:
        """Only the first entry of each fingerprint, and at most that many of those.

        The copies of old certificates lie all over the table. This spares reading those
        certificates to compute their TBS hashes.
        """
        stored = self.searcher.snapshot.job.sink.columns.names
        if self.identity.hash_column in stored or FINGERPRINT not in stored or not window.rows:
            return window
        identity = replace(self.identity, hash_column=FINGERPRINT)
        wanted = (*_FOR_FOLDING, FINGERPRINT, identity.lookup_column)
        columns = [name for name in self.columns if name in wanted]
        forms, found = Certificates(identity, most, False, False, self.after, window.end), []

        def add(rows: pa.Table, is_match: np.ndarray) -> None:
            forms.add_rows(rows, is_match)
            keys = rows.select(["source_url", "cert_index"])
            found.append(keys.append_column("lookup", identity.lookup_values(rows)))

        with closing(forms):
            await self.searcher.search(self._entries_of(window.rows, columns, add))
            rows = forms.table()
        if found:
            window = replace(window, entries=pa.concat_tables(found, promote_options="permissive"))
        if len(rows) < most:
            return replace(window, rows=rows)
        end = _last_key(rows)
        beyond = window.beyond + Total(int(end.precedes(window.rows).sum()))
        return _Window(rows, end, beyond, window.entries)

    async def _find_in(self, window: _Window) -> tuple[Sorter, Total]:
        results, entry_counts = self._new_results(window.end), Counter[str]()

        def add(rows: pa.Table, is_match: np.ndarray) -> None:
            results.add_rows(rows, is_match)
            entry_counts.update(self.identity.certificates(rows).filter(is_match).to_pylist())

        if window.rows:
            request = self._entries_of(window.rows, self.columns, add)
            if entries := window.entries:
                is_wanted = pc.is_in(entries["lookup"], window.rows["lookup"].unique())
                request = replace(request, among=keys_of(entries.filter(is_wanted)))
            with results.closed_on_failure():
                await self._search(request)
        if window.beyond == Total():
            return results, Total()
        estimate = round(window.beyond.count * len(entry_counts) / max(entry_counts.total(), 1))
        return results, Total(estimate, "about") + replace(window.beyond, count=0)

    async def _find_among_all(self) -> tuple[Sorter, Total]:
        matches, results = self._new_results(), self._new_results()
        request = SearchRequest(self.conditions, self.columns, matches.add_rows)
        with matches.closed_on_failure():
            await self._search(replace(request, on_scanned=self.on_scanned))
        columns, logs, times = self.conditions.columns, self.conditions.logs, self.conditions.times
        may_miss_entries = logs or times or any(name in columns for name in _OF_ONE_FORM)
        if not (self.query.counts_logs and may_miss_entries):
            return matches, Total()
        with closing(matches), results.closed_on_failure():
            count = matches.total().count
            values = (pa.table(batch.select(["lookup"])) for batch in matches.batches())
            for shown in joined(values, _LOOKUP_BYTES):
                await self._search(self._entries_of(shown, self.columns, results.add_rows))
            return results, Total(max(count - results.total().count, 0))

    def _entries_of(
        self, rows: pa.Table, columns: Sequence[str], add: Callable[[pa.Table, np.ndarray], None]
    ) -> SearchRequest:
        """For all the entries with these rows' lookup values. `add` is told which of them match."""

        def on_rows(entries: pa.Table) -> None:
            numbers = np.arange(len(entries))
            matches = self.conditions.filter(entries.append_column("number", pa.array(numbers)))
            add(entries, np.isin(numbers, matches["number"]))

        term = HexValues(self.identity.lookup_column, rows["lookup"].unique().to_pylist())
        # Other logs and times matter only for the count.
        scope = Query([], keys=self.conditions.keys) if self.query.counts_logs else self.conditions
        query = replace(scope, clauses=[[term]])
        return SearchRequest(query, [*columns, *self.conditions.columns], on_rows)

    async def _search(self, request: SearchRequest) -> None:
        for_all = self.query.with_addresses or self.conditions.is_by_address_or_hash
        await search_with_addresses(self.searcher, request, for_all=for_all)

    def _new_results(self, end: RowKey | None = None) -> Certificates:
        query = self.query
        return Certificates(
            self.identity, query.limit, query.with_details, query.counts_logs, self.after, end
        )


def _last_key(rows: pa.Table) -> RowKey:
    return RowKey(*(rows[name][-1].as_py() for name in RowKey._fields))
