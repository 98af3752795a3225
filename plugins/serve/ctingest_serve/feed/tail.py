"""Reading one table's commits and their rows, once for all clients."""

import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import pyarrow as pa
import trio
from cachetools import LRUCache

from ctingest import SupportsHistory, SupportsIndex, SupportsStoredSchema
from ctingest.coverage import IndexSet
from ctingest.disk import short_hash
from ctingest.jobs import Job, SinkHandle, TimeRange
from ctingest_serve.errors import Expired
from ctingest_serve.feed.chunk import Chunk, keys_at
from ctingest_serve.feed.commit import Commit
from ctingest_serve.feed.cursor import Cursor

T = TypeVar("T")

# For each reader.
_CACHE_BYTES, _CACHED_COMMITS = 96 << 20, 128
# The clients at these last versions have a reader of their own, so those far behind delay none.
_RECENT_VERSIONS = 4
_DEFAULT_WINDOW = 7 * 86_400.0
_START_ANEW = "connect without a cursor, and search for what you missed"


class _Reader:
    def __init__(self, sink: SinkHandle) -> None:
        self.sink, self.lock = sink, trio.Lock()
        self.commits: LRUCache[int, Commit] = LRUCache(_CACHED_COMMITS)
        self.chunks: LRUCache[tuple[int, int], Chunk] = LRUCache(
            _CACHE_BYTES, lambda chunk: min(chunk.size, _CACHE_BYTES // 4)
        )


class Tail:
    def __init__(self, job: Job, recent: SinkHandle, earlier: SinkHandle, end: Cursor) -> None:
        self.job = replace(job, sinks=[recent])
        self.stored: Mapping[str, IndexSet] = {}
        self.latest = end
        """The cursor after the latest version."""
        self.is_closed = False
        self.has_times = False
        """Whether the table requires every row to have `seen`."""
        self._recent, self._earlier = _Reader(recent), _Reader(earlier)
        window = job.context.settings["feed-window"]
        self._window = _DEFAULT_WINDOW if window is None else window
        self._changed = trio.Event()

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
            if end and _continues(self.latest, end):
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
        reader = await self._reader_of(version)
        if version not in reader.commits:
            async with reader.lock:
                if version not in reader.commits:
                    read = partial(self._commit, version)
                    reader.commits[version] = await self._read(reader, read)
                return reader.commits[version]
        return reader.commits[version]

    async def chunk(self, commit: Commit, number: int) -> Chunk:
        reader, key = await self._reader_of(commit.end.version), (commit.end.version, number)
        if key not in reader.chunks:
            async with reader.lock:
                if key not in reader.chunks:
                    read = partial(self._chunk, commit, number, None)
                    reader.chunks[key] = await self._read(reader, read)
                return reader.chunks[key]
        return reader.chunks[key]

    async def part_of_chunk(self, commit: Commit, number: int, slots: Sequence[int]) -> Chunk:
        """If the chunk has left the cache, only those rows, so that slow clients evict nothing."""
        await trio.lowlevel.checkpoint()
        for reader in (self._recent, self._earlier):
            if chunk := reader.chunks.get((commit.end.version, number)):
                return chunk
        async with self._earlier.lock:
            return await self._read(self._earlier, partial(self._chunk, commit, number, slots))

    async def close(self) -> None:
        self.is_closed = True
        self._changed.set()
        with trio.CancelScope(shield=True):
            async with self._recent.lock, self._earlier.lock:
                pass  # no read is left on the handles

    async def _reader_of(self, version: int) -> _Reader:
        await trio.lowlevel.checkpoint()
        return self._recent if version > self.latest.version - _RECENT_VERSIONS else self._earlier

    async def _read(self, reader: _Reader, read: Callable[[SinkHandle], T | None]) -> T:
        """The caller holds the reader's lock."""
        self._require_open()
        known = self.latest
        await reader.sink.coverage()  # a vacuum may have deleted its snapshot's files
        self._require_open(_continues(known, await _end_of(reader.sink)))
        if (found := await reader.sink.call("read", partial(read, reader.sink))) is None:
            raise Expired("the cursor has expired, as after a vacuum", remedy=_START_ANEW)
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

    def _chunk(
        self, commit: Commit, number: int, slots: Sequence[int] | None, sink: SinkHandle
    ) -> Chunk:
        """From the latest version, because compaction may have replaced the commit's own files."""
        keys, times = commit.keys_of(number), self._news_at(commit.time)
        take, columns = sink.require_support(SupportsIndex).take, sink.columns
        wanted = keys if slots is None else keys_at(keys, slots)
        parts = list(filter(len, take(wanted, columns.names, times.has_partition)))
        rows = pa.concat_tables(parts or [columns.empty_table()], promote_options="permissive")
        if "seen" in columns.names:  # a row with no time is not known to be old
            rows = pa.concat_tables([times.filter(rows), rows.filter(rows["seen"].is_null())])
        return Chunk(commit, keys, rows, self.job.recipe_for)

    def _news_at(self, time: float) -> TimeRange:
        oldest = math.floor(time - self._window)
        return TimeRange(datetime.fromtimestamp(oldest, UTC) if oldest > 0 else None)


def _continues(earlier: Cursor, end: Cursor | None) -> bool:
    """Not if the table was replaced, or restored from a backup."""
    return end is not None and end.table == earlier.table and end.version >= earlier.version


async def _requires_times(sink: SinkHandle) -> bool:
    read = sink.require_support(SupportsStoredSchema).stored_schema
    schema = await sink.call("give its columns", read)
    return bool(schema and "seen" in schema.names and not schema.field("seen").nullable)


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
            tail.has_times = await _requires_times(recent)
            await tail.refresh()
            yield tail
        finally:
            await tail.close()
