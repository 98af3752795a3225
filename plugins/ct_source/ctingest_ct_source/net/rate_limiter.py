"""The adaptive rate limit: it finds a server's limit from its 429s, and obeys Retry-After."""

import math
import random
from collections import deque
from itertools import pairwise

import trio

from ctingest import Backoff

_MIN_PAUSE = Backoff(0.25, 256)
_SLOWDOWN = 0.12
# After a slowdown, the rate returns to the refused one over this long, or this many replies.
_RETURN_SECONDS, _RETURN_REPLIES = 10, 100
_MIN_SAMPLE, _STABLE_SAMPLE = 10, 75
_FIRST_RECOVERY_SCALE = 0.04
_FIRST_RATE = 4
# The share of the server's burst that may be used to make up for requests that started late.
_CATCH_UP_SHARE = 0.75
_MAX_USELESS_SLOWDOWNS = 5
_MIN_RATE = 1 / 60
_UNLIMITED_ABOVE = 2000


class AdaptiveRateLimiter:
    """Spaces requests out. The only limit is `max_rate` until the server refuses one.

    The rate then climbs quickly to a second refusal, which marks the limit. From there it follows
    a cubic curve, as TCP does: it drops a little, stays under the limit, and later probes higher.
    Requests that start late, as on a busy processor, are made up for within the server's burst.
    """

    def __init__(self, max_pause: float, max_rate: float = math.inf) -> None:
        self._max_rate = max_rate
        self._max_pause = max_pause
        self._rate = math.inf
        self._limit: float | None = None
        self._recovery_scale = 1.0
        self._catch_up = 0.0  # how many late requests may start together
        self._queue = trio.Lock()
        self._last_start = self._scheduled = self._paused_until = self._slowed_at = -math.inf
        self._recent: deque[float] = deque(maxlen=_UNLIMITED_ABOVE)
        self._refusals: deque[float] = deque(maxlen=_MAX_USELESS_SLOWDOWNS)
        self._served = self._slowdowns = self._refusals_in_a_row = self._burst = 0

    @property
    def rate(self) -> float:
        return min(self._rate, self._max_rate)

    async def acquire(self) -> None:
        """Wait until the next request may start."""
        if self._due() > trio.current_time() or self._queue.locked():
            async with self._queue:
                # A refusal can move the time while we sleep.
                while self._due() > trio.current_time():  # noqa: ASYNC110
                    await trio.sleep_until(self._due())
        self._last_start = trio.current_time()
        # The next start counts from when this one was due, or each late wake-up would be lost.
        most_behind = self._catch_up / self._rate
        self._scheduled = max(self._scheduled + 1 / self._rate, self._last_start - most_behind)

    def served(self, began: float) -> None:
        self._recent.append(began)
        if began < self._slowed_at:
            if len(self._refusals) == 1:
                self._burst += 1  # it was in flight at the first refusal
            return
        self._served, self._refusals_in_a_row = self._served + 1, 0
        if self._limit is None:
            self._rate += min(1, self._rate / 4)
        else:
            self._rate = self._limit * (1 + _SLOWDOWN * (self._progress - 1) ** 3)
            if self._progress > 2:
                self._limit = None  # the limit was not real, or has been lifted
        if self._rate > _UNLIMITED_ABOVE:
            self._rate, self._limit = math.inf, None

    def refused(self, began: float, retry_after: float | None) -> None:
        """Pause all requests for `retry_after` seconds, within bounds, and lower the rate."""
        now = trio.current_time()
        # Requests that were already in flight tell nothing new about the rate.
        is_news = began > self._slowed_at
        pause = max(retry_after or 0, _MIN_PAUSE.delay(max(self._refusals_in_a_row + is_news, 1)))
        pause = min(pause, self._max_pause)
        self._paused_until = max(self._paused_until, now + pause * random.uniform(1, 1.05))
        if not is_news:
            return
        if self._served or self._rate == math.inf:
            self._slow_down(began)
            self._refusals.append(began)
        self._slowed_at, self._served, self._refusals_in_a_row = now, 0, self._refusals_in_a_row + 1

    @property
    def _progress(self) -> float:
        """How far the rate has recovered since the last slowdown: at 1, it is at the limit."""
        if self._limit is None:
            return 0
        return (
            self._served
            / self._recovery_scale
            / max(self._limit * _RETURN_SECONDS, _RETURN_REPLIES)
        )

    def _slow_down(self, now: float) -> None:
        # A limit found from a few replies may be chance. Each time that it is confirmed, we
        # wait longer before trying a higher rate.
        confirmed = self._served >= 3 and self._progress > 0.3
        if self._served >= (_MIN_SAMPLE if confirmed else _STABLE_SAMPLE):
            self._slowdowns = 0
        elif not confirmed:
            self._slowdowns += 1
        initial = _FIRST_RECOVERY_SCALE if self._served < _MIN_SAMPLE else 1
        self._recovery_scale = min(self._recovery_scale * 3, 1) if confirmed else initial
        if self._rate == math.inf:
            self._burst = max(sum(now - time < 1 for time in self._recent), 1)
            self._rate, self._slowdowns = max(self._burst, _FIRST_RATE), 0
            self._refusals.clear()
            self._catch_up = 0
        elif self._slowdowns >= _MAX_USELESS_SLOWDOWNS:
            # Slowing down has not helped, so these refusals are not about our rate. Start over.
            self._rate, self._limit = math.inf, None
        else:
            if len(self._refusals) == 1:
                self._catch_up = self._largest_burst() * _CATCH_UP_SHARE
            elif not confirmed:
                self._catch_up /= 2  # catching up may be what was refused
            # The limit lies between what the server has been seen to sustain and what it refused.
            sustained = min(self._sustained(now), self.rate)
            self._limit = max(min((sustained + self.rate) / 2, sustained * 1.2), _MIN_RATE)
            self._rate = self._limit * (1 - _SLOWDOWN)

    def _sustained(self, now: float) -> float:
        """The best rate served up to now, not counting what the server allowed as a burst."""
        times = [time for time in self._recent if self._refusals[0] < time < now]
        # At a refusal, the allowance is known to have been used up.
        rates = [sum(time > since for time in times) / (now - since) for since in self._refusals]
        rates += [(len(times) - n - self._burst) / (now - time) for n, time in enumerate(times)]
        return max(rates)

    def _largest_burst(self) -> float:
        """The most requests that the server has served ahead of the present rate."""
        largest = ahead = 0.0
        for earlier, later in pairwise(sorted(self._recent)):
            ahead = max(ahead + 1 - (later - earlier) * self.rate, 0)
            largest = max(largest, ahead)
        return largest

    def _due(self) -> float:
        # Catching up never exceeds `max_rate`, and after a refusal it waits for a good reply.
        fastest = self._max_rate if self._served else self.rate
        earliest = max(self._last_start + 1 / fastest, self._paused_until)
        return max(self._scheduled + 1 / self._rate, earliest)
