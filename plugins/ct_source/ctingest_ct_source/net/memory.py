"""The limit on the memory that replies hold, which all logs of a process share.

A reply is counted as it is read and as it is inflated. When there is no room, it waits. Three
kinds of reply do not:

- small ones, such as heads and proofs;
- one reply of ordinary size for each log, so that a stuck log starves no other;
- one reply of any size, the overdraft, so that there is no deadlock and a large reply can finish.
"""

import math
from types import TracebackType
from typing import Self

import trio

from ctingest_ct_source.net.wait_queue import WaitQueue

_SMALL_REPLY, _ORDINARY_REPLY = 256 << 10, 8 << 20
# Any reply may grow while all together hold less than the first. The rest is kept for the logs'
# ordinary replies.
_SHARED_BYTES, _MAX_BYTES = 64 << 20, 320 << 20
_MAX_PAGE_BYTES = 192 << 20
# While others wait, a large reply must grow by this much in each such part of its timeout.
_STEP_BYTES, _STEP_SHARE = 1 << 20, 0.1


class MemoryBudget:
    def __init__(self) -> None:
        self.reply_bytes = self.page_bytes = 0
        self.overdraft: ReplyBuffer | None = None
        self.queue = WaitQueue()

    @property
    def has_room(self) -> bool:
        return self.reply_bytes < _SHARED_BYTES and not self.queue

    @property
    def is_full_of_pages(self) -> bool:
        return self.page_bytes >= _MAX_PAGE_BYTES


class LogMemory:
    """One log's part of the budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget = budget
        self.favoured: ReplyBuffer | None = None
        self.is_stuck = False
        """Whether its last reply of any size worth counting timed out or was too large."""
        self._page_bytes = 0

    def hold_pages(self, size: int) -> None:
        """Count entries that have been parsed and are not yet delivered."""
        self._page_bytes += size
        self.budget.page_bytes += size

    def release_pages(self, size: int) -> None:
        self.hold_pages(-size)
        self.budget.queue.wake()

    async def wait_for_pages(self) -> None:
        """While pages fill their limit, a log asks for more only once its own are delivered."""
        await self.budget.queue.until(
            lambda: not (self.budget.is_full_of_pages and self._page_bytes)
        )


class ReplyBuffer:
    """The bytes of one reply, and its deadline, which moves back by the time that it waits.

    Leaving it drops the bytes, which a traceback would otherwise keep until the next attempt.
    """

    def __init__(self, log: LogMemory, seconds: float) -> None:
        self._log, self._budget = log, log.budget
        self._deadline = trio.current_time() + seconds
        self._step_seconds = max(seconds * _STEP_SHARE, 1)
        self._scope = trio.CancelScope(deadline=self._deadline)
        self._parts: list[bytes] = []
        self._size, self._next_step = 0, _ORDINARY_REPLY
        self.is_too_large = False

    def __enter__(self) -> Self:
        self._scope.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        if self._size > _SMALL_REPLY:
            self._log.is_stuck = self.is_too_large or self._scope.cancel_called
        if self._log.favoured is self:
            self._log.favoured = None
        if self._budget.overdraft is self:
            self._budget.overdraft = None
        self._parts.clear()
        self._budget.reply_bytes -= self._size
        self._budget.queue.wake()
        return self._scope.__exit__(kind, error, traceback)

    @property
    def has_stalled(self) -> bool:
        """Whether it was ended before its deadline, to make room for others."""
        return self._scope.deadline < self._deadline

    async def add(self, part: bytes) -> None:
        """Keep a part, and wait until there is room for another."""
        self._parts.append(part)
        self._size += len(part)
        self._budget.reply_bytes += len(part)
        if self._size <= _SMALL_REPLY or self._budget.overdraft is self or self._fits():
            if self._size > self._next_step:
                self._begin_step()
        else:
            await self._wait()

    def take(self) -> bytes:
        """The parts so far, joined. They count until the buffer is left."""
        whole = b"".join(self._parts)
        self._parts.clear()
        return whole

    def _fits(self) -> bool:
        log, budget = self._log, self._budget
        if self._size > _ORDINARY_REPLY:
            return budget.reply_bytes < _SHARED_BYTES and not budget.is_full_of_pages
        if budget.reply_bytes < _SHARED_BYTES:
            return True
        limit = _MAX_BYTES // 2 if log.is_stuck else _MAX_BYTES
        if log.favoured in (None, self) and budget.reply_bytes < limit:
            log.favoured = self
            return True
        return False

    def _take_room(self) -> bool:
        if self._fits():
            return True
        holder = self._budget.overdraft = self._budget.overdraft or self
        if holder is not self and not self._log.is_stuck:
            holder._require_progress()
        return holder is self

    async def _wait(self) -> None:
        log, budget, began = self._log, self._budget, trio.current_time()
        self._scope.deadline = math.inf
        await budget.queue.until(lambda: log.is_stuck or self._take_room())
        if budget.overdraft is self:
            # Not for long, since delivering the pages may need this reply, or its connection.
            with trio.move_on_after(self._step_seconds):
                await budget.queue.until(lambda: not budget.is_full_of_pages)
        self._scope.deadline = self._deadline = self._deadline + trio.current_time() - began
        if log.is_stuck:
            # This wait counts, or each of its replies would take a turn before it is given up.
            await budget.queue.until(self._take_room, goes_last=True)
        if self._size > _ORDINARY_REPLY:
            self._begin_step()

    def _begin_step(self) -> None:
        self._next_step = self._size + _STEP_BYTES
        self._scope.deadline = self._deadline
        if self._budget.queue:
            self._require_progress()

    def _require_progress(self) -> None:
        if self._size > _ORDINARY_REPLY and self._scope.deadline < math.inf:
            limit = trio.current_time() + self._step_seconds
            self._scope.deadline = min(self._scope.deadline, limit)
