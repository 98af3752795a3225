"""How long to wait before another attempt."""

import math
import random
import time
from dataclasses import dataclass

# A delay is shortened to end at the deadline, but not to less than this.
_SHORTEST_LAST_DELAY = 0.05


@dataclass(frozen=True)
class Backoff:
    """Delays, in seconds, that start at `first` and double up to `longest`."""

    first: float
    """The delay after the first failure."""
    longest: float
    """The limit on the delay, before jitter."""
    jitter: tuple[float, float] | None = None
    """If given, each delay is multiplied by a random factor from this range."""

    def delay(self, failures: int) -> float:
        """How long to wait after this many failures in a row. With none, it is 0."""
        if failures <= 0:
            return 0.0
        delay = min(self.first * 2.0 ** min(failures - 1, 64), self.longest)
        return delay * random.uniform(*self.jitter) if self.jitter else delay


class Retries:
    """The retries of one call. After each failure, wait, and try again if that returns True.

    They end after `max_attempts`, or once `seconds` have passed and `min_attempts` were made. The
    seconds count from `since`, by the clock of the wait that is used, or else from the first wait.
    """

    def __init__(
        self,
        backoff: Backoff,
        seconds: float = math.inf,
        *,
        since: float | None = None,
        min_attempts: int = 1,
        max_attempts: float = math.inf,
    ) -> None:
        self.failures = 0
        self._backoff, self._seconds, self._since = backoff, seconds, since
        self._min_attempts, self._max_attempts = min_attempts, max_attempts

    def wait(self) -> bool:
        """Block until the next attempt is due, by `time.monotonic`. False if there is none."""
        if (delay := self._next_delay(time.monotonic())) is not None:
            time.sleep(delay)
        return delay is not None

    async def wait_async(self) -> bool:
        """The same, by trio's clock."""
        import trio  # Importing `ctingest` has to be quick.

        if (delay := self._next_delay(trio.current_time())) is not None:
            await trio.sleep(delay)
        return delay is not None

    def _next_delay(self, now: float) -> float | None:
        self.failures += 1
        self._since = now if self._since is None else self._since
        left = self._since + self._seconds - now
        is_too_late = left <= 0 and self.failures >= self._min_attempts
        if is_too_late or self.failures >= self._max_attempts:
            return None
        return min(self._backoff.delay(self.failures), max(left, _SHORTEST_LAST_DELAY))
