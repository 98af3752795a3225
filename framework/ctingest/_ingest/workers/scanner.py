"""Reducing windows of a sink's rows to small results, on workers if there are any."""

import pickle
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import trio

from ctingest._base.errors import Error, describe, expected_error
from ctingest._ingest.task import cut, cut_stripe
from ctingest._ingest.workers.pool import warn_of_one_process
from ctingest._ingest.workers.protocol import NotPicklable, ReadTask
from ctingest._ingest.workers.remote import RemoteWorker, WorkerLost
from ctingest._ingest.workers.scheduler import WorkerScheduler
from ctingest._sink.handle import SinkHandle
from ctingest._sink.reader import Reducer, StripeReducer, reduce
from ctingest.coverage import IndexSet, Keys

T = TypeVar("T")

LogReader = tuple[Callable[[IndexSet], Reducer[Any]], Callable[[Any], Awaitable[None]]]
"""The arguments `reducer_for` and `on_result` of `Scanner.scan`."""

# A worker is assigned to a log only once, so under one name it has one window at a time.
_ANY_LOG = ""
_SEPARATE_LOGS_AT_ONCE = 4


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
        for error in (await self.scan_together(columns, {log: (reducer_for, on_result)})).values():
            raise error

    async def scan_together(
        self, columns: Sequence[str] | None, readers: Mapping[str, LogReader]
    ) -> dict[str, Error]:
        """Like `scan` for each log, but rows that are stored together are read once.

        Returns the failure of each log that had one. A failed read fails all the logs in it.
        """
        errors: dict[str, Error] = {}
        limit = trio.CapacityLimiter(_SEPARATE_LOGS_AT_ONCE)

        def new_queue() -> _Queue:
            # Enough that the other workers continue while one is slow.
            ahead = 2 * len(self._workers.slots) if self._workers else 0
            return _Queue(nursery, readers, errors, ahead)

        async def submit(queue: _Queue, stripe: Keys) -> None:
            for keys in cut_stripe(stripe, self._window):
                windows = [
                    (log, own := IndexSet.covering(spans), readers[log][0](own))
                    for log in keys.keys() - errors.keys()
                    for spans in cut(log, keys[log], self._window)
                ]
                if not windows:
                    return
                reducer = StripeReducer(windows)
                await queue.add(list(reducer.keys), partial(self._reduce, reducer, columns))

        async def scan_alone(stripe: Keys) -> None:
            async with limit:
                await submit(queue := new_queue(), stripe)
                await queue.finish()

        try:
            async with trio.open_nursery() as nursery:
                shared = new_queue()
                async for stripe in self._sink.stripes({log: self._keys[log] for log in readers}):
                    if len(stripe) == 1 and all(self._keys[log] == stripe[log] for log in stripe):
                        nursery.start_soon(scan_alone, stripe)
                    else:
                        await submit(shared, stripe)
                await shared.finish()
        except BaseExceptionGroup as group:
            raise expected_error(group) or group from None
        return errors

    async def _reduce(self, reducer: StripeReducer, columns: Sequence[str] | None) -> Any:
        if workers := self._workers:
            try:
                task = _pickled((await self._sink.defer_read(reducer.keys, columns), reducer))
                return await _run_on_a_worker(workers, task)
            except NotPicklable as error:
                if self._workers:
                    warn_of_one_process(error)
                self._workers = None
        return await reduce(self._sink.read(reducer.keys, columns), reducer)


@dataclass
class _Outcome:
    logs: list[str]
    is_known: trio.Event = field(default_factory=trio.Event)
    results: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    error: Error | None = None


@dataclass
class _Queue:
    """Runs a few reads at once, and passes on their results in order."""

    nursery: trio.Nursery
    readers: Mapping[str, LogReader]
    errors: dict[str, Error]
    ahead: int
    _outcomes: deque[_Outcome] = field(default_factory=deque)

    async def add(self, logs: list[str], read: Callable[[], Awaitable[Any]]) -> None:
        async def run(outcome: _Outcome) -> None:
            try:
                outcome.results = await read()
            except Error as error:
                outcome.error = error
            outcome.is_known.set()

        self._outcomes.append(_Outcome(logs))
        self.nursery.start_soon(run, self._outcomes[-1])
        await self._pass_on_all_but(self.ahead)

    async def finish(self) -> None:
        await self._pass_on_all_but(0)

    async def _pass_on_all_but(self, count: int) -> None:
        while len(self._outcomes) > count:
            await (outcome := self._outcomes.popleft()).is_known.wait()
            async with trio.open_nursery() as nursery:
                for log in outcome.logs:
                    if log not in self.errors:
                        nursery.start_soon(self._pass_on, log, outcome)

    async def _pass_on(self, log: str, outcome: _Outcome) -> None:
        try:
            if outcome.error:
                raise outcome.error
            for result in outcome.results[log]:
                await self.readers[log][1](result)
        except Error as error:
            self.errors[log] = error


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
