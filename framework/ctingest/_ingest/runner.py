"""Running a task: fetch, buffer, write. The driver and the workers use the same code."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import trio

from ctingest._base.spans import Span
from ctingest._contracts.source import Batch, Missing
from ctingest._ingest.buffer import Buffer, flush_interval
from ctingest._ingest.task import Task
from ctingest._plugin.source_handle import SourceHandle
from ctingest._sink.writer import BatchWriter, WriteResult, regroup
from ctingest.coverage import IndexSet

# The memory limit for all tasks of one process. They share it, so more logs mean smaller files.
_MAX_BYTES, _MAX_ENTRIES = 256 << 20, 1 << 17
_LARGEST_TASK, _SMALLEST_TASK = 1 << 15, 1 << 10
MAX_CONCURRENT_TASKS = _MAX_ENTRIES // _SMALLEST_TASK

Event = int | WriteResult | Missing
"""A number of entries that were fetched, a batch that was written, or a span that was given up."""
EventCallback = Callable[[Event], Awaitable[None]]


@dataclass(frozen=True)
class Limits:
    tasks_per_log: int
    """How many tasks of one log a process runs at a time."""
    task_entries: int
    task_bytes: int

    @classmethod
    def of(cls, gaps: Mapping[str, IndexSet], workers: int = 0) -> "Limits":
        # With few logs, a second task keeps each busy while the first waits for its last page.
        per_log = 2 if len(gaps) <= 8 else 1
        tasks = min(len(gaps) * per_log, MAX_CONCURRENT_TASKS) or 1
        entries = min(_LARGEST_TASK, _MAX_ENTRIES >> (tasks - 1).bit_length())
        total = sum(map(len, gaps.values()))
        while entries > _SMALLEST_TASK and entries * workers * per_log > total:
            entries //= 2
        return cls(per_log, entries, _MAX_BYTES // max(tasks, 4))


class TaskRunner:
    def __init__(self, source: SourceHandle, writer: BatchWriter, limits: Limits) -> None:
        self._source, self._writer, self._limits = source, writer, limits
        self._began = trio.current_time()

    async def run(self, spans: list[Span], on_event: EventCallback) -> str | None:
        """Returns the reason if the source gave up the whole log."""

        async def collect(batch: Batch) -> None:
            await on_event(len(batch.rows))
            await buffer.add(batch, flush_interval(trio.current_time() - self._began) - batch.age)

        async def write(batches: list[Batch]) -> None:
            for part in regroup(batches, self._writer.batch_rows):
                await on_event(await self._writer.write(part))

        buffer, task = Buffer(self._limits.task_bytes, write), Task(spans, collect)
        try:
            await buffer.fill(partial(task.fetch, self._source))
        finally:
            with trio.CancelScope(shield=True):
                for item in task.missing:
                    await on_event(item)
        return task.fatal
