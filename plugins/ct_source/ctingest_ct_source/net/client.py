"""Requests to one log: one attempt, or attempts until patience runs out."""

import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.net.concurrency import ConcurrencyLimiter
from ctingest_ct_source.net.http import FetchError, FetchErrorKind, Timeout

logger = logging.getLogger("ctingest.ct")

T = TypeVar("T")

_FEWEST_TRIES = 3
_FAILED_PROOFS, _SHORT_REST = 24, 0.5
# How surely a failure says that the log has no such proof. Some answer 500 for an unknown hash.
_DENIAL = {
    FetchErrorKind.ABSENT: 1,
    FetchErrorKind.REJECTED: 1,
    FetchErrorKind.MALFORMED: 0.5,
    FetchErrorKind.UNREACHABLE: 0.5,
    FetchErrorKind.THROTTLED: 0,
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0


class Retries:
    """Backoff for one request. It runs out after a few tries and `seconds` of failing."""

    def __init__(self, seconds: float) -> None:
        self.failures = 0
        self._seconds = seconds
        self._deadline: float | None = None

    async def wait(self, failure: FetchError) -> None:
        """Pause before the next try, or raise the failure if there is to be none."""
        now = trio.current_time()
        self._deadline = self._deadline or now + self._seconds
        self.failures += 1
        if now >= self._deadline and self.failures >= _FEWEST_TRIES:
            raise failure
        pause = min(_FIRST_PAUSE * 2 ** min(self.failures, 10), _LONGEST_PAUSE)
        pause = min(pause * random.uniform(0.5, 1), max(self._deadline - now, _FIRST_PAUSE))
        await trio.sleep(pause)


class LogClient:
    def __init__(
        self,
        url: str,
        get: Callable[[str], Awaitable[bytes]],
        budget: ConcurrencyLimiter,
        retry_for: float,
        *,
        strict: bool,
    ) -> None:
        self.url, self.budget, self.retry_for = url, budget, retry_for
        self._get, self._strict = get, strict
        self.outcomes: Counter[str] = Counter()
        self._resting_until = 0.0
        self._gives_proofs = False
        self._failed_proofs = 0

    async def ask(self, path: str, parse: Callable[[bytes], T]) -> T:
        """One attempt. A reply that does not parse is a failure like any other."""
        try:
            async with self.budget.request():
                began = trio.current_time()
                body = await self._get(path)
                self.budget.took(trio.current_time() - began, len(body))
            try:
                found = parse(body)
            except Malformed as error:
                raise FetchError(FetchErrorKind.MALFORMED, f"the reply {error}") from None
        except FetchError as failure:
            logger.debug("%s/%s: %s", self.url, path, failure)
            self.outcomes[failure.fault.value] += 1
            raise
        self.outcomes["ok"] += 1
        return found

    async def retry(
        self, attempt: Callable[[], Awaitable[T]], seconds: float, *, denials: int | None = None
    ) -> T:
        """Try for `seconds`, or until the log has denied `denials` times that it has the thing."""
        patience = Retries(seconds)
        while True:
            try:
                return await attempt()
            except FetchError as failure:
                if denials is not None and failure.fault in (
                    FetchErrorKind.ABSENT,
                    FetchErrorKind.REJECTED,
                ):
                    denials -= 1
                    if denials == 0:
                        raise
                await patience.wait(failure)

    async def proof(self, attempt: Callable[[], Awaitable[T]], *, denials: float) -> T | None:
        """Some part of a proof, or None if the log will not give it."""
        patience = Retries(self.proof_patience)
        while not self.is_resting:
            try:
                found = await attempt()
            except FetchError as failure:
                denials -= _DENIAL[failure.fault]
                # From a log that gives proofs, a 404 is an answer: it has no such leaf.
                self._failed_proofs += not (
                    self._gives_proofs and failure.fault is FetchErrorKind.ABSENT
                )
                if self._failed_proofs >= _FAILED_PROOFS or isinstance(failure, Timeout):
                    self._failed_proofs = 0
                    self.rest(_SHORT_REST)
                if denials <= 0 or await _ran_out(patience, failure):
                    break
            else:
                self._failed_proofs, self._gives_proofs = 0, True
                return found
        return None

    @property
    def proof_patience(self) -> float:
        """Long enough for a replica to catch up, unless nothing may be stored without a proof."""
        return self.retry_for if self._strict else min(self.retry_for, 4)

    def rest(self, seconds: float) -> float:
        """Ask for no proof for a while, so that a log which gives none is not flooded."""
        self._resting_until = trio.current_time() + seconds
        return self._resting_until

    @property
    def is_resting(self) -> bool:
        return trio.current_time() < self._resting_until


async def _ran_out(patience: Retries, failure: FetchError) -> bool:
    try:
        await patience.wait(failure)
    except FetchError:
        return True
    return False
