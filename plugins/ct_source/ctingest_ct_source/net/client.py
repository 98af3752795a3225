"""Requests to one log: one attempt, or retries with backoff."""

import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ctingest import Backoff, Retries
from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.net.concurrency import ConcurrencyLimiter
from ctingest_ct_source.net.forbidden import ForbiddenPaths
from ctingest_ct_source.net.http import FetchError, FetchErrorKind, Timeout
from ctingest_ct_source.net.memory import LogMemory

logger = logging.getLogger("ctingest.ct")

T = TypeVar("T")
Get = Callable[[str, float], Awaitable[bytes]]
"""Fetches a path, within a fraction of the usual timeout."""

_MIN_ATTEMPTS = 3
_MAX_FAILED_PROOFS, _PROOF_PAUSE = 24, 0.5
# How strongly an error suggests that the log lacks a proof. Some answer 500 for an unknown hash.
_DENIAL_WEIGHT = {
    FetchErrorKind.ABSENT: 1,
    FetchErrorKind.REJECTED: 1,
    FetchErrorKind.MALFORMED: 0.5,
    FetchErrorKind.UNREACHABLE: 0.5,
    FetchErrorKind.THROTTLED: 0,
}
_BACKOFF = Backoff(0.1, 10, jitter=(0.5, 1))
# What can also be had another way is not worth the whole timeout.
_OPTIONAL_TIMEOUT_SHARE = 1 / 3


def retries_for(seconds: float, max_attempts: float = math.inf) -> Retries:
    """The retries of one request. They end after a few attempts and `seconds` of failures."""
    return Retries(_BACKOFF, seconds, min_attempts=_MIN_ATTEMPTS, max_attempts=max_attempts)


async def retry(
    attempt: Callable[[], Awaitable[T]], seconds: float, *, denials: int | None = None
) -> T:
    """Retry for `seconds`, or until the log has said `denials` times that it lacks the item."""
    retries = retries_for(seconds)
    while True:
        try:
            return await attempt()
        except FetchError as error:
            if denials is not None and _DENIAL_WEIGHT[error.kind] == 1:
                denials -= 1
                if denials == 0:
                    raise
            if not await retries.wait_async():
                raise


class LogClient:
    def __init__(
        self,
        url: str,
        get: Get,
        limiter: ConcurrencyLimiter,
        memory: LogMemory,
        retry_for: float,
        *,
        strict: bool,
    ) -> None:
        self.url, self.limiter, self.retry_for = url, limiter, retry_for
        self.memory = memory
        self._get, self._strict = get, strict
        self.outcomes: Counter[str] = Counter()
        self._proofs_paused_until = 0.0
        self.gives_proofs = False
        self._failed_proofs = 0
        self._forbidden = ForbiddenPaths()

    async def request(
        self, path: str, parse: Callable[[bytes], T], *, must_exist: bool, timeout_share: float = 1
    ) -> T:
        """One attempt. A reply that does not parse is a failure like any other."""
        try:
            async with self.limiter.request():
                began = trio.current_time()
                body = await self._body_of(path, must_exist, timeout_share)
                self.limiter.record_reply(trio.current_time() - began, len(body))
            found = parse(body)
        except Malformed as error:
            failure = FetchError(FetchErrorKind.MALFORMED, f"the reply {error}")
        except FetchError as error:
            failure = error
        else:
            self.outcomes["ok"] += 1
            return found
        logger.debug("%s/%s: %s", self.url, path, failure)
        self.outcomes[failure.kind.value] += 1
        # The error is kept until the next attempt, so it must not lead to the reply's bytes.
        body, failure.__cause__, failure.__context__ = b"", None, None
        raise failure.with_traceback(None)

    async def request_optional(self, path: str, parse: Callable[[bytes], T]) -> T | None:
        """Request what the log need not serve. Only a refusal of our rate is tried again."""
        for _ in range(_MIN_ATTEMPTS):
            try:
                return await self.request(
                    path, parse, must_exist=False, timeout_share=_OPTIONAL_TIMEOUT_SHARE
                )
            except FetchError as error:
                if error.kind is not FetchErrorKind.THROTTLED:
                    break
        return None

    async def probe(self, path: str, parse: Callable[[bytes], T]) -> T | None:
        """One attempt at what most logs lack. It takes no slot, and its failure changes nothing."""
        await self.limiter.permits.acquire()
        try:
            return parse(await self._get(path, _OPTIONAL_TIMEOUT_SHARE))
        except (FetchError, Malformed):
            return None

    async def wait_for_room(self) -> None:
        """Wait until a request for entries would not have to queue."""
        await self.memory.wait_for_pages()
        await self.limiter.wait_for_slot()

    async def proof(self, attempt: Callable[[], Awaitable[T]], *, denials: float) -> T | None:
        """Request part of a proof, with retries. None if the log does not serve it."""
        retries = retries_for(self.proof_timeout)
        while not self.proofs_are_paused:
            try:
                found = await attempt()
            except FetchError as error:
                denials -= _DENIAL_WEIGHT[error.kind]
                # From a log that gives proofs, a 404 is an answer: it has no such leaf.
                if not (self.gives_proofs and error.kind is FetchErrorKind.ABSENT):
                    self._failed_proofs += 1
                if self._failed_proofs >= _MAX_FAILED_PROOFS or isinstance(error, Timeout):
                    self._failed_proofs = 0
                    self.pause_proofs(_PROOF_PAUSE)
                if denials <= 0 or not await retries.wait_async():
                    break
            else:
                self._failed_proofs, self.gives_proofs = 0, True
                return found
        return None

    @property
    def has_answered(self) -> bool:
        """Whether any request has succeeded. If so, the URL is a log, and must serve a head."""
        return self.outcomes["ok"] > 0

    @property
    def proof_timeout(self) -> float:
        """Long enough for a replica to catch up, unless nothing may be stored without a proof."""
        return self.retry_for if self._strict else min(self.retry_for, 4)

    def pause_proofs(self, seconds: float) -> float:
        """Request no proof for a while, so as not to flood a log that serves none."""
        self._proofs_paused_until = trio.current_time() + seconds
        return self._proofs_paused_until

    @property
    def proofs_are_paused(self) -> bool:
        return trio.current_time() < self._proofs_paused_until

    async def _body_of(self, path: str, must_exist: bool, timeout_share: float) -> bytes:
        try:
            body = await self._get(path, timeout_share)
        except FetchError as error:
            if error.status == 403 and must_exist and self._forbidden.is_throttling(path):
                error.kind = FetchErrorKind.THROTTLED
            raise
        self._forbidden.served(path)
        return body
