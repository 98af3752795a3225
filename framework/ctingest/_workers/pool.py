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

from ctingest._base.console import log
from ctingest._base.errors import Error, describe, leaves
from ctingest._plugin.protocols import Executor, Notes, Source
from ctingest._sink.writer import Scribe
from ctingest._tasks.runner import Limits, Performer
from ctingest._workers.dispatcher import Desk
from ctingest._workers.protocol import Assignment, Unsendable
from ctingest._workers.scheduler import Roster
from ctingest._workers.supervisor import Vacancies
from ctingest.coverage import IndexSet

_LEAST_PATIENCE = 10.0


def alone(connection: Any, scribe: Scribe, gaps: Mapping[str, IndexSet]) -> Roster:
    """The driver, as its own one worker."""
    roster = Roster(Limits.of(gaps), {}, 0)
    roster.add(Performer(connection, scribe, roster.limits))
    return roster


@asynccontextmanager
async def hire(
    executor: Executor,
    source: Source,
    connection: Any,
    notes: Notes,
    scribe: Scribe,
    gaps: Mapping[str, IndexSet],
    *,
    must_see_notes: bool,
) -> AsyncIterator[Roster]:
    """A roster of workers that have been seen to be fit, or else of the driver alone."""
    most = {url: getattr(connection, "most_workers", lambda _: math.inf)(url) for url in gaps}
    entries, useful = sum(map(len, gaps.values())), sum(most.values())
    size = int(min(await trio.to_thread.run_sync(executor.workers_for, entries), useful))
    async with AsyncExitStack() as stack:
        roster = alone(connection, scribe, gaps)
        if size >= 2 or not executor.is_local:
            assignment = Assignment(
                source=source,
                notes=notes,
                scribe=scribe,
                limits=Limits.of(gaps, size),
                briefings=await _briefings(connection, gaps),
                log_level=log.getEffectiveLevel(),
                spares_pandas="pandas" not in sys.modules,
            )
            if must_see_notes and not executor.is_local:
                probe = await stack.enter_async_context(_probe(notes))
                assignment = replace(assignment, probe=probe)
            try:
                crew = _crew(executor, connection, assignment, most, size)
                roster = await stack.enter_async_context(crew)
            except* Unsendable as errors:
                if not executor.is_local:
                    raise
                cause = str(next(leaves(errors))).rpartition("; ")[0]
                log.warning("%s, so one process does the work", cause)
        yield roster


async def _briefings(connection: Any, logs: Iterable[str]) -> dict[str, object]:
    return {url: await connection.brief(url) for url in logs if hasattr(connection, "brief")}


@asynccontextmanager
async def _crew(
    executor: Executor,
    connection: Any,
    assignment: Assignment,
    most: Mapping[str, float],
    size: int,
) -> AsyncIterator[Roster]:
    try:
        pickle.dumps(assignment)
    except Exception as error:
        raise Unsendable(
            f"a plugin's source or writer cannot be sent to workers ({describe(error)}); report "
            "that to its author, or run on this machine"
        ) from None
    patience = max(assignment.scribe.caller.retry_for, _LEAST_PATIENCE)
    roster = Roster(assignment.limits, most, patience)
    async with trio.open_nursery() as nursery:
        vacancies = Vacancies(executor, roster, assignment, Desk(connection, nursery))
        await vacancies.open(nursery, size)
        yield roster
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _probe(notes: Notes) -> AsyncIterator[str]:
    name = f"probes/{uuid.uuid4().hex}"
    await trio.to_thread.run_sync(notes.write, name, b"")
    try:
        yield name
    finally:
        with trio.CancelScope(shield=True), suppress(Error):
            await trio.to_thread.run_sync(notes.delete, name)
