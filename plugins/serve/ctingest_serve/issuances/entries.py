"""Finding all the entries that match. Each page needs them, so a worker keeps the last search's."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import Bookmark, Snapshot, UsageError
from ctingest.coverage import Keys, are_among, subtract
from ctingest_certificates.columns import PRECERT
from ctingest_search.collect.identity import TBS, Identity
from ctingest_search.query.query import Query, ValidAt
from ctingest_search.searcher import Searcher, SearchRequest

SCHEMA = pa.schema(
    {
        "source_url": pa.string(),
        "cert_index": pa.int64(),
        "not_after": pa.int64(),
        "seen": pa.int64(),
        "is_precertificate": pa.bool_(),
        "certificate": pa.string(),
    }
)
"""`certificate` is the same for all the entries of one certificate."""
# They are held in memory, at about 150 bytes each.
MOST_ENTRIES = 1_000_000
# After more commits than this, reading them is no quicker than searching again.
_MOST_COMMITS = 200


@dataclass(frozen=True)
class _Found:
    bookmark: Bookmark
    searched: Keys
    entries: pa.Table

    def unchanged_in(self, table: Snapshot) -> Keys:
        is_recent = table.version - self.bookmark.version <= _MOST_COMMITS
        changes = table.changes_since(self.bookmark) if is_recent else None
        return changes.unchanged(self.searched) if changes else {}


_last: dict[str, _Found] = {}


async def matching_entries(searcher: Searcher, conditions: Query, search: str) -> pa.Table:
    """Those of the searcher's snapshot, as it is afterwards. `search` names the conditions."""
    while True:
        snapshot, last = searcher.snapshot, _last.get(search)
        bookmark, unchanged = await snapshot.job.main.call(
            "read its history", partial(_history, snapshot.main, last)
        )
        entries = SCHEMA.empty_table()
        if last and unchanged:
            is_valid = ValidAt(int(time.time()))(last.entries["not_after"].combine_chunks())
            entries = last.entries.filter(are_among(last.entries, unchanged) & is_valid)
        if keys := subtract(snapshot.stored, unchanged):
            entries = await _with_matches(entries, searcher, replace(conditions, keys=keys))
        if searcher.snapshot is snapshot:
            _last.clear()
            _last[search] = _Found(bookmark, snapshot.stored, entries := entries.combine_chunks())
            return entries


def _history(table: Snapshot, last: _Found | None) -> tuple[Bookmark, Keys]:
    return table.bookmark(), last.unchanged_in(table) if last else {}


async def _with_matches(entries: pa.Table, searcher: Searcher, conditions: Query) -> pa.Table:
    job, found, count = searcher.snapshot.job, [entries], len(entries)
    columns = [name for name in (TBS, "seen", "update_type") if job.recipe_for(name)]

    def add(rows: pa.Table) -> None:
        nonlocal count
        if (count := count + len(rows)) > MOST_ENTRIES:
            raise UsageError(
                f"over {MOST_ENTRIES:,} log entries match",
                remedy="ask for a subdomain, or page through /api/query/certs",
            )
        seen = rows["seen"].cast(pa.int64()) if "seen" in columns else pa.nulls(len(rows))
        computed = seen, _are_precertificates(rows), Identity(TBS, TBS).certificates(rows)
        table = pa.table([*rows.select(SCHEMA.names[:3]).columns, *computed], names=SCHEMA.names)
        found.append(table.cast(SCHEMA))

    await searcher.search(SearchRequest(conditions, columns, add))
    return pa.concat_tables(found)


def _are_precertificates(rows: pa.Table) -> NDArray[np.bool_]:
    if "update_type" not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.asarray(pc.equal(rows["update_type"], PRECERT).fill_null(False))
