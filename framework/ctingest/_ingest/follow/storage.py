"""Storing what the tails have fetched, with retries for as long as the storage is down."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError, UsageError
from ctingest._contracts.source import Batch
from ctingest._ingest.follow.state import FollowerState
from ctingest._ingest.follow.tail import Position
from ctingest._sink.committer import Committer, RunStats
from ctingest._sink.handle import SinkHandle
from ctingest._sink.writer import BatchWriter, regroup

_BACKOFF = Backoff(0.5, 30)
# A sink makes several copies of what it writes.
_MAX_WRITE_ROWS = 1 << 15


class Storage:
    def __init__(
        self,
        sink: SinkHandle,
        state: FollowerState,
        positions: Mapping[str, Position],
        stopping: trio.Event,
        reload_coverage: Callable[[], Awaitable[None]],
    ) -> None:
        self.stats = RunStats({})
        self.commit_seconds = self.last_commit = 0.0
        self.failures = 0
        self.commit_error: str | None = None
        """Why the buffered rows are not committed yet."""
        self._state_error: str | None = None
        self._sink, self._state, self._positions = sink, state, positions
        self._stopping, self._reload_coverage = stopping, reload_coverage
        self._committer = Committer(sink.commit, self.stats, sink.notes)
        self._writer: BatchWriter | None = None
        self._state_failed = trio.Event()
        self._saving = trio.Lock()

    @property
    def last_error(self) -> str | None:
        return self.commit_error or self._state_error

    async def open_writer(self) -> BatchWriter:
        self._writer = self._writer or await self._sink.writer()
        return self._writer

    async def store(self, batches: list[Batch]) -> None:
        """Store the batches, however long that takes. Meanwhile the tails block on the buffer."""
        by_log: dict[str, list[Batch]] = defaultdict(list)
        for batch in batches:
            by_log[batch.rows["source_url"][0].as_py()].append(batch)
        sink, failures = self._sink, 0
        max_rows = sink.batch_rows or _MAX_WRITE_ROWS
        parts = [part for group in by_log.values() for part in regroup(group, max_rows)]
        while parts:
            try:
                await self._write_and_commit(parts[: sink.receipts_per_commit])
            except Error as error:
                # The settings worked at the start, so a `UsageError` means that something else has
                # changed, and it may change back.
                is_final = isinstance(error, FatalError) and not isinstance(error, UsageError)
                if is_final or self._stopping.is_set():
                    raise
                self._record_failure(error)
                self.commit_error = str(error)
                # The table may have been replaced, so the writer is opened again.
                self._writer, failures = None, failures + 1
                with trio.move_on_after(_BACKOFF.delay(failures)):
                    await self._stopping.wait()
            else:
                del parts[: sink.receipts_per_commit]
        if self.last_error:
            await self._reload_coverage()
        await self.save_state()
        if self.commit_error:
            self.commit_error = None
            self._report_recovery()

    async def save_state(self) -> None:
        # One at a time, so that older values never replace newer ones.
        async with self._saving:
            values = {
                position.url: {
                    "current_index": position.top,
                    "tree_size": position.size,
                    "last_success": int(position.last_success),
                }
                for position in self._positions.values()
                if position.has_rows_to_report
            }
            try:
                await trio.to_thread.run_sync(self._state.save, values)
            except Error as error:
                self._record_failure(error)
                self._state_error = str(error)
                self._state_failed.set()
            else:
                if self._state_error:
                    self._state_error = None
                    self._report_recovery()

    async def retry_failed_saves(self) -> None:
        """Runs until cancelled. If the logs are idle, no commit would save the state again."""
        while True:
            await self._state_failed.wait()
            failures = 0
            while self._state_error:
                await trio.sleep(_BACKOFF.delay(failures := failures + 1))
                await self.save_state()
            self._state_failed = trio.Event()

    async def _write_and_commit(self, parts: list[Batch]) -> None:
        began, writer = trio.current_time(), await self.open_writer()
        keys = await self._committer.commit(await writer.write_all(parts))
        for url, indexes in keys.items():
            self._positions[url].committed |= indexes
            self._positions[url].in_flight -= indexes
        self.last_commit = time.time()
        self.commit_seconds += trio.current_time() - began
        logger.debug("Committed %d entries of %d logs", sum(map(len, keys.values())), len(keys))

    def _record_failure(self, error: Error) -> None:
        self.failures += 1
        if self.last_error is None:
            logger.warning("%s (the fetched rows are kept, and the write is retried)", error)

    def _report_recovery(self) -> None:
        if self.last_error is None:
            logger.info("The storage works again")
