"""The adaptive limit on concurrent requests to a log. Every request and retry goes through it."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.net.permits import Host, Permits, RemotePermits
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter

MAX_CONNECTIONS = 32

_FIRST_WINDOW = 4
_HOST_CONNECTIONS = 64
# More requests in flight than this rate needs would only queue.
_USEFUL_RATE = 400
_BYTES_IN_FLIGHT = 64 << 20


class ConcurrencyLimiter:
    """A window of requests in flight, which grows while the log keeps up. Each needs a permit."""

    def __init__(
        self, host: Host, rate_limiter: AdaptiveRateLimiter, connections: int = MAX_CONNECTIONS
    ) -> None:
        self.permits: Permits | RemotePermits = Permits(host, rate_limiter)
        self._host, self._connections, self._fraction = host, connections, 1.0
        self._window = float(min(_FIRST_WINDOW, connections))
        self._slots = trio.CapacityLimiter(int(self._window))
        self._fastest = math.inf
        self._shrunk_at = -math.inf
        self._reply_bytes = 1.0

    async def wait_for_slot(self) -> None:
        """Wait until another request would not have to queue."""
        async with self._slots:
            pass

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        async with self._slots:
            self._host.busy.add(self)
            try:
                await self.permits.acquire()
                began = trio.current_time()
                yield
            except FetchError as error:
                self._failed(began, error)
                raise
            else:
                self.permits.served(began)
            finally:
                if self._slots.borrowed_tokens == 1:
                    self._host.busy.discard(self)

    def record_reply(self, seconds: float, size: int) -> None:
        """Adapt the window to one good reply."""
        self._reply_bytes = max(size, self._reply_bytes * 0.9)
        # The best time is forgotten slowly, or one small reply would make all others look late.
        self._fastest = min(seconds, self._fastest * 1.02)
        if seconds > 2 * self._fastest + 0.25:
            self._resize(self._window - 0.5)  # requests are queueing somewhere
        elif self._slots.statistics().tasks_waiting or not self._slots.available_tokens:
            self._resize(self._window + 0.25)

    def share(self, fraction: float) -> None:
        """Use only this fraction of the connections. Other workers have the rest."""
        scale, self._fraction = fraction / self._fraction, fraction
        self._resize(self._window * scale)

    def _failed(self, began: float, error: FetchError) -> None:
        if error.kind is FetchErrorKind.THROTTLED:
            self.permits.refused(began, error.retry_after)
        if (
            error.kind in (FetchErrorKind.THROTTLED, FetchErrorKind.UNREACHABLE)
            and began > self._shrunk_at
        ):
            self._shrunk_at = trio.current_time()
            self._resize(self._window * 0.7)

    def _resize(self, window: float) -> None:
        our_share = max(self._connections * self._fraction, 1)
        host_share = _HOST_CONNECTIONS * self._fraction / max(len(self._host.busy), 1)
        useful = _FIRST_WINDOW + _USEFUL_RATE * self._fastest
        limit = min(our_share, host_share, useful, _BYTES_IN_FLIGHT / self._reply_bytes)
        self._window = max(min(window, limit), min(2, our_share))
        self._slots.total_tokens = int(self._window)
