"""Doing tasks: fetch, gather, write. It is the same in the driver and in a worker."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import trio

from ctingest._base.spans import Span
from ctingest._plugin.protocols import Batch, Connection, Missing
from ctingest._sink.writer import BatchWriter, WriteResult
from ctingest._tasks.buffer import Buffer, regroup
from ctingest._tasks.task import Task
from ctingest.coverage import IndexSet

# What all tasks of one process may hold. Each gets an equal share, so more logs mean smaller files.
_HELD_BYTES = 256 << 20
_HELD_ENTRIES = 1 << 17
_LARGEST_TASK, _SMALLEST_TASK = 1 << 15, 1 << 10
TASKS_AT_ONCE = _HELD_ENTRIES // _SMALLEST_TASK

Event = int | WriteResult | Missing
"""Some more entries have been fetched, or written, or given up."""
EventCallback = Callable[[Event], Awaitable[None]]


@dataclass(frozen=True)
class Limits:
    tasks_per_log: int
    """Tasks of one log at a time, in one process."""
    task_entries: int
    task_bytes: int

    @classmethod
    def of(cls, gaps: Mapping[str, IndexSet], workers: int = 0) -> "Limits":
        # With few logs, a second task keeps each busy while the first waits for its last page.
        tasks_per_log = 2 if len(gaps) <= 8 else 1
        tasks = min(len(gaps) * tasks_per_log, TASKS_AT_ONCE) or 1
        entries = min(_LARGEST_TASK, _HELD_ENTRIES >> (tasks - 1).bit_length())
        while entries > _SMALLEST_TASK and entries * workers * tasks_per_log > sum(
            map(len, gaps.values())
        ):
            entries //= 2
        return cls(tasks_per_log, entries, _HELD_BYTES // max(tasks, 4))


class TaskRunner:
    def __init__(self, connection: Connection, scribe: BatchWriter, limits: Limits) -> None:
        self._connection, self._scribe, self._limits = connection, scribe, limits
        self._began = trio.current_time()

    async def perform(self, spans: list[Span], tell: EventCallback) -> str | None:
        """Returns why the source has given up the whole log, if it has."""

        async def collect(batch: Batch) -> None:
            await tell(len(batch.rows))
            await buffer.add(batch)

        async def write(batches: list[Batch]) -> None:
            for part in regroup(batches, self._scribe.batch_rows):
                await tell(await self._scribe.write(part))

        buffer, task = Buffer(self._limits.task_bytes, self._patience, write), Task(spans, collect)
        try:
            await buffer.fill(partial(task.perform, self._connection))
        finally:
            with trio.CancelScope(shield=True):
                for item in task.missing:
                    await tell(item)
        return task.fatal

    def _patience(self) -> float:
        """How long rows wait to be written: a kill costs little, and a long run's files grow."""
        return min(max((trio.current_time() - self._began) / 10, 2), 60)
