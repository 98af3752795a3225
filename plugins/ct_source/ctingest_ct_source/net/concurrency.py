"""How hard a log may be asked. Every request and every retry draws on its budget."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.net.permits import Host, Permits, RemotePermits
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter

MOST_CONNECTIONS = 32

_FIRST_WINDOW = 4
_HOST_CONNECTIONS = 64
# More requests in flight than this rate needs would only queue, here or there.
_USEFUL_RATE = 400
_BYTES_IN_FLIGHT = 64 << 20


class ConcurrencyLimiter:
    """A window of requests in flight, which grows while the log keeps up, and a pace."""

    def __init__(
        self, host: Host, pace: AdaptiveRateLimiter, connections: int = MOST_CONNECTIONS
    ) -> None:
        self.permits: Permits | RemotePermits = Permits(host, pace)
        self._host, self._connections, self._fraction = host, connections, 1.0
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
                await self.permits.take()
                began = trio.current_time()
                yield
            except FetchError as failure:
                self._failed(began, failure)
                raise
            else:
                self.permits.served(began)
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
        """Leave the rest of the connections to other workers."""
        scale, self._fraction = fraction / self._fraction, fraction
        self._resize(self._window * scale)

    def _failed(self, began: float, failure: FetchError) -> None:
        if failure.fault is FetchErrorKind.THROTTLED:
            self.permits.refused(began, failure.retry_after)
        if (
            failure.fault in (FetchErrorKind.THROTTLED, FetchErrorKind.UNREACHABLE)
            and began > self._shrunk_at
        ):
            self._shrunk_at = trio.current_time()
            self._resize(self._window * 0.7)

    def _resize(self, window: float) -> None:
        ours = max(self._connections * self._fraction, 1)
        of_the_host = _HOST_CONNECTIONS * self._fraction / max(len(self._host.busy), 1)
        useful = _FIRST_WINDOW + _USEFUL_RATE * self._fastest
        most = min(ours, of_the_host, useful, _BYTES_IN_FLIGHT / self._reply_bytes)
        self._window = max(min(window, most), min(2, ours))
        self._slots.total_tokens = int(self._window)
