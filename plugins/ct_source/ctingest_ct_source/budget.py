"""How hard a log may be asked. Every request and every retry draws on its budget."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ctingest_ct_source.http import Failure, Fault

_IN_FLIGHT = 8


class Budget:
    def __init__(self, longest_pause: float) -> None:
        self._slots = trio.CapacityLimiter(_IN_FLIGHT)
        self._longest_pause = longest_pause
        self._paused_until = 0.0

    async def room(self) -> None:
        """Wait until another request would not have to queue."""
        async with self._slots:
            pass

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        async with self._slots:
            while (pause := self._paused_until - trio.current_time()) > 0:  # noqa: ASYNC110
                await trio.sleep(pause)
            try:
                yield
            except Failure as failure:
                if failure.fault is Fault.THROTTLED:
                    pause = min(max(failure.retry_after or 0, 0.1), self._longest_pause)
                    self._paused_until = trio.current_time() + pause * random.uniform(1, 1.1)
                raise
