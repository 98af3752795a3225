"""Finding the rate that a server will take, from its refusals alone."""

import math
import random
from collections import deque

import trio

_SHORTEST_PAUSE = 0.25
_BACK_OFF = 0.12
# Having backed off, we come back to the rate that was refused over this long, or this many replies.
_RETURN_SECONDS, _RETURN_REPLIES = 10, 100
_TELLING_REPLIES, _CALM_REPLIES = 10, 75
_FIRST_CONFIDENCE = 0.04
_FIRST_RATE = 4
_FUTILE_CUTS = 5
_SLOWEST = 1 / 60
_AS_GOOD_AS_UNLIMITED = 2000


class AdaptiveRateLimiter:
    """Spaces requests out. There is no limit but `most` until the server refuses one.

    The rate then climbs quickly to a second refusal, which marks the limit. From there it follows
    a cubic curve, as TCP does: it drops a little, lingers under the limit, and later tries more.
    """

    def __init__(self, longest_pause: float, most: float = math.inf) -> None:
        self._most = most
        self._longest_pause = longest_pause
        self._rate = math.inf
        self._limit: float | None = None
        self._confidence = 1.0
        self._queue = trio.Lock()
        self._last_start = self._paused_until = self._cut_at = -math.inf
        self._recent: deque[float] = deque(maxlen=_AS_GOOD_AS_UNLIMITED)
        self._refusals: deque[float] = deque(maxlen=_FUTILE_CUTS)
        self._served = self._cuts = self._strikes = self._burst = 0

    @property
    def rate(self) -> float:
        return min(self._rate, self._most)

    async def turn(self) -> None:
        """Wait until the next request may start."""
        if self._due() > trio.current_time() or self._queue.locked():
            async with self._queue:
                # A refusal can move the time while we sleep.
                while self._due() > trio.current_time():  # noqa: ASYNC110
                    await trio.sleep_until(self._due())
        self._last_start = trio.current_time()

    def served(self, began: float) -> None:
        self._recent.append(began)
        if began < self._cut_at:
            if len(self._refusals) == 1:
                self._burst += 1  # it was on its way at the first refusal
            return
        self._served, self._strikes = self._served + 1, 0
        if self._limit is None:
            self._rate += min(1, self._rate / 4)
        else:
            self._rate = self._limit * (1 + _BACK_OFF * (self._progress - 1) ** 3)
            if self._progress > 2:
                self._limit = None  # it was no limit after all, or is one no longer
        if self._rate > _AS_GOOD_AS_UNLIMITED:
            self._rate, self._limit = math.inf, None

    def refused(self, began: float, retry_after: float | None) -> None:
        now = trio.current_time()
        pause = max(retry_after or 0, _SHORTEST_PAUSE * 2 ** min(self._strikes, 10))
        pause = min(pause, self._longest_pause)
        self._paused_until = max(self._paused_until, now + pause * random.uniform(1, 1.05))
        # Requests that were already on their way tell nothing new about the rate.
        if began <= self._cut_at:
            return
        if self._served or self._rate == math.inf:
            self._cut(began)
            self._refusals.append(began)
        self._cut_at, self._served, self._strikes = now, 0, self._strikes + 1

    @property
    def _progress(self) -> float:
        """How far the rate has come back since the last cut: at 1, it is at the limit again."""
        if self._limit is None:
            return 0
        return self._served / self._confidence / max(self._limit * _RETURN_SECONDS, _RETURN_REPLIES)

    def _cut(self, now: float) -> None:
        # A limit found from a few replies may be chance. We linger longer each time it holds.
        held = self._served >= 3 and self._progress > 0.3
        if self._served >= (_TELLING_REPLIES if held else _CALM_REPLIES):
            self._cuts = 0
        elif not held:
            self._cuts += 1
        doubt = _FIRST_CONFIDENCE if self._served < _TELLING_REPLIES else 1
        self._confidence = min(self._confidence * 3, 1) if held else doubt
        if self._rate == math.inf:
            self._burst = max(sum(now - time < 1 for time in self._recent), 1)
            self._rate, self._cuts = max(self._burst, _FIRST_RATE), 0
            self._refusals.clear()
        elif self._cuts >= _FUTILE_CUTS:
            # Slowing down has not helped, so these refusals are not about our rate. Start over.
            self._rate, self._limit = math.inf, None
        else:
            # The limit lies between what the server has been seen to sustain and what it refused.
            sustained = min(self._sustained(now), self.rate)
            self._limit = max(min((sustained + self.rate) / 2, sustained * 1.2), _SLOWEST)
            self._rate = self._limit * (1 - _BACK_OFF)

    def _sustained(self, now: float) -> float:
        """The best rate served up to now that an allowance for bursts cannot explain."""
        times = [time for time in self._recent if self._refusals[0] < time < now]
        # At a refusal, the allowance is known to have been used up.
        rates = [sum(time > since for time in times) / (now - since) for since in self._refusals]
        rates += [(len(times) - n - self._burst) / (now - time) for n, time in enumerate(times)]
        return max(rates)

    def _due(self) -> float:
        return max(self._last_start + 1 / self.rate, self._paused_until)
