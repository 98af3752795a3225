"""Exponential backoff."""

import random
from dataclasses import dataclass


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
