"""Reducing windows of a sink's rows to small results, on workers if there are any."""

import pickle
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import trio

from ctingest._base.errors import Error, describe, expected_error
from ctingest._base.spans import Span
from ctingest._ingest.task import cut
from ctingest._ingest.workers.pool import warn_of_one_process
from ctingest._ingest.workers.protocol import NotPicklable, ReadTask
from ctingest._ingest.workers.remote import RemoteWorker, WorkerLost
from ctingest._ingest.workers.scheduler import WorkerScheduler
from ctingest._sink.handle import SinkHandle
from ctingest._sink.reader import Reducer, reduce
from ctingest.coverage import IndexSet

T = TypeVar("T")

# A worker is assigned to a log only once, so under one name it has one window at a time.
_ANY_LOG = ""


@dataclass
class _Outcome:
    is_known: trio.Event = field(default_factory=trio.Event)
    result: Any = None
    error: Error | None = None


class Scanner:
    """Reads some keys of a sink, a window at a time. `Job.scanner` creates it."""

    def __init__(
        self,
        sink: SinkHandle,
        keys: Mapping[str, IndexSet],
        window: int,
        workers: WorkerScheduler | None,
    ) -> None:
        self._sink, self._keys, self._window, self._workers = sink, keys, window, workers

    async def scan(
        self,
        log: str,
        columns: Sequence[str] | None,
        reducer_for: Callable[[IndexSet], Reducer[T]],
        on_result: Callable[[T], Awaitable[None]],
    ) -> None:
        """Reduce each window of a log, and pass on the results in order, up to any failure.

        `reducer_for` receives a window's indexes. Several logs can be scanned at once.
        """
        ahead: deque[_Outcome] = deque()

        async def run(spans: list[Span], outcome: _Outcome) -> None:
            wanted = IndexSet.covering(spans)
            try:
                span = Span(log, *wanted.bounds)
                outcome.result = await self._reduce(span, columns, reducer_for(wanted))
            except Error as error:
                outcome.error = error
            outcome.is_known.set()

        async def pass_on_all_but(count: int) -> None:
            while len(ahead) > count:
                await (outcome := ahead.popleft()).is_known.wait()
                if outcome.error:
                    raise outcome.error
                await on_result(outcome.result)

        try:
            async with trio.open_nursery() as nursery:
                for spans in cut(log, self._keys[log], self._window):
                    ahead.append(_Outcome())
                    nursery.start_soon(run, spans, ahead[-1])
                    # Enough that the other workers continue while one is slow.
                    await pass_on_all_but(2 * len(self._workers.slots) if self._workers else 0)
                await pass_on_all_but(0)
        except BaseExceptionGroup as errors:
            raise expected_error(errors) or errors from None

    async def _reduce(self, span: Span, columns: Sequence[str] | None, reducer: Reducer[T]) -> Any:
        if workers := self._workers:
            try:
                task = _pickled((await self._sink.defer_read(span, columns), reducer))
                return await _run_on_a_worker(workers, task)
            except NotPicklable as error:
                if self._workers:
                    warn_of_one_process(error)
                self._workers = None
        return await reduce(self._sink.read(span, columns), reducer)


def _pickled(parts: object) -> ReadTask:
    try:
        return ReadTask(pickle.dumps(parts, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        cause = f"a plugin's reader cannot be sent to workers ({describe(error)})"
        raise NotPicklable(cause) from None


async def _run_on_a_worker(workers: WorkerScheduler, task: ReadTask) -> Any:
    """If the worker dies, another starts the window again."""
    while True:
        while (worker := workers.assign(_ANY_LOG)) is None:
            await workers.wait_for_change()
        assert isinstance(worker, RemoteWorker)
        try:
            return await worker.run(task)
        except WorkerLost:
            await trio.lowlevel.checkpoint()
        finally:
            workers.release(_ANY_LOG, worker)
