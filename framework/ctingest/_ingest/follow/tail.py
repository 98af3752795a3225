"""Following one log: the newest entries first, then the gaps since following began."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError
from ctingest._base.spans import Span
from ctingest._consume.host import LogState
from ctingest._contracts.source import Batch, HeadTime
from ctingest._ingest.task import Task
from ctingest._plugin.source_handle import SourceHandle
from ctingest.coverage import IndexSet

STALE_HEAD = "its newest head is older than its merge delay allows, so entries may be missing"

_MAX_HEAD_TASKS = 4
_SMALLEST_TASK, _LARGEST_TASK = 256, 8192
_LONGEST_POLL_DELAY, _LONGEST_RETRY_DELAY = 60.0, 300.0
# For caches in front of a log, and for clocks that differ.
_HEAD_AGE_MARGIN = 600.0


@dataclass
class Position:
    """The follower's progress in one log. The metrics read it from another thread."""

    url: str
    loaded: IndexSet
    """What the sink held when it was last asked. It may have millions of spans."""
    committed: IndexSet = field(default_factory=IndexSet.empty)
    """What we have committed since. Kept apart, so that a commit does not copy `loaded`."""
    first: int | None = None
    """The index at which following began, once it is known."""
    floor: int = 0
    """The entries below it have been given up."""
    size: int = 0
    first_size: int | None = None
    in_flight: IndexSet = field(default_factory=IndexSet.empty)
    """Being fetched, or fetched and not yet committed."""
    unchecked: IndexSet = field(default_factory=IndexSet.empty)
    """The ranges in which the tail has yet to look for gaps."""
    last_success: float = 0
    error_counts: Counter[str] = field(default_factory=Counter)
    last_error: str | None = None
    """Why the latest poll failed."""
    last_fetch_error: str | None = None
    """Why the latest request for new entries gave none."""
    stopped_by: FatalError | None = None
    head_time: HeadTime | None = None
    is_leaving: bool = False
    """Whether the log is no longer selected, and is followed only until its end is stored."""
    has_ended: bool = False
    """Whether `size` is from after it left the selection."""

    def reload(self, found: IndexSet, committed_before: IndexSet, floor: int = 0) -> None:
        """`found` is the sink's coverage, and `committed_before` is from before it was read."""
        self.unchecked |= IndexSet.spanning(floor, self.floor)
        self.floor = floor
        if deleted := (self.loaded | committed_before) - found:
            self.unchecked |= IndexSet.spanning(*deleted.bounds)
        self.loaded = found
        self.committed -= committed_before

    def not_stored(self, wanted: IndexSet) -> IndexSet:
        # In the opposite order to `reload`, so that another thread sees no false gap.
        return wanted - self.committed - self.loaded - IndexSet.spanning(0, self.floor)

    @property
    def stored_bounds(self) -> tuple[int, int] | None:
        bounds = [each.bounds for each in (self.committed, self.loaded) if each]
        return (min(bounds)[0], max(stop for _, stop in bounds)) if bounds else None

    @property
    def top(self) -> int:
        """One past the highest committed index, or else where following began."""
        return max(bounds[1] if (bounds := self.stored_bounds) else 0, self.first or 0, self.floor)

    @property
    def lag(self) -> int:
        return max(0, self.size - self.top)

    @property
    def gaps(self) -> IndexSet:
        return self.not_stored(IndexSet.spanning(self.first or 0, self.top))

    @property
    def older_gaps(self) -> IndexSet:
        """Between the lowest stored index and where following began. The follower leaves them."""
        bounds, first = self.stored_bounds, self.first or 0
        start = self.floor or (bounds[0] if bounds else first)
        return self.not_stored(IndexSet.spanning(start, first))

    @property
    def has_stale_head(self) -> bool:
        """Whether, at the last poll, the log was overdue to sign a new head."""
        head = self.head_time
        if head is None or head.max_age is None:
            return False
        return self.last_success - head.signed_at > head.max_age + _HEAD_AGE_MARGIN

    @property
    def is_finished(self) -> bool:
        return self.is_leaving and self.has_ended and not (self.lag or self.gaps)

    @property
    def has_rows_to_report(self) -> bool:
        """Whether `top` is the end of committed rows. The state file may not go further."""
        bounds = self.stored_bounds
        return self.first is not None and bounds is not None and bounds[1] >= self.first

    @property
    def state(self) -> LogState:
        return LogState(
            self.url,
            self.size,
            complete_to=gaps.bounds[0] if (gaps := self.gaps) else self.top,
            answered_at=self.last_success,
            error=self.last_error or self.last_fetch_error,
            is_stale=self.has_stale_head,
            is_stopped=self.stopped_by is not None,
            first_size=self.first_size or 0,
        )


