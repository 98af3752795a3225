"""Reading one table's commits and their rows, once for all clients."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import trio
from cachetools import LRUCache

from ctingest import Bookmark, Error, Snapshot
from ctingest.coverage import IndexSet, Keys, are_among, count_keys, intersect, subtract, unite
from ctingest.jobs import Job, SinkHandle
from ctingest_serve.cursor_expiry import REPLACED, VACUUMED, check_commit, expired, is_same_history
from ctingest_serve.cursors import Cursor, commit_time
from ctingest_serve.feed.chunk import Chunk, keys_at
from ctingest_serve.feed.commit import Commit
from ctingest_serve.feed.news import News

logger = logging.getLogger("ctingest.serve")

# For each reader.
_CACHE_BYTES, _CACHED_COMMITS = 96 << 20, 128
# The clients at these last versions have a reader of their own, so those far behind delay none.
_RECENT_VERSIONS = 4
# A chunk has a few logs, and a row group has all of them, so each read decodes the same groups.
_CHUNKS_PER_READ = 4


@dataclass(frozen=True)
class _ReadAhead:
    """The rows of some consecutive chunks of a commit."""

    version: int
    numbers: range
    rows: pa.Table
    lost: Keys


class _Reader:
    """A handle of the table, with a thread of its own, and what it has read."""

    def __init__(self, sink: SinkHandle) -> None:
        self.sink, self.lock = sink, trio.Lock()
        self.read_ahead: _ReadAhead | None = None
        self.commits: LRUCache[int, Commit] = LRUCache(_CACHED_COMMITS)
        self.chunks: LRUCache[tuple[int, int], Chunk] = LRUCache(
            _CACHE_BYTES, lambda chunk: min(chunk.size, _CACHE_BYTES // 4)
        )

    def keep(self, key: tuple[int, int], chunk: Chunk) -> None:
        self.chunks[key] = chunk
        chunk.on_growth = partial(self._note_size, key)

    def _note_size(self, key: tuple[int, int]) -> None:
        """The cache measures a chunk only when it is stored."""
        if chunk := self.chunks.get(key):
            self.chunks[key] = chunk


@dataclass(frozen=True)
class _End:
    """What the feed keeps of the latest version."""

    bookmark: Bookmark
    cursor: Cursor
    stored: Keys

    @classmethod
    async def of(cls, sink: SinkHandle, snapshot: Snapshot) -> "_End":
        def read() -> _End:
            return cls(snapshot.bookmark(), Cursor.at_end_of(snapshot), snapshot.coverage)

        return await sink.call("read its history", read)

    async def is_in(self, sink: SinkHandle, snapshot: Snapshot) -> bool:
        return await sink.call(
            "read its history", partial(is_same_history, snapshot, self.bookmark)
        )


class Tail:
    """Follows one table. It closes for good if the table is deleted, replaced or restored."""

    def __init__(self, job: Job, recent: SinkHandle, earlier: SinkHandle, end: _End) -> None:
        self.job = job.with_sink(recent)
        self.is_closed = False
        self._end = end
        self._recent, self._earlier = _Reader(recent), _Reader(earlier)
        self._news = News(job)
        self._changed = trio.Event()
        self._refreshes_asked = self._refreshes_served = 0

    @property
    def latest(self) -> Cursor:
        """The cursor after the latest version."""
        return self._end.cursor

    @property
    def stored(self) -> Keys:
        """The keys of the latest version."""
        return self._end.stored

    async def refresh(self) -> None:
        """Move to the latest version. If that is of another table, this tail closes.

        One look at the table serves all the calls that were made before it began.
        """
        self._refreshes_asked = own_number = self._refreshes_asked + 1
        async with self._recent.lock:
            if not self.is_closed and own_number > self._refreshes_served:
                asked = self._refreshes_asked
                await self._move_to_latest()
                self._refreshes_served = asked

    async def _move_to_latest(self) -> None:
        sink, end = self._recent.sink, self._end
        snapshot = await sink.snapshot()
        if snapshot.version > self.latest.version:
            end = await _End.of(sink, snapshot)
        # This comes last, so that it also shows that the new end is the same table's.
        if not await self._end.is_in(sink, snapshot):
            self.is_closed = True
        elif end is self._end:
            return
        else:
            self._end = end
        self._changed.set()
        self._changed = trio.Event()

    async def wait_for(self, version: int) -> None:
        while version > self.latest.version:
            self.require_open()
            await self._changed.wait()

    def require_open(self) -> None:
        if self.is_closed:
            raise expired(REPLACED)

    async def verify(self, cursor: Cursor) -> Cursor:
        """Raise unless the table has the cursor's commit. The result has the commit's time."""

        async def time_of(version: int) -> int:
            async with (reader := await self._reader_of(version)).lock:
                read = partial(commit_time, await self._snapshot(reader), version)
                return await reader.sink.call("read its history", read)

        return await check_commit(cursor, self.latest, time_of)

    async def commit(self, version: int) -> Commit:
        reader = await self._reader_of(version)
        if version not in reader.commits:
            async with reader.lock:
                if version not in reader.commits:
                    reader.commits[version] = await self._read_commit(reader, version)
                return reader.commits[version]
        return reader.commits[version]

    async def chunk(self, commit: Commit, number: int) -> Chunk:
        reader, key = await self._reader_of(commit.end.version), (commit.end.version, number)
        if key not in reader.chunks:
            async with reader.lock:
                if key not in reader.chunks:
                    reader.keep(key, await self._read_chunk(reader, commit, number))
                return reader.chunks[key]
        return reader.chunks[key]

    async def part_of_chunk(self, commit: Commit, number: int, slots: Sequence[int]) -> Chunk:
        """If the chunk has left the cache, only those rows, so that slow clients evict nothing."""
        await trio.lowlevel.checkpoint()
        for reader in (self._recent, self._earlier):
            if chunk := reader.chunks.get((commit.end.version, number)):
                return chunk
        wanted = keys_at(keys := commit.keys_of(number), slots)
        if count_keys(subtract(wanted, self.stored)):
            return await self.chunk(commit, number)  # Deleted rows cost too much to read in parts.
        async with self._earlier.lock:
            rows, lost = await self._read_rows(self._earlier, commit, wanted)
        return Chunk(commit, keys, rows, lost, self.job.recipe_for)

    async def close(self) -> None:
        self.is_closed = True
        self._changed.set()
        with trio.CancelScope(shield=True):
            async with self._recent.lock, self._earlier.lock:
                pass  # no read is left on the handles

    async def _reader_of(self, version: int) -> _Reader:
        await trio.lowlevel.checkpoint()
        return self._recent if version > self.latest.version - _RECENT_VERSIONS else self._earlier

    async def _snapshot(self, reader: _Reader) -> Snapshot:
        """Load one for each read, with the lock held: a vacuum may have deleted earlier files."""
        self.require_open()
        known, snapshot = self._end, await reader.sink.snapshot()
        if not await known.is_in(reader.sink, snapshot):
            raise expired(REPLACED)
        return snapshot

    async def _read_commit(self, reader: _Reader, version: int) -> Commit:
        sink, snapshot = reader.sink, await self._snapshot(reader)
        time = await sink.call("read its history", partial(commit_time, snapshot, version))
        end = Cursor(self.latest.table, version, time)
        if (keys := await self._news.keys(sink, snapshot, end)) is None:
            raise expired(VACUUMED)
        return Commit(end, keys)

    async def _read_chunk(self, reader: _Reader, commit: Commit, number: int) -> Chunk:
        keys, ahead = commit.keys_of(number), reader.read_ahead
        if not (ahead and ahead.version == commit.end.version and number in ahead.numbers):
            numbers, reader.read_ahead = range(number, number + _CHUNKS_PER_READ), None
            found = await self._read_rows(reader, commit, unite(*map(commit.keys_of, numbers)))
            ahead = reader.read_ahead = _ReadAhead(commit.end.version, numbers, *found)
        if number + 1 in (ahead.numbers.stop, commit.chunk_count):
            reader.read_ahead = None
        rows = ahead.rows.filter(are_among(ahead.rows, keys))
        return Chunk(commit, keys, rows, intersect(ahead.lost, keys), self.job.recipe_for)

    async def _read_rows(
        self, reader: _Reader, commit: Commit, wanted: Keys
    ) -> tuple[pa.Table, Keys]:
        """The rows, and the keys of those that are lost.

        It reads the latest version, because compaction may have replaced the commit's own files.
        """
        snapshot, lost = await self._snapshot(reader), dict[str, IndexSet]()
        rows = await self._news.rows(reader.sink, snapshot, commit, wanted)
        if count_keys(deleted := subtract(wanted, snapshot.coverage)):
            try:
                async with reader.sink.reopened() as past:
                    await past.use_version(commit.end.version)
                    more = await self._news.rows(past, await past.snapshot(), commit, deleted)
                rows = pa.concat_tables([rows, more], promote_options="permissive")
            except Error as error:
                logger.debug("deleted rows cannot be read: %s", error)
                lost = deleted
        return rows, lost


@asynccontextmanager
async def open_tail(job: Job) -> AsyncIterator[Tail | None]:
    """Yields None if there is no table. A handle learns a table's columns when it is opened."""
    table = job.main
    if (snapshot := await table.snapshot()).id is None:
        yield None
        return
    end = await _End.of(table, snapshot)
    async with table.reopened() as recent, table.reopened() as earlier:
        tail = Tail(job, recent, earlier, end)
        try:
            await tail.refresh()
            yield tail
        finally:
            await tail.close()
