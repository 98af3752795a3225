"""A thread that mirrors a table while a command writes it."""

import logging
import math
import threading
import time

from ctingest import Error
from ctingest_catalog.mirror.mirror import Lag, Mirror

logger = logging.getLogger("ctingest.catalog")

# Other processes commit too, and put dead letters back.
_POLL = 2.0


class MirrorThread:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._stopped, self._gave_up_at = False, -math.inf
        self._lag: Lag | None = None
        self._trouble: str | None = None
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()

    def drain(self, seconds: float) -> str | None:
        """Wait for all that is committed to be mirrored. If it is not, say why."""
        # A command may ask several times as it ends, and should wait for one outage only once.
        began = time.monotonic()
        is_hopeless = began < self._gave_up_at + _POLL
        if (behind := self._wait(began if is_hopeless else began + seconds)) and not is_hopeless:
            self._gave_up_at = time.monotonic()
        return behind

    def _wait(self, deadline: float) -> str | None:
        self.wake()
        with self._changed:
            while (left := deadline - time.monotonic()) > 0:
                if self._answered == self._asked:
                    if self._trouble:
                        return self._trouble
                    if not (self._lag and self._lag.versions):
                        return None
                    if self._lag.due_in is None or self._lag.due_in > left:
                        return str(self._lag)
                self._changed.wait(min(left, _POLL))
        try:
            lag = self._mirror.lag()
        except Error as error:
            return self._unknown(error)
        return str(lag) if lag and lag.versions else None

    def stop(self) -> None:
        """A store that does not answer is not waited for. The thread is as safe to kill as any."""
        self._stopped = True
        self.wake()
        self._thread.join(1)

    def _run(self) -> None:
        warned = False
        while not self._stopped:
            asked, lag, trouble = self._asked, None, None
            try:
                lag = self._mirror.advance(at_once=False, step=lambda: not self._stopped)
            except Error as error:
                trouble = self._unknown(error)
            # A short command speaks at its end. A long one should not wait for that.
            is_late = lag is not None and lag.seconds > 60
            if is_late and not warned and self._answered:
                logger.warning("%s", lag)
            warned = is_late and bool(self._answered)
            with self._changed:
                self._answered, self._lag, self._trouble = asked, lag, trouble
                self._changed.notify_all()
                if self._asked == asked:
                    due_in = lag.due_in if lag else None
                    self._changed.wait(_POLL if due_in is None else min(due_in + 0.002, _POLL))

    def _unknown(self, error: Error) -> str:
        return f"readers of {self._mirror.store} may be behind: {error}"
