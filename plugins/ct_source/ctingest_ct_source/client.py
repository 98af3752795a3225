"""Requests to one log: one attempt, or attempts until patience runs out."""

import logging
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ctingest_ct_source.budget import Budget
from ctingest_ct_source.entries import Malformed
from ctingest_ct_source.http import Failure, Fault

logger = logging.getLogger("ctingest.ct")

T = TypeVar("T")

_FEWEST_TRIES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0


class Patience:
    """Backoff for one request. It runs out after a few tries and `seconds` of failing."""

    def __init__(self, seconds: float) -> None:
        self.failures = 0
        self._seconds = seconds
        self._deadline: float | None = None

    async def wait(self, failure: Failure) -> None:
        """Pause before the next try, or raise the failure if there is to be none."""
        now = trio.current_time()
        self._deadline = self._deadline or now + self._seconds
        self.failures += 1
        if now >= self._deadline and self.failures >= _FEWEST_TRIES:
            raise failure
        pause = min(_FIRST_PAUSE * 2 ** min(self.failures, 10), _LONGEST_PAUSE)
        pause = min(pause * random.uniform(0.5, 1), max(self._deadline - now, _FIRST_PAUSE))
        await trio.sleep(pause)


class Client:
    def __init__(
        self, url: str, get: Callable[[str], Awaitable[bytes]], budget: Budget, retry_for: float
    ) -> None:
        self.url, self.budget, self.retry_for = url, budget, retry_for
        self._get = get

    async def ask(self, path: str, parse: Callable[[bytes], T]) -> T:
        """One attempt. A reply that does not parse is a failure like any other."""
        try:
            async with self.budget.request():
                body = await self._get(f"{self.url}/{path}")
            try:
                return parse(body)
            except Malformed as error:
                raise Failure(Fault.GARBLED, f"the reply {error}") from None
        except Failure as failure:
            logger.debug("%s/%s: %s", self.url, path, failure)
            raise

    async def insist(
        self, attempt: Callable[[], Awaitable[T]], seconds: float, *, denials: int | None = None
    ) -> T:
        """Try for `seconds`, or until the log has denied `denials` times that it has the thing."""
        patience = Patience(seconds)
        while True:
            try:
                return await attempt()
            except Failure as failure:
                if denials is not None and failure.fault in (Fault.ABSENT, Fault.REJECTED):
                    denials -= 1
                    if denials == 0:
                        raise
                await patience.wait(failure)
