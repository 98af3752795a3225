"""Reading one table's commits and their rows, once for all clients."""

import math
from collections.abc import AsyncIterator, Callable, Mapping, MutableMapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import pyarrow as pa
import trio
from cachetools import LRUCache

from ctingest import SupportsHistory, SupportsIndex
from ctingest.coverage import IndexSet
from ctingest.disk import short_hash
from ctingest.jobs import Job, SinkHandle, TimeRange
from ctingest_serve.errors import Expired
from ctingest_serve.feed.chunk import Chunk
from ctingest_serve.feed.commit import Commit
from ctingest_serve.feed.cursor import Cursor

K = TypeVar("K")
V = TypeVar("V")

_CACHE_BYTES, _CACHED_COMMITS = 128 << 20, 256
# The clients at these last versions have a reader of their own, so those far behind delay none.
_RECENT_VERSIONS = 4
_DEFAULT_WINDOW = 7 * 86_400.0
_START_ANEW = "connect without a cursor, and search for what you missed"


@dataclass
class _Reader:
    sink: SinkHandle
    lock: trio.Lock = field(default_factory=trio.Lock)


class Tail:
    def __init__(self, job: Job, recent: SinkHandle, earlier: SinkHandle, end: Cursor) -> None:
        self.job = replace(job, sinks=[recent])
        self.stored: Mapping[str, IndexSet] = {}
        self.latest = end
        """The cursor after the latest version."""
        self.is_closed = False
        self._recent, self._earlier = _Reader(recent), _Reader(earlier)
        window = job.context.settings["feed-window"]
        self._window = _DEFAULT_WINDOW if window is None else window
        self._changed = trio.Event()
        self._commits: LRUCache[int, Commit] = LRUCache(_CACHED_COMMITS)
        self._chunks: LRUCache[tuple[int, int], Chunk] = LRUCache(
            _CACHE_BYTES, lambda chunk: min(chunk.size, _CACHE_BYTES // 4)
        )

    async def refresh(self) -> None:
        """Move to the latest version. If that is of another table, this tail closes."""
        async with self._recent.lock:
            if self.is_closed:
                return
            sink = self._recent.sink
            self.stored = await sink.coverage()
            end = await _end_of(sink)
            if end == self.latest:
                return
            if end and end.table == self.latest.table:
                self.latest = end
            else:
                self.is_closed = True
            self._changed.set()
            self._changed = trio.Event()

    async def wait_for(self, version: int) -> None:
        while version > self.latest.version:
            self._require_open()
            await self._changed.wait()

    async def check(self, cursor: Cursor) -> None:
        """Raise unless the feed can go on from there."""
        if cursor.table != self.latest.table or cursor.version > self.latest.version:
            raise Expired("the cursor is of another table", remedy=_START_ANEW)
        if (version := cursor.version + (cursor.key is None)) <= self.latest.version:
            await self.commit(version)

    async def commit(self, version: int) -> Commit:
        read = partial(self._commit, version)
        return await self._cached(self._commits, version, version, read)

    async def chunk(self, commit: Commit, number: int) -> Chunk:
        version, read = commit.end.version, partial(self._chunk, commit, number)
        return await self._cached(self._chunks, (version, number), version, read)

    async def close(self) -> None:
        self.is_closed = True
        self._changed.set()
        with trio.CancelScope(shield=True):
            async with self._recent.lock, self._earlier.lock:
                pass  # no read is left on the handles

    async def _cached(
        self,
        cache: MutableMapping[K, V],
        key: K,
        version: int,
        read: Callable[[SinkHandle], V | None],
    ) -> V:
        if (found := cache.get(key)) is not None:
            await trio.lowlevel.checkpoint()
            return found
        is_recent = version > self.latest.version - _RECENT_VERSIONS
        reader = self._recent if is_recent else self._earlier
        async with reader.lock:
            if (found := cache.get(key)) is None:
                self._require_open()
                await reader.sink.coverage()  # a vacuum may have deleted its snapshot's files
                end = await _end_of(reader.sink)
                self._require_open(end is not None and end.table == self.latest.table)
                if (found := await reader.sink.call("read", partial(read, reader.sink))) is None:
                    cause = f"the cursor has expired: version {version} has been vacuumed"
                    raise Expired(cause, remedy=_START_ANEW)
                cache[key] = found
            return found

    def _require_open(self, is_same_table: bool = True) -> None:
        if self.is_closed or not is_same_table:
            raise Expired("the table has been deleted or replaced", remedy=_START_ANEW)

    def _commit(self, version: int, sink: SinkHandle) -> Commit | None:
        history = sink.require_support(SupportsHistory)
        if (time := history.committed_at(version)) is None:
            return None
        keys = history.added_in(version, self._news_at(time).has_partition)
        return None if keys is None else Commit(replace(self.latest, version=version), time, keys)

    def _chunk(self, commit: Commit, number: int, sink: SinkHandle) -> Chunk:
        """From the latest version, because compaction may have replaced the commit's own files."""
        keys, times = commit.keys_of(number), self._news_at(commit.time)
        take, columns = sink.require_support(SupportsIndex).take, sink.columns
        parts = list(filter(len, take(keys, columns.names, times.has_partition)))
        rows = pa.concat_tables(parts or [columns.empty_table()], promote_options="permissive")
        news = times.filter(rows) if "seen" in columns.names else rows
        return Chunk(commit, keys, news, self.job.recipe_for)

    def _news_at(self, time: float) -> TimeRange:
        oldest = math.floor(time - self._window)
        return TimeRange(datetime.fromtimestamp(oldest, UTC) if oldest > 0 else None)


async def _end_of(sink: SinkHandle) -> Cursor | None:
    read = sink.require_support(SupportsHistory).latest_version
    found = await sink.call("give its version", read)
    return Cursor(short_hash(found[0]), found[1]) if found else None


@asynccontextmanager
async def open_tail(job: Job) -> AsyncIterator[Tail | None]:
    """None if there is no table. A handle learns a table's columns only when it is opened."""
    table = job.sinks[-1]
    await table.coverage()
    if not (expected := await _end_of(table)):
        yield None
        return
    async with table.reopened() as recent, table.reopened() as earlier:
        tail = Tail(job, recent, earlier, expected)
        try:
            await tail.refresh()
            yield tail
        finally:
            await tail.close()
