"""Starting as many workers as a job is worth, and replacing those that die."""

import math
import pickle
import sys
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import trio

from ctingest._console import counted, log
from ctingest._crew.messages import Assignment
from ctingest._crew.remote import Remote
from ctingest._crew.roster import Roster
from ctingest._errors import Error, Final, describe
from ctingest._performer import Limits, Performer
from ctingest._roles import Executor, Notes, Source
from ctingest._scribe import Scribe
from ctingest.coverage import IndexSet

_DEATHS_IN_A_ROW = 3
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
    """A roster whose workers have all been seen to be fit."""
    most = {url: getattr(connection, "most_workers", lambda _: math.inf)(url) for url in gaps}
    entries, useful = sum(map(len, gaps.values())), sum(most.values())
    size = int(min(await trio.to_thread.run_sync(executor.workers_for, entries), useful))
    limits, level = Limits.of(gaps, size), log.getEffectiveLevel()
    assignment = Assignment(
        source, notes, scribe, limits, {}, level, "pandas" not in sys.modules, None
    )
    if (executor.is_local and size < 2) or not _can_be_sent(assignment, executor):
        yield alone(connection, scribe, gaps)
        return
    if hasattr(connection, "brief"):
        briefings = {url: await connection.brief(url) for url in gaps}
        assignment = replace(assignment, briefings=briefings)
    roster = Roster(limits, most, max(scribe.caller.retry_for, _LEAST_PATIENCE))
    async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
        stack.callback(nursery.cancel_scope.cancel)
        if must_see_notes and not executor.is_local:
            assignment = replace(assignment, probe=await stack.enter_async_context(_probe(notes)))
        vacancies = [_Vacancy(executor, roster, assignment) for _ in range(size)]
        for vacancy in vacancies:
            nursery.start_soon(vacancy.keep_filled)
        for vacancy in vacancies:
            await vacancy.tried.wait()
        roster.is_open = True
        log.info("Working with %s", counted(len(roster.slots), "worker"))
        yield roster


class _Vacancy:
    """The place of one worker."""

    def __init__(self, executor: Executor, roster: Roster, assignment: Assignment) -> None:
        self.tried = trio.Event()
        self._executor, self._roster, self._assignment = executor, roster, assignment

    async def keep_filled(self) -> None:
        try:
            await self._replace_the_dead()
        except Error as error:
            if not self._roster.is_open:
                raise
            log.warning("%s", error)  # the other workers go on

    async def _replace_the_dead(self) -> None:
        deaths = 0
        while deaths < _DEATHS_IN_A_ROW:
            # A cluster may take minutes to answer for a worker that hangs.
            if link := await trio.to_thread.run_sync(self._executor.start, abandon_on_cancel=True):
                await self._employ(remote := Remote(link))
                deaths = 1 if remote.has_worked else deaths + 1
                log.warning(
                    "the worker %s has gone; what it had in hand is done again", remote.name
                )
            else:
                self.tried.set()
                await trio.sleep(1)
        raise Error(
            f"{_DEATHS_IN_A_ROW} workers in a row have died; see that they have enough memory, or "
            "use fewer"
        )

    async def _employ(self, remote: Remote) -> None:
        overhear = partial(self._roster.overhear, remote)
        try:
            with suppress(EOFError):
                await remote.assign(self._assignment, overhear)
                self._roster.add(remote)
                self.tried.set()
                await remote.listen(overhear, self._roster.patience)
        finally:
            self._roster.remove(remote)
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(remote.post.close)


def _can_be_sent(assignment: Assignment, executor: Executor) -> bool:
    try:
        pickle.dumps(assignment)
    except Exception as error:
        cause = f"a plugin's source or writer cannot be sent to workers ({describe(error)})"
        if not executor.is_local:
            raise Final(f"{cause}; report that to its author, or run on this machine") from None
        log.warning("%s, so one process does the work", cause)
        return False
    return True


@asynccontextmanager
async def _probe(notes: Notes) -> AsyncIterator[str]:
    name = f"probes/{uuid.uuid4().hex}"
    await trio.to_thread.run_sync(notes.write, name, b"")
    try:
        yield name
    finally:
        with trio.CancelScope(shield=True), suppress(Error):
            await trio.to_thread.run_sync(notes.delete, name)
