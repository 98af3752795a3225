"""Reading one table's commits and their rows, once for all clients."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import pyarrow as pa
import trio
from cachetools import LRUCache

from ctingest import Error
from ctingest.coverage import IndexSet, count_keys, subtract
from ctingest.disk import short_hash
from ctingest.jobs import Job, SinkHandle
from ctingest_serve.errors import Expired
from ctingest_serve.feed.chunk import Chunk, keys_at
from ctingest_serve.feed.commit import Commit
from ctingest_serve.feed.cursor import Cursor, milliseconds
from ctingest_serve.feed.news import Keys, News

logger = logging.getLogger("ctingest.serve")

# For each reader.
_CACHE_BYTES, _CACHED_COMMITS = 96 << 20, 128
# The clients at these last versions have a reader of their own, so those far behind delay none.
_RECENT_VERSIONS = 4
_VACUUMED = "the cursor has expired, as after a vacuum"
RESTORED = "the cursor is of a commit that the table lacks, as after a restore"


def expired(cause: str) -> Expired:
    return Expired(cause, remedy="connect without a cursor, and search for what you missed")


class _Reader:
    def __init__(self, sink: SinkHandle) -> None:
        self.sink, self.lock = sink, trio.Lock()
        self.commits: LRUCache[int, Commit] = LRUCache(_CACHED_COMMITS)
        self.chunks: LRUCache[tuple[int, int], Chunk] = LRUCache(
            _CACHE_BYTES, lambda chunk: min(chunk.size, _CACHE_BYTES // 4)
        )


class Tail:
    def __init__(self, job: Job, recent: SinkHandle, earlier: SinkHandle, end: Cursor) -> None:
        self.job = job.with_sink(recent)
        self.stored: Mapping[str, IndexSet] = {}
        self.latest = end
        """The cursor after the latest version."""
        self.is_closed = False
        self.has_times = False
        """Whether the table requires every row to have `seen`."""
        self._recent, self._earlier = _Reader(recent), _Reader(earlier)
        self._news = News(job)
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
            if end and await _continues(sink, self.latest, end):
                self.latest = end
            else:
                self.is_closed = True
            self._changed.set()
            self._changed = trio.Event()

    async def wait_for(self, version: int) -> None:
        while version > self.latest.version:
            self.require_open()
            await self._changed.wait()

    def require_open(self, is_same_table: bool = True) -> None:
        if self.is_closed or not is_same_table:
            raise expired("the table has been deleted, replaced or restored")

    async def verify(self, cursor: Cursor) -> Cursor:
        """Raise unless the table has the cursor's commit. The result has the commit's time."""
        if cursor.table != self.latest.table:
            raise expired("the cursor is of another table")
        if cursor.version > self.latest.version:
            raise expired(RESTORED)
        time = self.latest.time
        if cursor.version < self.latest.version:
            async with (reader := await self._reader_of(cursor.version)).lock:
                await self._catch_up(reader)
                time = await _time_of(reader.sink, cursor.version)
        if cursor.time not in (None, time):
            raise expired(RESTORED if time else _VACUUMED)
        return replace(cursor, time=time)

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
                    keys = commit.keys_of(number)
                    reader.chunks[key] = await self._read_chunk(reader, commit, keys, keys)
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
            return await self._read_chunk(self._earlier, commit, keys, wanted)

    async def close(self) -> None:
        self.is_closed = True
        self._changed.set()
        with trio.CancelScope(shield=True):
            async with self._recent.lock, self._earlier.lock:
                pass  # no read is left on the handles

    async def _reader_of(self, version: int) -> _Reader:
        await trio.lowlevel.checkpoint()
        return self._recent if version > self.latest.version - _RECENT_VERSIONS else self._earlier

    async def _catch_up(self, reader: _Reader) -> Keys:
        """Call it before a read, with the lock held: a vacuum may have deleted earlier files."""
        self.require_open()
        known, stored = self.latest, await reader.sink.coverage()
        end = await _end_of(reader.sink)
        self.require_open(end is not None and await _continues(reader.sink, known, end))
        return stored

    async def _read_commit(self, reader: _Reader, version: int) -> Commit:
        await self._catch_up(reader)
        if (time := await _committed_at(reader.sink, version)) is None:
            raise expired(_VACUUMED)
        end = Cursor(self.latest.table, version, milliseconds(time))
        if (keys := await self._news.keys(reader.sink, end, self.latest.version)) is None:
            raise expired(_VACUUMED)
        return Commit(end, time, keys)

    async def _read_chunk(self, reader: _Reader, commit: Commit, keys: Keys, wanted: Keys) -> Chunk:
        """From the latest version, because compaction may have replaced the commit's own files."""
        deleted, lost = subtract(wanted, await self._catch_up(reader)), dict[str, IndexSet]()
        rows = await self._news.rows(reader.sink, commit, wanted, self.latest.version)
        if count_keys(deleted):
            try:
                async with reader.sink.reopened() as past:
                    await past.use_version(commit.end.version)
                    more = await self._news.rows(past, commit, deleted, self.latest.version)
                rows = pa.concat_tables([rows, more], promote_options="permissive")
            except Error as error:
                logger.debug("deleted rows cannot be read: %s", error)
                lost = deleted
        return Chunk(commit, keys, rows, lost, self.job.recipe_for)


async def _continues(sink: SinkHandle, earlier: Cursor, end: Cursor) -> bool:
    """Not if the table was replaced, or restored from a backup, however it has grown since."""
    if end.table != earlier.table or end.version < earlier.version:
        return False
    # A vacuum may have deleted that commit a moment ago.
    return end == earlier or await _time_of(sink, earlier.version) in (0, earlier.time)


async def _time_of(sink: SinkHandle, version: int) -> int:
    return milliseconds(await _committed_at(sink, version))


async def _committed_at(sink: SinkHandle, version: int) -> float | None:
    read = partial(sink.latest.committed_at, version)
    return await sink.call("read its history", read)


def _requires_times(schema: pa.Schema) -> bool:
    return "seen" in schema.names and not schema.field("seen").nullable


async def _end_of(sink: SinkHandle) -> Cursor | None:
    if not (table := sink.latest.id):
        return None
    version = sink.latest.version
    return Cursor(short_hash(table), version, await _time_of(sink, version))


@asynccontextmanager
async def open_tail(job: Job) -> AsyncIterator[Tail | None]:
    """None if there is no table. A handle learns a table's columns only when it is opened."""
    table = job.main
    await table.coverage()
    if not (expected := await _end_of(table)):
        yield None
        return
    async with table.reopened() as recent, table.reopened() as earlier:
        tail = Tail(job, recent, earlier, expected)
        try:
            await tail.refresh()
            tail.has_times = _requires_times(recent.latest.schema)
            yield tail
        finally:
            await tail.close()
