"""The loop that runs a consumer: waiting, retrying, warning once, and knowing its health."""

import math
import time
from collections.abc import Awaitable, Callable

import trio

from ctingest._base.backoff import Backoff
from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError, StdoutClosed
from ctingest._base.redaction import redact


class Loop:
    """Repeats some work until it is cancelled. An `Error` from the work is retried."""

    def __init__(self, title: str, backoff: Backoff) -> None:
        self.title = title
        """What messages call the work."""
        self.error: Error | None = None
        """Why the last attempt failed, unless there has been progress since."""
        self.failures = 0
        """How many attempts have ever failed."""
        self.is_quiet = False
        """Whether failures go unlogged, as when the command is stopping."""
        self.stall_timeout = math.inf
        """The seconds without progress after which unfinished work counts as failing."""
        self.backoff = backoff
        """The delays between attempts after a failure."""
        self._failures_in_a_row = 0
        self._waiting, self._is_hurried = trio.CancelScope(), False
        self._failed_at = self._last_success_began = -math.inf
        # The time of the last progress with unfinished work, or infinity if there is no such work.
        self._progressed_at = math.inf

    @property
    def problem(self) -> str | None:
        """Why the work is not getting done, without secrets. It can be read on any thread."""
        if error := self.error:
            return redact(error.cause)
        if self._seconds_stalled > self.stall_timeout:
            return f"it has taken no rows for {self.stall_timeout:g} s"
        return None

    async def run(
        self, wait: Callable[[], Awaitable[object]], work: Callable[[], Awaitable[object]]
    ) -> None:
        """Call `work` each time that `wait` returns. After a failure, it waits by the backoff."""
        while True:
            try:
                await self._wait_unless_hurried(wait)
                began = time.monotonic()
                self._progressed_at = min(self._progressed_at, began)
                await work()
            except StdoutClosed:
                raise
            except Error as error:
                self._record_failure(error)
            else:
                self.record_progress()
                self._last_success_began, self._progressed_at = began, math.inf

    def record_progress(self) -> None:
        """Long work calls this, so that it counts as neither failing nor stalled."""
        if self.error:
            logger.info("%s works again", self.title[0].upper() + self.title[1:])
        self.error, self._failures_in_a_row, self._progressed_at = None, 0, time.monotonic()

    def hurry(self) -> None:
        """Start the next attempt without waiting."""
        self._is_hurried = True
        self._waiting.cancel()

    async def finish(self, retry_for: float) -> str | None:
        """Wait until an attempt that begins from now on has succeeded.

        Returns the problem instead if the work stalls, or has failed for `retry_for` seconds.
        """
        began = time.monotonic()
        self.hurry()
        while self._last_success_began < began:
            if self._has_stalled_since(max(began, self._failed_at)):
                return self.problem
            if self.error and self._failed_at >= began:
                deadline = self._progressed_at + retry_for
                if isinstance(self.error, FatalError) or self._failed_at >= deadline:
                    return self.problem
                if time.monotonic() >= deadline:  # one last attempt, whatever the backoff says
                    self._waiting.cancel()
            await trio.sleep(0.02)
        return None

    async def _wait_unless_hurried(self, wait: Callable[[], Awaitable[object]]) -> None:
        with trio.CancelScope() as self._waiting:
            if self._is_hurried:
                await trio.lowlevel.checkpoint()
            elif self.error:
                await trio.sleep(self.backoff.delay(self._failures_in_a_row))
            else:
                await wait()
        self._is_hurried = False

    def _record_failure(self, error: Error) -> None:
        if not self.is_quiet and (self.error is None or self.error.cause != error.cause):
            logger.warning("%s is behind: %s (it is retried)", self.title, error)
        self.error, self._failed_at = error, time.monotonic()
        self._progressed_at = min(self._progressed_at, self._failed_at)
        self.failures += 1
        self._failures_in_a_row += 1

    def _has_stalled_since(self, began: float) -> bool:
        return min(self._seconds_stalled, time.monotonic() - began) > self.stall_timeout

    @property
    def _seconds_stalled(self) -> float:
        return time.monotonic() - self._progressed_at
