"""Opening a pool of as many workers as a job can use."""

import pickle
import sys
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, describe, flatten_group
from ctingest._plugin.protocols import Executor, MetadataStore, Source
from ctingest._plugin.source_handle import SourceHandle
from ctingest._sink.writer import BatchWriter
from ctingest._tasks.runner import Limits, TaskRunner
from ctingest._workers.dispatcher import MessageDispatcher
from ctingest._workers.protocol import NotPicklable, WorkerInit
from ctingest._workers.scheduler import WorkerScheduler
from ctingest._workers.supervisor import Supervisor
from ctingest.coverage import IndexSet

_MIN_HEARTBEAT_TIMEOUT = 10.0


def in_process_pool(
    handle: SourceHandle, writer: BatchWriter, gaps: Mapping[str, IndexSet]
) -> WorkerScheduler:
    """A pool whose only worker is the driver."""
    scheduler = WorkerScheduler(Limits.of(gaps), {}, 0)
    scheduler.add(TaskRunner(handle, writer, scheduler.limits))
    return scheduler


@asynccontextmanager
async def open_pool(
    executor: Executor,
    source: Source,
    handle: SourceHandle,
    metadata: MetadataStore,
    writer: BatchWriter,
    gaps: Mapping[str, IndexSet],
    *,
    needs_shared_storage: bool,
) -> AsyncIterator[WorkerScheduler]:
    """A pool of the executor's workers, or the in-process pool if local ones would not help."""
    max_workers = {url: handle.max_workers(url) for url in gaps}
    wanted = await trio.to_thread.run_sync(executor.workers_for, sum(map(len, gaps.values())))
    size = int(min(wanted, sum(max_workers.values())))
    async with AsyncExitStack() as stack:
        scheduler = in_process_pool(handle, writer, gaps)
        if size >= 2 or not executor.is_local:
            init = WorkerInit(
                source=source,
                source_guard=handle.guard,
                metadata=metadata,
                writer=writer,
                limits=Limits.of(gaps, size),
                log_states=await handle.worker_states(list(gaps)),
                logging_level=logger.getEffectiveLevel(),
                blocks_pandas="pandas" not in sys.modules,
            )
            if needs_shared_storage and not executor.is_local:
                init = replace(init, probe=await stack.enter_async_context(_probe(metadata)))
            try:
                pool = _remote_pool(executor, handle, init, max_workers, size)
                scheduler = await stack.enter_async_context(pool)
            except* NotPicklable as errors:
                if not executor.is_local:
                    raise
                error = next(e for e in flatten_group(errors) if isinstance(e, Error))
                logger.warning("%s, so one process does the work", error.cause)
        yield scheduler


@asynccontextmanager
async def _remote_pool(
    executor: Executor,
    handle: SourceHandle,
    init: WorkerInit,
    max_workers: Mapping[str, float],
    size: int,
) -> AsyncIterator[WorkerScheduler]:
    try:
        pickle.dumps(init)
    except Exception as error:
        raise NotPicklable(
            f"a plugin's source, filter or writer cannot be sent to workers ({describe(error)})",
            remedy="report that to its author, or run on this machine",
        ) from None
    timeout = max(init.writer.invoker.retry_for, _MIN_HEARTBEAT_TIMEOUT)
    scheduler = WorkerScheduler(init.limits, max_workers, timeout)
    async with trio.open_nursery() as nursery:
        dispatcher = MessageDispatcher(handle, nursery)
        await Supervisor(executor, scheduler, init, dispatcher, timeout).start(nursery, size)
        yield scheduler
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _probe(metadata: MetadataStore) -> AsyncIterator[str]:
    name = f"probes/{uuid.uuid4().hex}"
    await trio.to_thread.run_sync(metadata.write, name, b"")
    try:
        yield name
    finally:
        with trio.CancelScope(shield=True), suppress(Error):
            await trio.to_thread.run_sync(metadata.delete, name)
