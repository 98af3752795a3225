"""Committing what all tails have fetched, through outages of the storage, and tidying up after."""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

import trio

from ctingest._base.console import Progress, logger
from ctingest._base.errors import Error, FatalError
from ctingest._follow.state import FollowerState
from ctingest._follow.tail import Position
from ctingest._plugin.protocols import Batch
from ctingest._sink.handle import SinkHandle
from ctingest._sink.writer import BatchWriter, keys_by_log, receipts_of
from ctingest._tasks.buffer import regroup

_LONGEST_PAUSE = 30.0
_COMMITS_BETWEEN_UPKEEP = 8
_SECONDS_BETWEEN_VACUUMS = 3600.0


@dataclass
class Committer:
    sink: SinkHandle
    writer: BatchWriter | None
    records: FollowerState
    positions: Mapping[str, Position]
    stopping: trio.Event
    reread: Callable[[], Awaitable[None]]
    commits: int = 0
    commit_seconds: float = 0
    last_commit: float = 0
    failures: int = 0
    last_error: str | None = None
    _committed: trio.Event = field(default_factory=trio.Event)

    async def commit(self, batches: list[Batch]) -> None:
        """Store the batches, however long that takes. Meanwhile the tails wait for room."""
        by_log: dict[str, list[Batch]] = defaultdict(list)
        for batch in batches:
            by_log[batch.rows["source_url"][0].as_py()].append(batch)
        parts = [part for group in by_log.values() for part in regroup(group, self.sink.batch_rows)]
        pause = 0.25
        while parts:
            try:
                await self._commit(parts[: self.sink.receipts_per_commit])
            except Error as error:
                if isinstance(error, FatalError) or self.stopping.is_set():
                    raise
                self._note(error)
                self.writer = None
                with trio.move_on_after(pause := min(pause * 2, _LONGEST_PAUSE)):
                    await self.stopping.wait()
            else:
                del parts[: self.sink.receipts_per_commit]
        if self.last_error:
            await self.reread()
        await self.save_state()

    async def save_state(self) -> None:
        figures = {
            at.url: {
                "current_index": at.top,
                "tree_size": at.size,
                "last_success": int(at.last_success),
            }
            for at in self.positions.values()
            # The state follows commits, and never leads them.
            if at.first is not None and at.held and at.held.bounds[1] >= at.first
        }
        try:
            await trio.to_thread.run_sync(self.records.save, figures)
        except Error as error:
            self._note(error)
        else:
            if self.last_error:
                logger.info("The storage works again")
            self.last_error = None

    async def run_maintenance(self, retention: float) -> None:
        """Runs until cancelled, and does nothing while there are no commits."""
        tidied, vacuumed = 0, -math.inf
        while self.sink.has("optimize"):
            await self._committed.wait()
            self._committed = trio.Event()
            if self.commits - tidied < _COMMITS_BETWEEN_UPKEEP:
                continue
            tidied, now = self.commits, trio.current_time()
            vacuum = now - vacuumed > min(retention, _SECONDS_BETWEEN_VACUUMS)
            vacuumed = now if vacuum else vacuumed
            try:
                await self.sink.optimize(
                    Progress(""), self._checkpoint, retention if vacuum else None, lazily=True
                )
            except Error as error:
                if not self.stopping.is_set():
                    logger.warning("upkeep is put off: %s", error)

    def _checkpoint(self) -> None:
        if self.stopping.is_set():
            raise Error("stopping")

    async def _commit(self, parts: list[Batch]) -> None:
        began = trio.current_time()
        # After a failure the table may be another one, and what was written for it may be gone.
        writer = self.writer = self.writer or await self.sink.writer()
        written = [await writer.write(part) for part in parts]
        keys = keys_by_log(written)
        added = await self.sink.commit(receipts_of(written), keys)
        for url, indexes in keys.items():
            at = self.positions[url]
            at.held, at.taken = at.held | indexes, at.taken - indexes
            at.written += len(indexes)
        self.commits, self.last_commit = self.commits + 1, time.time()
        self.commit_seconds += trio.current_time() - began
        self._committed.set()
        logger.debug("Committed %d entries of %d logs", added, len(keys))

    def _note(self, error: Error) -> None:
        self.failures += 1
        if self.last_error is None:
            logger.warning("%s (what is in hand is kept, and tried again)", error)
        self.last_error = str(error)
