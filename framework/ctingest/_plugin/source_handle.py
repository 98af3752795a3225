"""The framework's calls to a source's connection, with its results checked and its errors named."""

import math
import operator
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from ctingest._base.errors import FatalError, UsageError
from ctingest._base.spans import Span
from ctingest._contracts import optional as can
from ctingest._contracts.executor import Driver
from ctingest._contracts.hints import ConnectionHints, hints_of
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.optional import supports
from ctingest._contracts.source import Connection, Deliver, Growth, HeadTime, Source
from ctingest._plugin.guard import Guard

T = TypeVar("T")


@dataclass(frozen=True)
class SourceHandle:
    connection: Connection
    guard: Guard

    async def select(self, named: Sequence[str]) -> list[str]:
        with self.guard.calling("select()"):
            logs = await self.connection.select(named)
            if isinstance(logs, str) or not hasattr(logs, "__iter__"):
                raise self.guard.wrong_result("select()", logs, "a list of URLs")
            return [self.guard.expect(url, str, "an item from select()") for url in logs]

    async def size(self, log: str) -> int:
        with self.guard.calling("size()"):
            return operator.index(await self.connection.size(log))

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        with self.guard.calling("fetch()"):
            await self.connection.fetch(spans, deliver)

    async def index_at(self, log: str, time: datetime) -> int:
        if not supports(self.connection, can.SupportsIndexAt):
            raise UsageError("this source does not support --since", remedy="use --from or --last")
        with self.guard.calling("index_at()"):
            return int(await self.connection.index_at(log, time))

    async def growth(self, log: str) -> Growth | None:
        if not supports(self.connection, can.SupportsGrowth):
            return None
        with self.guard.calling("growth()"):
            return self.guard.expect(await self.connection.growth(log), Growth, "growth()")

    async def merge_delay(self, log: str) -> float:
        with self.guard.calling("merge_delay_of()"):
            return float(await self._hints.merge_delay_of(log))

    async def names_of(self, logs: Collection[str]) -> Mapping[str, str]:
        with self.guard.calling("names_of()"):
            return await self._hints.names_of(logs)

    def head_time(self, log: str) -> HeadTime | None:
        with self.guard.calling("head_time()"):
            return self._hints.head_time(log)

    async def stored_head_size(self, log: str, store: MetadataStore) -> int | None:
        if not supports(self.connection, can.SupportsHeads):
            return None
        with self.guard.calling("stored_head_size()"):
            return await self.connection.stored_head_size(log, store)

    async def compare_heads(
        self, log: str, ours: MetadataStore, theirs: MetadataStore, stop: int
    ) -> bool | None:
        if not supports(self.connection, can.SupportsHeads):
            return None
        with self.guard.calling("compare_heads()"):
            return await self.connection.compare_heads(log, ours, theirs, stop)

    async def final_size(self, log: str) -> int | None:
        if not supports(self.connection, can.SupportsHeads):
            return None
        with self.guard.calling("final_size()"):
            return await self.connection.final_size(log)

    def request_counts(self) -> Mapping[tuple[str, str], int]:
        with self.guard.calling("requests()"):
            return self._hints.requests()

    def max_workers(self, log: str) -> float:
        if not supports(self.connection, can.SupportsWorkers):
            return math.inf
        with self.guard.calling("max_workers()"):
            return float(self.connection.max_workers(log))

    async def worker_states(self, logs: Sequence[str]) -> dict[str, object]:
        if not supports(self.connection, can.SupportsWorkers):
            return {}
        with self.guard.calling("worker_state()"):
            return {log: await self.connection.worker_state(log) for log in logs}

    def join(self, log: str, state: object, driver: Driver) -> None:
        with self.guard.calling("join()"):
            self._require(can.SupportsWorkers).join(log, state, driver)

    def share(self, log: str, fraction: float) -> None:
        with self.guard.calling("share()"):
            self._require(can.SupportsWorkers).share(log, fraction)

    def receive(self, log: str, message: object) -> None:
        with self.guard.calling("receive()"):
            self._require(can.SupportsWorkers).receive(log, message)

    async def answer(self, log: str, question: object) -> object:
        with self.guard.calling("answer()"):
            return await self._require(can.SupportsWorkers).answer(log, question)

    @property
    def _hints(self) -> ConnectionHints:
        return hints_of(self.connection, ConnectionHints)

    def _require(self, capability: type[T]) -> T:
        if not supports(self.connection, capability):
            methods = ", ".join(f"{name}()" for name in can.methods_of(capability))
            raise FatalError("the source's connection lacks a method", remedy=f"give it {methods}")
        return self.connection


@asynccontextmanager
async def connect(
    source: Source, metadata: MetadataStore, guard: Guard
) -> AsyncIterator[SourceHandle]:
    async with AsyncExitStack() as stack:
        with guard.calling("connect()"):
            connection = await stack.enter_async_context(source.connect(metadata))
        yield SourceHandle(connection, guard)
        with guard.calling("connect()"):
            await stack.aclose()
