"""When a request may start. The driver decides for all workers, so that they find one limit."""

import math
from dataclasses import dataclass

import trio

from ctingest import Driver
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter

# Refusals of two logs this close together are taken to be the host's.
_SAME_CAUSE = 5.0
# While a log has no limit, a worker asks only this often.
_FREE_FOR = 0.25


class Host:
    """What the logs of one host share, since operators often limit them together."""

    def __init__(self, longest_pause: float) -> None:
        self.pace = AdaptiveRateLimiter(longest_pause)
        self.busy: set[object] = set()
        self._refused: dict[Permits, float] = {}

    def refused(self, log: "Permits", began: float, retry_after: float | None) -> None:
        now = self._refused[log] = trio.current_time()
        # One log's refusals alone must not hold up its neighbours.
        if sum(now - time < _SAME_CAUSE for time in self._refused.values()) > 1:
            self.pace.refused(began, retry_after)


@dataclass(frozen=True)
class Outcomes:
    """When some of a worker's requests began, by the driver's clock."""

    served: list[float]
    refused: float | None = None
    retry_after: float | None = None


@dataclass(frozen=True)
class Grant:
    now: float
    free_for: float


class Permits:
    """On the driver: the pace of a log, and that of its host."""

    def __init__(self, host: Host, pace: AdaptiveRateLimiter) -> None:
        self._host, self._pace = host, pace

    async def take(self) -> None:
        await self._pace.turn()
        await self._host.pace.turn()

    def served(self, began: float) -> None:
        self._pace.served(began)
        self._host.pace.served(began)

    def refused(self, began: float, retry_after: float | None) -> None:
        self._pace.refused(began, retry_after)
        self._host.refused(self, began, retry_after)

    def hear(self, outcomes: Outcomes) -> None:
        for began in outcomes.served:
            self.served(began)
        if outcomes.refused is not None:
            self.refused(outcomes.refused, outcomes.retry_after)

    async def grant(self, outcomes: Outcomes) -> Grant:
        self.hear(outcomes)
        await self.take()
        is_free = self._pace.rate == self._host.pace.rate == math.inf
        return Grant(trio.current_time(), _FREE_FOR if is_free else 0)


class RemotePermits:
    """On a worker: the driver's `Permits`, from afar."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._asking = driver, trio.Lock()
        self._free_until, self._skew = -math.inf, 0.0
        self._served: list[float] = []

    async def take(self) -> None:
        async with self._asking:
            if trio.current_time() >= self._free_until:
                grant = await self._driver.ask(Outcomes(self._untold()))
                now = trio.current_time()
                self._free_until, self._skew = now + grant.free_for, grant.now - now

    def served(self, began: float) -> None:
        self._served.append(began + self._skew)
        if trio.current_time() >= self._free_until:
            self._driver.tell(Outcomes(self._untold()))

    def refused(self, began: float, retry_after: float | None) -> None:
        self._free_until = -math.inf
        self._driver.tell(Outcomes(self._untold(), began + self._skew, retry_after))

    def _untold(self) -> list[float]:
        served, self._served = self._served, []
        return served
