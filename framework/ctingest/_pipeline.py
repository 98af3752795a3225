"""The pipeline: tasks fetch and write, side by side, and the driver commits their receipts.

    gaps ─► tasks ─► source.fetch ─► channel ─► writer.write ─► channel ─► sink.commit

Neither channel has a buffer, so a slow sink stops the writers and they stop the source.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import trio

from ctingest._buffer import Buffer, regroup
from ctingest._console import Progress
from ctingest._errors import Error, ReaderGone, leaves
from ctingest._roles import Batch, Connection, Missing, Writer
from ctingest._sinks import OpenSink, Written, keys_by_log
from ctingest._spans import Span
from ctingest._tasks import Task, cut
from ctingest.coverage import IndexSet

# What all tasks together may hold. Each gets an equal share, so more logs mean smaller files.
_HELD_BYTES = 256 << 20
_HELD_ENTRIES = 1 << 17
_LARGEST_TASK, _SMALLEST_TASK = 1 << 15, 1 << 10
_TASKS_AT_ONCE = _HELD_ENTRIES // _SMALLEST_TASK
# A log that yields nothing for this many tasks in a row is given up, however long it is.
_FRUITLESS_TASKS = 8


@dataclass
class Tally:
    """What has been committed, and what is known of the rest."""

    outstanding: dict[str, IndexSet]
    written: int = 0
    unparsed: int = 0
    verified: Counter[str] = field(default_factory=Counter)
    given_up: list[Missing] = field(default_factory=list)
    abandoned: dict[str, str] = field(default_factory=dict)
    failure: str | None = None

    def missing(self) -> list[Missing]:
        """All that was planned and not committed, whether or not the source owned up to it."""
        by_reason: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
        for item in self.given_up:
            by_reason[item.span.source_url][item.reason].append(item.span)
        missing: list[Missing] = []
        for log, rest in self.outstanding.items():
            for reason, spans in by_reason[log].items():
                named = rest & IndexSet.covering(spans)
                missing += (Missing(Span(log, *span), reason) for span in named.spans())
                rest -= named
            reason = self.abandoned.get(log) or self.failure or "the source did not deliver it"
            missing += (Missing(Span(log, *span), reason) for span in rest.spans())
        return sorted(missing)


class Pipeline:
    def __init__(
        self,
        connection: Connection,
        sink: OpenSink,
        writer: Writer,
        commit: Callable[[Sequence[Any], Mapping[str, IndexSet]], Awaitable[int]],
        gaps: Mapping[str, IndexSet],
    ) -> None:
        self.tally = Tally(dict(gaps))
        self._connection, self._sink, self._writer, self._publish = connection, sink, writer, commit
        self._gaps = gaps = {log: indexes for log, indexes in gaps.items() if indexes}
        self._lost = dict.fromkeys(gaps, IndexSet.spanning())
        self._progress = Progress("Fetching", sum(map(len, gaps.values())))
        self._fetching = trio.CancelScope()
        self._began = trio.current_time()
        self._send, self._receive = trio.open_memory_channel[Written](0)
        self._slots = trio.CapacityLimiter(_TASKS_AT_ONCE)
        self._fruitless = dict.fromkeys(gaps, 0)
        # With few logs, a second task keeps each busy while the first waits for its last page.
        self._lanes = 2 if len(gaps) <= 8 else 1
        tasks = min(len(gaps) * self._lanes, _TASKS_AT_ONCE) or 1
        self._task_size = min(_LARGEST_TASK, _HELD_ENTRIES >> (tasks - 1).bit_length())
        self._share = _HELD_BYTES // max(tasks, 4)

    def stop(self, reason: str) -> None:
        """Fetch no more. What is in hand is still written and committed."""
        self.tally.failure = self.tally.failure or reason
        self._fetching.cancel()

    async def run(self) -> Tally:
        with self._progress:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._guard, self._commit_all)
                with self._send:
                    await self._guard(self._fetch_all)
        return self.tally

    async def _guard(self, stage: Callable[[], Any]) -> None:
        """An expected failure of one stage lets the other finish with what it has."""
        try:
            await stage()
        except* Error as errors:
            if isinstance(error := next(leaves(errors)), ReaderGone):
                raise
            self.stop(str(error))

    def _patience(self) -> float:
        """How long rows wait to be written: a kill costs little, and a long run's files grow."""
        return min(max((trio.current_time() - self._began) / 10, 2), 60)

    async def _fetch_all(self) -> None:
        with self._fetching:
            async with trio.open_nursery() as nursery:
                for log, gaps in self._gaps.items():
                    tasks = cut(log, gaps, self._task_size)
                    for _ in range(self._lanes):
                        nursery.start_soon(self._lane, log, tasks)

    async def _lane(self, log: str, tasks: Iterator[list[Span]]) -> None:
        for spans in tasks:
            buffer = Buffer(self._share, self._patience, self._write)
            task = Task(spans, partial(self._collect, buffer))
            async with self._slots:
                if log in self.tally.abandoned:
                    return
                if not task.wanted - self._lost[log]:
                    continue
                try:
                    await buffer.fill(partial(task.perform, self._connection))
                finally:
                    self.tally.given_up += task.missing
            self._learn_from(task)

    def _learn_from(self, task: Task) -> None:
        log, spans = task.log, [item.span for item in task.missing]
        # A source that knows of a long loss may say so beyond the task, which spares later ones.
        beyond = [span for span in spans if span.stop > task.spans[-1].stop]
        self._lost[log] |= IndexSet.covering(beyond)
        fruitless = task.outstanding == task.wanted and not beyond
        self._fruitless[log] = self._fruitless[log] + 1 if fruitless else 0
        if task.fatal:
            self.tally.abandoned.setdefault(log, task.fatal)
        elif self._fruitless[log] >= _FRUITLESS_TASKS:
            reason = "not tried, as nothing came for a long stretch before; --from skips ahead"
            self.tally.abandoned.setdefault(log, reason)

    async def _collect(self, buffer: Buffer, batch: Batch) -> None:
        self._progress.done += len(batch.rows)
        await buffer.add(batch)

    async def _write(self, batches: list[Batch]) -> None:
        for part in regroup(batches, self._sink.batch_rows):
            written = await self._sink.write(self._writer, part)
            with suppress(trio.BrokenResourceError):  # commits have failed, and that is reported
                await self._send.send(written)

    async def _commit_all(self) -> None:
        with self._receive:
            async for first in self._receive:
                group = [first]
                with suppress(trio.WouldBlock, trio.EndOfChannel):
                    while len(group) < self._sink.receipts_per_commit:
                        group.append(self._receive.receive_nowait())
                await self._commit(group)

    async def _commit(self, group: list[Written]) -> None:
        keys = keys_by_log(group)
        added = await self._publish([item.receipt for item in group], keys)
        self.tally.written += added
        self.tally.unparsed += sum(item.unparsed for item in group)
        for item in group:
            self.tally.verified[item.log] += item.verified
        for log, indexes in keys.items():
            self.tally.outstanding[log] -= indexes
