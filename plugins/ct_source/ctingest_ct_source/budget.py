"""How hard a log may be asked. Every request and every retry draws on its budget."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio

from ctingest_ct_source.http import Failure, Fault
from ctingest_ct_source.pace import Pace

MOST_CONNECTIONS = 32

_FIRST_WINDOW = 4
_HOST_CONNECTIONS = 64
# More requests in flight than this rate needs would only queue, here or there.
_USEFUL_RATE = 400
_BYTES_IN_FLIGHT = 64 << 20
# Refusals of two logs this close together are taken to be the host's.
_SAME_CAUSE = 5.0


@dataclass(frozen=True)
class Refusal:
    """A log has told one worker to slow down, which goes for all."""

    age: float
    """Seconds since the request began."""
    retry_after: float | None


class Host:
    """What the logs of one host share, since operators often limit them together."""

    def __init__(self, longest_pause: float) -> None:
        self.pace = Pace(longest_pause)
        self.busy: set[Budget] = set()
        self._refused: dict[Budget, float] = {}

    def refused(self, log: "Budget", began: float, retry_after: float | None) -> None:
        now = self._refused[log] = trio.current_time()
        # One log's refusals alone must not hold up its neighbours.
        if sum(now - time < _SAME_CAUSE for time in self._refused.values()) > 1:
            self.pace.refused(began, retry_after)


class Budget:
    """A window of requests in flight, which grows while the log keeps up, and a pace."""

    def __init__(self, host: Host, pace: Pace, connections: int = MOST_CONNECTIONS) -> None:
        self.tell: Callable[[Refusal], None] = lambda refusal: None
        self._host, self._pace, self._connections = host, pace, connections
        self._rate, self._fraction = pace.most, 1.0
        self._window = float(min(_FIRST_WINDOW, connections))
        self._slots = trio.CapacityLimiter(int(self._window))
        self._fastest = math.inf
        self._shrunk_at = -math.inf
        self._reply_bytes = 1.0

    async def room(self) -> None:
        """Wait until another request would not have to queue."""
        async with self._slots:
            pass

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        async with self._slots:
            self._host.busy.add(self)
            try:
                await self._pace.turn()
                await self._host.pace.turn()
                began = trio.current_time()
                yield
            except Failure as failure:
                self._failed(began, failure)
                raise
            else:
                self._pace.served(began)
                self._host.pace.served(began)
            finally:
                if self._slots.borrowed_tokens == 1:
                    self._host.busy.discard(self)

    def took(self, seconds: float, size: int) -> None:
        """Adapt the window to one good reply."""
        self._reply_bytes = max(size, self._reply_bytes * 0.9)
        # The best time is forgotten slowly, or one small reply would make all others look late.
        self._fastest = min(seconds, self._fastest * 1.02)
        if seconds > 2 * self._fastest + 0.25:
            self._resize(self._window - 0.5)  # requests are queueing somewhere
        elif self._slots.statistics().tasks_waiting or not self._slots.available_tokens:
            self._resize(self._window + 0.25)

    def share(self, fraction: float) -> None:
        """Leave the rest of the rate and of the connections to other workers."""
        self._fraction, self._pace.most = fraction, self._rate * fraction
        self._resize(self._window)

    def refused(self, refusal: Refusal) -> None:
        began = trio.current_time() - refusal.age
        self._pace.refused(began, refusal.retry_after)
        self._host.refused(self, began, refusal.retry_after)

    def _failed(self, began: float, failure: Failure) -> None:
        if failure.fault is Fault.THROTTLED:
            self.refused(refusal := Refusal(trio.current_time() - began, failure.retry_after))
            self.tell(refusal)
        if failure.fault in (Fault.THROTTLED, Fault.UNREACHABLE) and began > self._shrunk_at:
            self._shrunk_at = trio.current_time()
            self._resize(self._window * 0.7)

    def _resize(self, window: float) -> None:
        ours = max(self._connections * self._fraction, 1)
        of_the_host = _HOST_CONNECTIONS * self._fraction / max(len(self._host.busy), 1)
        useful = _FIRST_WINDOW + _USEFUL_RATE * self._fastest
        most = min(ours, of_the_host, useful, _BYTES_IN_FLIGHT / self._reply_bytes)
        self._window = max(min(window, most), min(2, ours))
        self._slots.total_tokens = int(self._window)
