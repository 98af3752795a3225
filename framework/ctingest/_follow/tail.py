"""Following one log: the head first, then the holes since following began."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError
from ctingest._base.spans import Span
from ctingest._plugin.protocols import Batch, Connection
from ctingest._tasks.task import Task
from ctingest.coverage import IndexSet

_HEAD_TASKS = 4
_SMALLEST_TASK, _LARGEST_TASK = 256, 8192
_LONGEST_REST = 300.0


@dataclass
class Position:
    """Where we are in one log. The metrics read it from another thread."""

    url: str
    held: IndexSet
    first: int | None = None
    size: int = 0
    taken: IndexSet = field(default_factory=IndexSet.spanning)
    """Being fetched, or fetched and not yet committed."""
    written: int = 0
    last_success: float = 0
    errors: Counter[str] = field(default_factory=Counter)
    last_error: str | None = None
    fetch_trouble: str | None = None
    """Why the latest request for new entries gave none."""
    stopped: bool = False

    @property
    def top(self) -> int:
        """One past the highest index that is committed, or else where following began."""
        return max(self.held.bounds[1] if self.held else 0, self.first or 0)

    @property
    def lag(self) -> int:
        return max(0, self.size - self.top)

    @property
    def holes(self) -> IndexSet:
        return IndexSet.spanning(self.first or 0, self.top) - self.held


@dataclass(frozen=True)
class Services:
    """What all tails share."""

    connection: Connection
    poll: float
    begin: Callable[[str, int], Awaitable[int]]
    """Where following a log of this size began, or begins."""
    collect: Callable[[Batch], Awaitable[None]]
    head_entries: Callable[[], int]
    hole_slots: trio.CapacityLimiter


class Tail:
    def __init__(self, position: Position, services: Services) -> None:
        self.scope = trio.CancelScope()
        self._at, self._services = position, services
        self._served = 0
        self._resting = IndexSet.spanning()
        self._head_tasks, self._head_began = 0, 0.0
        self._changed = trio.Event()

    async def run(self) -> None:
        with self.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._fill_holes)
                await self._poll(nursery)
                nursery.cancel_scope.cancel()

    async def _poll(self, nursery: trio.Nursery) -> None:
        at, pause = self._at, self._services.poll
        while True:
            began = trio.current_time()
            try:
                at.size = max(at.size, await self._services.connection.size(at.url))
                if at.first is None:
                    at.first = await self._services.begin(at.url, at.size)
            except Error as error:
                self._note("head", str(error))
                if isinstance(error, FatalError):
                    at.stopped = True
                    return
                pause = min(pause * 2, max(self._services.poll, 60))
            else:
                self._note("head", None)
                at.last_success, pause = time.time(), self._services.poll
                self._serve_head(nursery, at.first)
            await trio.sleep_until(began + pause)

    def _serve_head(self, nursery: trio.Nursery, first: int) -> None:
        """Fetch the newest entries. Any more than one task's worth are holes like the others."""
        size = self._at.size
        start = max(first, self._served, size - self._services.head_entries())
        self._served = size
        if self._head_tasks < _HEAD_TASKS and (
            wanted := self._claim(IndexSet.spanning(start, size))
        ):
            self._head_tasks, self._head_began = self._head_tasks + 1, trio.current_time()
            nursery.start_soon(self._fetch_head, wanted)
        self._changed.set()

    async def _fetch_head(self, wanted: IndexSet) -> None:
        self._at.fetch_trouble = await self._fetch(wanted)
        self._head_tasks -= 1
        self._changed.set()

    async def _fill_holes(self) -> None:
        size, rest, rested_at = _SMALLEST_TASK * 4, self._services.poll, 0.0
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            if self._resting and trio.current_time() > rested_at + rest:
                self._resting, rested_at = IndexSet.spanning(), trio.current_time()
                rest = min(rest * 2, _LONGEST_REST)
            while holes := self._holes():
                await self._yield_to_head()
                async with self._services.hole_slots:
                    began = trio.current_time()
                    await self._fetch(self._claim(_newest(holes, size)))
                # Tasks stay about a poll long, so that the head never waits behind many requests.
                quick = trio.current_time() - began < max(self._services.poll, 1)
                size = min(size * 2, _LARGEST_TASK) if quick else max(size // 2, _SMALLEST_TASK)
            if not self._resting:
                rest = self._services.poll

    async def _yield_to_head(self) -> None:
        """Wait for the head's tasks, but not for one that is stuck on a failing page."""
        with trio.move_on_at(self._head_began + 2 * max(self._services.poll, 1)):
            while self._head_tasks:
                self._changed = trio.Event()
                await self._changed.wait()

    def _holes(self) -> IndexSet:
        at = self._at
        return IndexSet.spanning(at.first or 0, self._served) - at.held - at.taken - self._resting

    def _claim(self, wanted: IndexSet) -> IndexSet:
        fresh = wanted - self._at.held - self._at.taken
        self._at.taken |= fresh
        return fresh

    async def _fetch(self, wanted: IndexSet) -> str | None:
        """If nothing at all comes, say why."""
        if not wanted:
            return None
        task = Task([Span(self._at.url, *span) for span in wanted.spans()], self._services.collect)
        try:
            await task.perform(self._services.connection)
        finally:
            self._at.taken -= task.outstanding
        self._resting |= task.outstanding
        if task.outstanding:
            reason = task.fatal or next((item.reason for item in task.missing), "nothing came")
            lacking = Span(self._at.url, *task.outstanding.bounds)
            self._at.errors["fetch"] += 1
            logger.warning("%s is missing: %s; it will be asked for again", lacking, reason)
            if task.outstanding == wanted:
                return reason
        self._at.fetch_trouble = None
        return None

    def _note(self, kind: str, last_error: str | None) -> None:
        """Say when trouble begins, changes and ends, and not at every poll."""
        at = self._at
        at.errors[kind] += last_error is not None
        if last_error != at.last_error:
            logger.warning("%s", last_error) if last_error else logger.info(
                "%s answers again", at.url
            )
        at.last_error = last_error


def _newest(holes: IndexSet, size: int) -> IndexSet:
    """The holes in the highest aligned block that has any, or in more if they are sparse."""
    stop = holes.bounds[1]
    start = (stop - 1) // size * size
    while start > holes.bounds[0] and len(holes & IndexSet.spanning(start, stop)) < size // 2:
        wider = max(0, start - max(size, stop - start)) // size * size
        if len(holes & IndexSet.spanning(wider, stop)) > 2 * size:
            break
        start = wider
    return holes & IndexSet.spanning(start, stop)