@dataclass(frozen=True)
class TailServices:
    """What all tails share."""

    source: SourceHandle
    poll_interval: float
    first_index: Callable[[str, int], Awaitable[int]]
    """Given a log and its size, the index at which following it began, or begins now."""
    record_end: Callable[[str, int], Awaitable[None]]
    collect: Callable[[Batch], Awaitable[None]]
    head_task_entries: Callable[[], int]
    gap_task_slots: trio.CapacityLimiter
    began: float = field(default_factory=trio.current_time)

    def next_poll(self, last: float) -> float:
        """All logs are polled at the same moments, so that one commit has the entries of all."""
        polls = int((last - self.began) / self.poll_interval + 1e-6)
        return self.began + (polls + 1) * self.poll_interval


class LogTail:
    def __init__(self, position: Position, services: TailServices) -> None:
        self._position, self._services = position, services
        self._size_at_last_poll = 0
        self._failed = IndexSet.empty()
        """The ranges around entries that did not arrive. They are retried with backoff."""
        self._head_tasks, self._head_task_began = 0, 0.0
        self._changed = trio.Event()

    async def run(self) -> None:
        """Until the log is stopped, or has left the selection and is stored to its end."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._fill_gaps)
            await self._poll(nursery)
            nursery.cancel_scope.cancel()

    async def _poll(self, nursery: trio.Nursery) -> None:
        position, interval = self._position, self._services.poll_interval
        backoff, failures = Backoff(interval, max(interval, _LONGEST_POLL_DELAY)), 0
        while not position.is_finished:
            began, has_left = trio.current_time(), position.is_leaving
            try:
                position.size = max(position.size, await self._services.source.size(position.url))
                if position.first_size is None:
                    position.first_size = position.size
                if position.first is None:
                    position.first = await self._services.first_index(position.url, position.size)
                if has_left and position.is_leaving:
                    await self._services.record_end(position.url, position.size)
                    position.has_ended = True
            except Error as error:
                self._record_poll(_as_unfinished(position.url, error) if has_left else str(error))
                if isinstance(error, FatalError):
                    position.stopped_by = error
                    return
                failures += 1
            else:
                self._record_poll(None)
                self._record_head()
                failures = 0
                self._start_head_task(nursery, position.first)
            retry = began + backoff.delay(failures + 1)
            await trio.sleep_until(retry if failures else self._services.next_poll(began))

    def _start_head_task(self, nursery: trio.Nursery, first: int) -> None:
        """Fetch the newest entries. Those that do not fit in one task are left as a gap."""
        position, size = self._position, self._position.size
        new = max(first, self._size_at_last_poll)
        start = max(new, size - self._services.head_task_entries())
        self._size_at_last_poll = size
        if self._head_tasks >= _MAX_HEAD_TASKS:
            start = size
        elif wanted := self._mark_in_flight(IndexSet.spanning(start, size)):
            self._head_tasks, self._head_task_began = self._head_tasks + 1, trio.current_time()
            nursery.start_soon(self._run_head_task, wanted)
        position.unchecked |= IndexSet.spanning(new, start)
        self._changed.set()

    async def _run_head_task(self, wanted: IndexSet) -> None:
        self._position.last_fetch_error = await self._fetch(wanted)
        self._head_tasks -= 1
        self._changed.set()

    async def _fill_gaps(self) -> None:
        interval, size = self._services.poll_interval, _SMALLEST_TASK * 4
        backoff, retries, retried_at = Backoff(interval, _LONGEST_RETRY_DELAY), 0, 0.0
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            if self._failed and trio.current_time() > retried_at + backoff.delay(retries + 1):
                self._position.unchecked |= self._failed
                self._failed, retried_at = IndexSet.empty(), trio.current_time()
                retries += 1
            while gaps := self._take_newest_gaps(size):
                await self._wait_for_head_tasks()
                async with self._services.gap_task_slots:
                    began = trio.current_time()
                    await self._fetch(self._mark_in_flight(gaps))
                # A task should take about one poll, so that new entries never queue for long.
                was_quick = trio.current_time() - began < max(interval, 1)
                size = min(size * 2, _LARGEST_TASK) if was_quick else max(size // 2, _SMALLEST_TASK)
            if not self._failed:
                retries = 0

    async def _wait_for_head_tasks(self) -> None:
        """With a timeout, since a head task may be stuck on a failing page."""
        with trio.move_on_at(self._head_task_began + 2 * max(self._services.poll_interval, 1)):
            while self._head_tasks:
                self._changed = trio.Event()
                await self._changed.wait()

    def _take_newest_gaps(self, size: int) -> IndexSet:
        """The next gap task. It looks at only as many stored spans as a task could need."""
        position, loaded = self._position, self._position.loaded
        position.unchecked &= IndexSet.spanning(position.first or 0, self._size_at_last_poll)
        while position.unchecked:
            start, stop = position.unchecked.bounds
            if (below := int(loaded.starts.searchsorted(stop)) - 2 * size) > 0:
                start = max(start, int(loaded.starts[below]))
            window = position.unchecked & IndexSet.spanning(start, stop)
            if gaps := position.not_stored(window) - position.in_flight - self._failed:
                gaps = _newest(gaps, size)
                position.unchecked -= IndexSet.spanning(gaps.bounds[0], stop)
                return gaps
            position.unchecked -= window
        return IndexSet.empty()

    def _mark_in_flight(self, wanted: IndexSet) -> IndexSet:
        """Returns those of the indexes that no other task has."""
        fresh = self._position.not_stored(wanted) - self._position.in_flight
        self._position.in_flight |= fresh
        return fresh

    async def _fetch(self, wanted: IndexSet) -> str | None:
        """Returns the reason if no entry at all arrived."""
        if not wanted:
            return None
        position = self._position
        task = Task([Span(position.url, *span) for span in wanted.spans()], self._services.collect)
        try:
            await task.fetch(self._services.source)
        finally:
            position.in_flight -= task.outstanding
        if task.outstanding:
            self._failed |= IndexSet.spanning(*task.outstanding.bounds)
            reason = task.fatal or next((m.reason for m in task.missing), "no entry arrived")
            position.error_counts["fetch"] += 1
            lacking = Span(position.url, *task.outstanding.bounds)
            logger.warning("%s is missing: %s; it will be retried", lacking, reason)
            if task.outstanding == wanted:
                return reason
        position.last_fetch_error = None
        return None

    def _record_head(self) -> None:
        position, was_stale = self._position, self._position.has_stale_head
        head_time = self._services.source.head_time(position.url)
        position.last_success, position.head_time = time.time(), head_time
        if position.has_stale_head and not was_stale:
            logger.warning("%s: %s", position.url, STALE_HEAD)

    def _record_poll(self, error: str | None) -> None:
        """Log when an outage begins, changes and ends, and not at every poll."""
        position = self._position
        if error:
            position.error_counts["head"] += 1
        if error and error != position.last_error:
            logger.warning("%s", error)
        elif position.last_error and not error:
            logger.info("%s answers again", position.url)
        position.last_error = error


def _as_unfinished(url: str, error: Error) -> str:
    return (
        f"{error.cause}; it has left the list with its last entries unread, and is retried until "
        f"you pass --give-up {url}"
    )


def _newest(gaps: IndexSet, size: int) -> IndexSet:
    """The gaps in the highest aligned block of `size` that has any, or more if they are small."""
    stop = gaps.bounds[1]
    start = (stop - 1) // size * size
    while start > gaps.bounds[0] and len(gaps & IndexSet.spanning(start, stop)) < size // 2:
        wider = max(0, start - max(size, stop - start)) // size * size
        if len(gaps & IndexSet.spanning(wider, stop)) > 2 * size:
            break
        start = wider
    return gaps & IndexSet.spanning(start, stop)
