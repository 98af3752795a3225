"""Cutting gaps into tasks, and fetching the entries of one task."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

import pyarrow as pa
import trio

from ctingest._base.errors import Error, FatalError, flatten_group
from ctingest._base.spans import Span
from ctingest._contracts.source import Batch, Missing
from ctingest._plugin.guard import Guard
from ctingest._plugin.source_handle import SourceHandle
from ctingest.coverage import IndexSet, Keys, keys_of


def cut(log: str, gaps: IndexSet, size: int) -> Iterator[list[Span]]:
    """Lazily split a log's gaps into tasks of at most `size` entries.

    Long gaps are split at multiples of `size`, which are also boundaries of tiles and pages. Short
    gaps share a task, so that many small gaps do not become many small files.
    """
    task: list[Span] = []
    room = size
    for start, stop in gaps.spans():
        while start < stop:
            span = Span(log, start, min(stop, start - start % size + size))
            if len(span) > room:
                yield task
                task, room = [], size
            task.append(span)
            room -= len(span)
            start = span.stop
    if task:
        yield task


def cut_stripe(stripe: Keys, size: int) -> Iterator[Keys]:
    """A stripe of one log in parts of at most `size` keys. One of several logs stays whole."""
    if len(stripe) > 1:
        yield stripe
    else:
        for log, indexes in stripe.items():
            yield from ({log: IndexSet.covering(spans)} for spans in cut(log, indexes, size))


class TaskQueue:
    """The tasks of one log that no worker has. It is true while there are any."""

    def __init__(self, log: str, gaps: IndexSet, size: int) -> None:
        self.log = log
        self._later = cut(log, gaps, size)
        self._next = deque(islice(self._later, 1))
        self._is_abandoned = False

    def __bool__(self) -> bool:
        return bool(self._next) and not self._is_abandoned

    def take(self) -> list[Span] | None:
        if not self:
            return None
        if len(self._next) == 1:
            self._next.extend(islice(self._later, 1))
        return self._next.popleft()

    def requeue(self, indexes: IndexSet) -> None:
        if indexes:
            self._next.appendleft([Span(self.log, *span) for span in indexes.spans()])

    def abandon(self) -> None:
        self._is_abandoned = True


class Task:
    def __init__(self, spans: list[Span], collect: Callable[[Batch], Awaitable[None]]) -> None:
        self.spans, self.log = spans, spans[0].source_url
        self.outstanding = IndexSet.covering(spans)
        self.missing: list[Missing] = []
        self.fatal: str | None = None
        self._collect = collect

    async def fetch(self, source: SourceHandle) -> None:
        """Fetch the entries. Each batch is checked against the request before it is collected."""
        # The source gets a channel, so that a sink's exception never passes through its code.
        send, receive = trio.open_memory_channel[Batch | Missing](0)

        async def run_source() -> None:
            with send:
                try:
                    await source.fetch(self.spans, send.send)
                except* Error as errors:
                    self.fatal = str(next(flatten_group(errors)))
                except* trio.BrokenResourceError:
                    if receive.statistics().open_receive_channels:
                        raise

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_source)
            # Shielded, so that a cancelled source can still deliver what it has.
            with receive, trio.CancelScope(shield=True):
                async for item in receive:
                    if isinstance(item, Missing):
                        self.missing.append(item)
                    elif indexes := self._check(item, source.guard):
                        self.outstanding -= indexes
                        await self._collect(item)

    def _check(self, batch: object, guard: Guard) -> IndexSet:
        if not (isinstance(batch, Batch) and isinstance(batch.rows, pa.Table)):
            found = batch.rows if isinstance(batch, Batch) else batch
            raise guard.wrong_result("fetch()", found, "a ctingest.Batch of a pyarrow.Table")
        with guard.calling("fetch()"):
            indexes = keys_of(batch.rows).get(self.log, IndexSet.empty())
            if len(indexes & self.outstanding) != len(batch.rows):
                raise FatalError(
                    f"the source gave rows that were not asked of {self.log}, or gave them twice",
                    remedy="report that to its author",
                )
        return indexes
