"""Noticing new commits, and tables that appear or are replaced."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from ctingest import Error
from ctingest.jobs import Job
from ctingest_serve.errors import Stopping
from ctingest_serve.feed.tail import Tail, open_tail

logger = logging.getLogger("ctingest.serve")

# Each poll of a remote table is a request that is paid for.
_LOCAL_POLL, _REMOTE_POLL = 0.1, 1.0
# A slow poll is followed by a pause this many times as long.
_REST = 3
# A poll that takes longer than this is taken to hang.
_LONGEST_POLL = 120.0
# A client that has stopped reading delays the server's exit by this long.
_SECONDS_TO_LEAVE = 3.0


class Feed:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._most_clients = job.context.settings["max-clients"]
        self._interval = _REMOTE_POLL if "://" in job.main.url else _LOCAL_POLL
        self._tail: Tail | None = None
        self.problem: Error | None = None
        """Why the last poll failed."""
        self._polled_at = time.monotonic()
        self.clients = self.sent = 0
        self._is_stopping = False
        self._waiting = trio.lowlevel.ParkingLot()
        """Woken when a table is opened, a poll fails, or a client leaves."""

    @property
    def tail(self) -> Tail | None:
        """None while there is no table."""
        return self._tail if self._tail and not self._tail.is_closed else None

    @property
    def is_up(self) -> bool:
        """Whether new commits are being noticed."""
        return not self.problem and time.monotonic() - self._polled_at < _LONGEST_POLL

    def require_tail(self) -> Tail:
        if self.tail:
            return self.tail
        if self.problem:
            raise Error(self.problem.cause, remedy=self.problem.remedy)
        raise Error("there is no table yet", remedy="fill one with `ctingest follow` or `run`")

    async def refreshed_tail(self) -> Tail:
        """At the latest version. If the table has just been replaced, it is the new one's."""
        if self.tail:
            await self.tail.refresh()
        while self._tail and self._tail.is_closed and not self.problem:
            await self._waiting.park()
        return self.require_tail()

    def require_running(self) -> None:
        if self._is_stopping:
            raise Stopping("the server is stopping", remedy="connect again with your cursor")

    async def dismiss_clients(self) -> None:
        """Have every stream end, and wait for its client to be told."""
        self._is_stopping = True
        with trio.move_on_after(_SECONDS_TO_LEAVE):
            while self.clients:
                await self._waiting.park()

    @contextmanager
    def counting_client(self) -> Iterator[None]:
        self.require_running()
        if self.clients >= self._most_clients:
            cause = f"the feed has its limit of {self._most_clients:,} clients"
            raise Error(cause, remedy="try later, or raise --max-clients")
        self.clients += 1
        try:
            yield
        finally:
            self.clients -= 1
            self._waiting.unpark_all()

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Until cancelled. Only a failure at the start ends it."""
        await self._follow_table(task_status.started, is_first=True)
        while True:
            await trio.sleep(self._interval)
            with self._noting_problem():
                await self._follow_table(lambda: None, is_first=False)

    async def _follow_table(self, on_open: Callable[[], None], *, is_first: bool) -> None:
        """Until it is replaced, or at once if there is none."""
        async with open_tail(self._job) as tail:
            self._tail, pause = tail, self._interval
            if is_first and not tail:
                text = "there is no table at %s yet; it is served once it appears"
                logger.warning(text, self._job.main.url)
            self._waiting.unpark_all()
            on_open()
            while tail and not tail.is_closed:
                await trio.sleep(pause)
                began = time.monotonic()
                with self._noting_problem():
                    await tail.refresh()
                pause = min(max(self._interval, _REST * (time.monotonic() - began)), 5)

    @contextmanager
    def _noting_problem(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if not self.problem or self.problem.cause != error.cause:
                logger.warning("%s (it is retried)", error.cause)
            self.problem = error
            self._waiting.unpark_all()
        else:
            self.problem, self._polled_at = None, time.monotonic()
