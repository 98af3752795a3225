"""Opening a pool of as many workers as a job can use."""

import pickle
import sys
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, describe, flatten_group
from ctingest._contracts.executor import Executor
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.source import Source
from ctingest._ingest.runner import Limits, TaskRunner
from ctingest._ingest.task import cut
from ctingest._ingest.workers.dispatcher import MessageDispatcher
from ctingest._ingest.workers.protocol import FetchSetup, NotPicklable, WorkerInit
from ctingest._ingest.workers.scheduler import WorkerScheduler
from ctingest._ingest.workers.supervisor import Supervisor
from ctingest._plugin.source_handle import SourceHandle
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import IndexSet

_MIN_HEARTBEAT_TIMEOUT = 10.0


def in_process_pool(
    handle: SourceHandle, writer: BatchWriter, gaps: Mapping[str, IndexSet]
) -> WorkerScheduler:
    """A pool whose only worker is the driver."""
    scheduler = WorkerScheduler(Limits.of(gaps), {}, 0)
    scheduler.add(TaskRunner(handle, writer, scheduler.limits))
    return scheduler


@dataclass(frozen=True)
class Pools:
    """Opens pools of an executor's workers."""

    executor: Executor
    handle: SourceHandle
    metadata: MetadataStore
    retry_for: float
    needs_shared_storage: bool

    @asynccontextmanager
    async def for_fetching(
        self, source: Source, writer: BatchWriter, gaps: Mapping[str, IndexSet]
    ) -> AsyncIterator[WorkerScheduler]:
        """A pool of the executor's workers, or the in-process pool if local ones would not help."""
        max_workers = {url: self.handle.max_workers(url) for url in gaps}
        size = int(min(await self._workers_for(gaps), sum(max_workers.values())))
        async with AsyncExitStack() as stack:
            scheduler = in_process_pool(self.handle, writer, gaps)
            if self._is_worth(size):
                states = await self.handle.worker_states(list(gaps))
                setup = FetchSetup(source, self.handle.guard, writer, Limits.of(gaps, size), states)
                try:
                    scheduler = await stack.enter_async_context(
                        self._open(size, setup, max_workers)
                    )
                except* NotPicklable as errors:
                    if not self.executor.is_local:
                        raise
                    warn_of_one_process(errors)
            yield scheduler

    @asynccontextmanager
    async def for_reading(
        self, keys: Mapping[str, IndexSet], window: int
    ) -> AsyncIterator[WorkerScheduler | None]:
        """A pool with at most a worker for each window, or None if local ones would not help."""
        windows = (spans for log, indexes in keys.items() for spans in cut(log, indexes, window))
        size = sum(1 for _ in islice(windows, await self._workers_for(keys)))
        async with self._open(size, None, {}) if self._is_worth(size) else nullcontext() as pool:
            yield pool

    async def _workers_for(self, keys: Mapping[str, IndexSet]) -> int:
        entries = sum(map(len, keys.values()))
        return int(await trio.to_thread.run_sync(self.executor.workers_for, entries))

    def _is_worth(self, size: int) -> bool:
        return size >= 2 or not self.executor.is_local

    @asynccontextmanager
    async def _open(
        self, size: int, fetching: FetchSetup | None, max_workers: Mapping[str, float]
    ) -> AsyncIterator[WorkerScheduler]:
        needs_probe = self.needs_shared_storage and not self.executor.is_local
        async with _probe(self.metadata) if needs_probe else nullcontext() as probe:
            level, blocks_pandas = logger.getEffectiveLevel(), "pandas" not in sys.modules
            init = WorkerInit(self.metadata, fetching, level, blocks_pandas, probe)
            _require_picklable(init)
            timeout = max(self.retry_for, _MIN_HEARTBEAT_TIMEOUT)
            limits = fetching.limits if fetching else Limits.of({})
            scheduler = WorkerScheduler(limits, max_workers, timeout)
            async with trio.open_nursery() as nursery:
                dispatcher = MessageDispatcher(self.handle, nursery)
                supervisor = Supervisor(self.executor, scheduler, init, dispatcher, timeout)
                await supervisor.start(nursery, size)
                yield scheduler
                nursery.cancel_scope.cancel()


def warn_of_one_process(errors: BaseException) -> None:
    error = next(each for each in flatten_group(errors) if isinstance(each, Error))
    logger.warning("%s, so one process does the work", error.cause)


def _require_picklable(init: WorkerInit) -> None:
    try:
        pickle.dumps(init)
    except Exception as error:
        raise NotPicklable(
            f"a plugin's source, filter or writer cannot be sent to workers ({describe(error)})",
            remedy="report that to its author, or run on this machine",
        ) from None


@asynccontextmanager
async def _probe(metadata: MetadataStore) -> AsyncIterator[str]:
    name = f"probes/{uuid.uuid4().hex}"
    await trio.to_thread.run_sync(metadata.write, name, b"")
    try:
        yield name
    finally:
        with trio.CancelScope(shield=True), suppress(Error):
            await trio.to_thread.run_sync(metadata.delete, name)
