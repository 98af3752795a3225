"""A task is some spans of one log, fetched by one worker."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

import trio

from ctingest._base.errors import Error, FatalError, flatten_group
from ctingest._base.spans import Span
from ctingest._plugin.protocols import Batch, Connection, Missing
from ctingest.coverage import IndexSet, keys_of


def cut(log: str, gaps: IndexSet, size: int) -> Iterator[list[Span]]:
    """Tasks of at most `size` entries, made as they are needed.

    Long gaps are cut at multiples of `size`, which are edges of tiles and pages too. Short ones
    share a task, so that a scatter of holes does not become a scatter of files.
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


class Backlog:
    """The tasks of one log that nobody is doing. It is true while there are any."""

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

    def give_back(self, indexes: IndexSet) -> None:
        if indexes:
            self._next.appendleft([Span(self.log, *span) for span in indexes.spans()])

    def abandon(self) -> None:
        self._is_abandoned = True


class Task:
    def __init__(self, spans: list[Span], collect: Callable[[Batch], Awaitable[None]]) -> None:
        self.spans, self.log = spans, spans[0].source_url
        self.wanted = IndexSet.covering(spans)
        self.outstanding = self.wanted
        self.missing: list[Missing] = []
        self.fatal: str | None = None
        self._collect = collect

    async def perform(self, connection: Connection) -> None:
        """Fetch, and pass on each batch once it is seen to be what was asked for."""
        # The source is handed a channel, so that an error of the sink's never passes through it.
        send, receive = trio.open_memory_channel[Batch | Missing](0)

        async def fetch() -> None:
            with send:
                try:
                    await connection.fetch(self.spans, send.send)
                except* Error as errors:
                    self.fatal = str(next(flatten_group(errors)))
                except* trio.BrokenResourceError:
                    if receive.statistics().open_receive_channels:
                        raise

        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch)
            # Shielded, so that a source that is cancelled can still hand over what it holds.
            with receive, trio.CancelScope(shield=True):
                async for item in receive:
                    await self._take(item)

    async def _take(self, item: Batch | Missing) -> None:
        if isinstance(item, Missing):
            self.missing.append(item)
            return
        indexes = keys_of(item.rows).get(self.log, IndexSet.spanning())
        if len(indexes & self.outstanding) != len(item.rows):
            raise FatalError(
                f"the source gave rows that were not asked of {self.log}, or gave them twice; "
                "report that to its author"
            )
        self.outstanding -= indexes
        if indexes:
            await self._collect(item)
