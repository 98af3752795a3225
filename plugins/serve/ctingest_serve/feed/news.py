"""Which rows of a commit are news: those that were logged lately, or while a follower was on."""

import math
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctingest import Bookmark, Partition, Snapshot, canonical_url
from ctingest.coverage import IndexSet, Keys, intersect, unite
from ctingest.jobs import Job, SinkHandle
from ctingest_serve.cursors import Cursor
from ctingest_serve.feed.commit import Commit
from ctingest_shared.covers.time_range import TimeRange

_DEFAULT_WINDOW = 7 * 86_400.0
_NO_END = 2**62


class News:
    def __init__(self, job: Job) -> None:
        self._job = job
        window = job.context.settings["feed-window"]
        self._window = _DEFAULT_WINDOW if window is None else window
        self._live: dict[str, IndexSet] = {}
        self._live_as_of = -1

    async def keys(self, sink: SinkHandle, snapshot: Snapshot, end: Cursor) -> Keys | None:
        """The keys of a commit that may be news, or None if they are no longer known."""
        before = Bookmark(snapshot.id or "", end.version - 1)
        changes = await sink.call("read", partial(snapshot.changes_since, before, end.version))
        if changes is None:
            return None
        times, has_old_partition = self._recent_times(end), False

        def is_recent(partition: Partition) -> bool:
            nonlocal has_old_partition
            has_old_partition |= not times.has_partition(partition)
            return times.has_partition(partition)

        recent = await sink.call("read", partial(changes.added, is_recent))
        if recent is None or not (has_old_partition and (live := await self._live_keys(snapshot))):
            return recent
        added = await sink.call("read", changes.added)
        return None if added is None else unite(recent, intersect(added, live))

    async def rows(
        self, sink: SinkHandle, snapshot: Snapshot, commit: Commit, keys: Keys
    ) -> pa.Table:
        """Those of the keys' rows that the snapshot has, and that are news."""
        scan, columns = snapshot.scan, sink.columns

        def read() -> pa.Table:
            parts = list(filter(len, scan(keys=keys, columns=columns.names, read_ahead=True)))
            return pa.concat_tables(parts or [columns.empty_table()], promote_options="permissive")

        rows, since = await sink.call("read", read), self._recent_times(commit.end).since
        if not (since and "seen" in columns.names):
            return rows
        is_recent = pc.greater_equal(rows["seen"].cast(pa.int64()), round(since.timestamp() * 1e6))
        # A row with no time is not known to be old.
        is_news = is_recent.fill_null(True).to_numpy().copy()
        if is_news.all():
            return rows
        live, indexes = await self._live_keys(snapshot), rows["cert_index"].to_numpy()
        for url in rows["source_url"].unique().to_pylist():
            is_live = live.get(canonical_url(url), IndexSet.empty()).holds(indexes)
            is_news |= is_live & pc.equal(rows["source_url"], url).to_numpy()
        return rows.filter(is_news)

    def _recent_times(self, end: Cursor) -> TimeRange:
        oldest = math.floor((end.time or 0) / 1000 - self._window)
        return TimeRange(datetime.fromtimestamp(oldest, UTC) if oldest > 0 else None)

    async def _live_keys(self, snapshot: Snapshot) -> Keys:
        """The keys that came after following began.

        That takes a file for each log, so it is read only for old rows, and once for a version.
        """
        if snapshot.version > self._live_as_of:
            starts = await self._job.live_from()
            self._live = {log: IndexSet.spanning(start, _NO_END) for log, start in starts.items()}
            self._live_as_of = snapshot.version
        return self._live
