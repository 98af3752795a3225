"""Starting as many workers as a job is worth."""

import math
import pickle
import sys
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, describe, flatten_group
from ctingest._plugin.protocols import Executor, MetadataStore, Source
from ctingest._sink.writer import BatchWriter
from ctingest._tasks.runner import Limits, TaskRunner
from ctingest._workers.dispatcher import MessageDispatcher
from ctingest._workers.protocol import Unsendable, WorkerInit
from ctingest._workers.scheduler import WorkerScheduler
from ctingest._workers.supervisor import Supervisor
from ctingest.coverage import IndexSet

_LEAST_PATIENCE = 10.0


def in_process_pool(
    connection: Any, scribe: BatchWriter, gaps: Mapping[str, IndexSet]
) -> WorkerScheduler:
    """The driver, as its own one worker."""
    scheduler = WorkerScheduler(Limits.of(gaps), {}, 0)
    scheduler.add(TaskRunner(connection, scribe, scheduler.limits))
    return scheduler


@asynccontextmanager
async def open_pool(
    executor: Executor,
    source: Source,
    connection: Any,
    notes: MetadataStore,
    scribe: BatchWriter,
    gaps: Mapping[str, IndexSet],
    *,
    must_see_notes: bool,
) -> AsyncIterator[WorkerScheduler]:
    """A roster of workers that have been seen to be fit, or else of the driver alone."""
    most = {url: getattr(connection, "most_workers", lambda _: math.inf)(url) for url in gaps}
    entries, useful = sum(map(len, gaps.values())), sum(most.values())
    size = int(min(await trio.to_thread.run_sync(executor.workers_for, entries), useful))
    async with AsyncExitStack() as stack:
        scheduler = in_process_pool(connection, scribe, gaps)
        if size >= 2 or not executor.is_local:
            assignment = WorkerInit(
                source=source,
                notes=notes,
                scribe=scribe,
                limits=Limits.of(gaps, size),
                briefings=await _briefings(connection, gaps),
                log_level=logger.getEffectiveLevel(),
                spares_pandas="pandas" not in sys.modules,
            )
            if must_see_notes and not executor.is_local:
                probe = await stack.enter_async_context(_probe(notes))
                assignment = replace(assignment, probe=probe)
            try:
                crew = _crew(executor, connection, assignment, most, size)
                scheduler = await stack.enter_async_context(crew)
            except* Unsendable as errors:
                if not executor.is_local:
                    raise
                cause = str(next(flatten_group(errors))).rpartition("; ")[0]
                logger.warning("%s, so one process does the work", cause)
        yield scheduler


async def _briefings(connection: Any, logs: Iterable[str]) -> dict[str, object]:
    return {url: await connection.brief(url) for url in logs if hasattr(connection, "brief")}


@asynccontextmanager
async def _crew(
    executor: Executor,
    connection: Any,
    assignment: WorkerInit,
    most: Mapping[str, float],
    size: int,
) -> AsyncIterator[WorkerScheduler]:
    try:
        pickle.dumps(assignment)
    except Exception as error:
        raise Unsendable(
            f"a plugin's source or writer cannot be sent to workers ({describe(error)}); report "
            "that to its author, or run on this machine"
        ) from None
    patience = max(assignment.scribe.caller.retry_for, _LEAST_PATIENCE)
    scheduler = WorkerScheduler(assignment.limits, most, patience)
    async with trio.open_nursery() as nursery:
        vacancies = Supervisor(
            executor, scheduler, assignment, MessageDispatcher(connection, nursery)
        )
        await vacancies.open(nursery, size)
        yield scheduler
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _probe(notes: MetadataStore) -> AsyncIterator[str]:
    name = f"probes/{uuid.uuid4().hex}"
    await trio.to_thread.run_sync(notes.write, name, b"")
    try:
        yield name
    finally:
        with trio.CancelScope(shield=True), suppress(Error):
            await trio.to_thread.run_sync(notes.delete, name)
