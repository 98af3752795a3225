"""A thread that mirrors a table while a command writes it."""

import logging
import math
import threading
import time
from contextvars import copy_context

from ctingest import Error
from ctingest_catalog.mirror.mirror import Lag, Mirror

logger = logging.getLogger("ctingest.catalog")

# Other processes can add work without waking this thread.
_POLL_INTERVAL = 2.0


class MirrorThread:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._changed = threading.Condition()
        self._wakes_requested = self._wakes_handled = 0
        self._stopped, self._gave_up_at = False, -math.inf
        self._lag: Lag | None = None
        self._problem: str | None = None
        self._thread = threading.Thread(
            target=copy_context().run, args=[self._run], name="mirror", daemon=True
        )
        self._thread.start()

    def wake(self) -> None:
        with self._changed:
            self._wakes_requested += 1
            self._changed.notify_all()

    def drain(self, seconds: float) -> str | None:
        """Wait for all that is committed to be mirrored. If it is not, return why."""
        # A command may ask several times as it ends, and should wait for one outage only once.
        began = time.monotonic()
        gave_up_recently = began < self._gave_up_at + _POLL_INTERVAL
        if (
            behind := self._wait(began if gave_up_recently else began + seconds)
        ) and not gave_up_recently:
            self._gave_up_at = time.monotonic()
        return behind

    def _wait(self, deadline: float) -> str | None:
        self.wake()
        with self._changed:
            while (left := deadline - time.monotonic()) > 0:
                if self._wakes_handled == self._wakes_requested:
                    if self._problem:
                        return self._problem
                    if not (self._lag and self._lag.versions):
                        return None
                    if self._lag.due_in is None or self._lag.due_in > left:
                        return str(self._lag)
                self._changed.wait(min(left, _POLL_INTERVAL))
        try:
            lag = self._mirror.lag()
        except Error as error:
            return self._unknown(error)
        return str(lag) if lag and lag.versions else None

    def stop(self) -> None:
        """Waits at most a second, since the mirror is safe to interrupt at any point."""
        self._stopped = True
        self.wake()
        self._thread.join(1)

    def _run(self) -> None:
        warned = False
        while not self._stopped:
            requested, lag, problem = self._wakes_requested, None, None
            try:
                lag = self._mirror.advance(skip_backoff=False, step=lambda: not self._stopped)
            except Error as error:
                problem = self._unknown(error)
            # A short command warns when it ends. A long one has to warn earlier.
            is_late = lag is not None and lag.seconds > 60
            if is_late and not warned and self._wakes_handled:
                logger.warning("%s", lag)
            warned = is_late and bool(self._wakes_handled)
            with self._changed:
                self._wakes_handled, self._lag, self._problem = requested, lag, problem
                self._changed.notify_all()
                if self._wakes_requested == requested:
                    due_in = lag.due_in if lag else None
                    self._changed.wait(
                        _POLL_INTERVAL if due_in is None else min(due_in + 0.002, _POLL_INTERVAL)
                    )

    def _unknown(self, error: Error) -> str:
        return f"readers of {self._mirror.store} may be behind: {error}"
