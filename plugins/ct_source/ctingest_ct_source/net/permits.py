"""Permits to start a request. The driver grants them to all workers, so they share one limit."""

import math
from dataclasses import dataclass

import trio

from ctingest import Driver
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter

# Refusals of two logs this close together are attributed to a limit on their host.
_SHARED_LIMIT_WINDOW = 5.0
# While a log has no limit, a worker needs a new permit only this often.
_UNLIMITED_GRANT = 0.25


class Host:
    """What the logs of one host share, since operators often limit them together."""

    def __init__(self, max_pause: float) -> None:
        self.rate_limiter = AdaptiveRateLimiter(max_pause)
        self.busy: set[object] = set()
        self._refused: dict[Permits, float] = {}

    def refused(self, log: "Permits", began: float, retry_after: float | None) -> None:
        now = self._refused[log] = trio.current_time()
        # One log's refusals alone must not slow the host's other logs.
        if sum(now - time < _SHARED_LIMIT_WINDOW for time in self._refused.values()) > 1:
            self.rate_limiter.refused(began, retry_after)


@dataclass(frozen=True)
class Outcomes:
    """When some of a worker's requests began, by the driver's clock."""

    served: list[float]
    refused: float | None = None
    retry_after: float | None = None


@dataclass(frozen=True)
class Grant:
    now: float
    valid_for: float


class Permits:
    """On the driver: a log's rate limiter, and its host's."""

    def __init__(self, host: Host, rate_limiter: AdaptiveRateLimiter) -> None:
        self._host, self._rate_limiter = host, rate_limiter

    async def acquire(self) -> None:
        await self._rate_limiter.acquire()
        await self._host.rate_limiter.acquire()

    def served(self, began: float) -> None:
        self._rate_limiter.served(began)
        self._host.rate_limiter.served(began)

    def refused(self, began: float, retry_after: float | None) -> None:
        self._rate_limiter.refused(began, retry_after)
        self._host.refused(self, began, retry_after)

    def record(self, outcomes: Outcomes) -> None:
        for began in outcomes.served:
            self.served(began)
        if outcomes.refused is not None:
            self.refused(outcomes.refused, outcomes.retry_after)

    async def grant(self, outcomes: Outcomes) -> Grant:
        self.record(outcomes)
        await self.acquire()
        is_unlimited = self._rate_limiter.rate == self._host.rate_limiter.rate == math.inf
        return Grant(trio.current_time(), _UNLIMITED_GRANT if is_unlimited else 0)


class RemotePermits:
    """On a worker: a proxy for the driver's `Permits`."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._asking = driver, trio.Lock()
        self._valid_until, self._clock_offset = -math.inf, 0.0
        self._served: list[float] = []

    async def acquire(self) -> None:
        async with self._asking:
            if trio.current_time() >= self._valid_until:
                grant = await self._driver.ask(Outcomes(self._take_unreported()))
                now = trio.current_time()
                self._valid_until, self._clock_offset = now + grant.valid_for, grant.now - now

    def served(self, began: float) -> None:
        self._served.append(began + self._clock_offset)
        if trio.current_time() >= self._valid_until:
            self._driver.tell(Outcomes(self._take_unreported()))

    def refused(self, began: float, retry_after: float | None) -> None:
        self._valid_until = -math.inf
        self._driver.tell(
            Outcomes(self._take_unreported(), began + self._clock_offset, retry_after)
        )

    def _take_unreported(self) -> list[float]:
        served, self._served = self._served, []
        return served
