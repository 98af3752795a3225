"""Keeping a worker in each place: starting one, and replacing it when it dies."""

from contextlib import suppress
from functools import partial

import trio

from ctingest._base.console import counted, logger
from ctingest._base.errors import Error
from ctingest._plugin.protocols import Executor
from ctingest._workers.dispatcher import MessageDispatcher
from ctingest._workers.protocol import WorkerInit
from ctingest._workers.remote import RemoteWorker
from ctingest._workers.scheduler import WorkerScheduler

_DEATHS_IN_A_ROW = 3
# A cluster's worker may be busy with another job for days.
_WAIT_FOR_ALL = 15.0


class Supervisor:
    def __init__(
        self,
        executor: Executor,
        scheduler: WorkerScheduler,
        assignment: WorkerInit,
        desk: MessageDispatcher,
    ) -> None:
        self._executor, self._scheduler = executor, scheduler
        self._assignment, self._desk = assignment, desk
        self._places, self._has_begun = 0, False

    async def open(self, nursery: trio.Nursery, places: int) -> None:
        """Returns when the work can begin. Until then, any worker's failure is the run's."""
        self._places, events = places, [trio.Event() for _ in range(places)]
        for tried in events:
            nursery.start_soon(self._keep_filled, tried)
        with trio.move_on_after(_WAIT_FOR_ALL):
            for tried in events:
                await tried.wait()
        self._has_begun = True
        logger.info("Working with %s", counted(len(self._scheduler.slots), "worker"))
        if late := sum(not tried.is_set() for tried in events):
            logger.warning(
                "no answer yet from %s; each joins once it is free", counted(late, "worker")
            )

    async def _keep_filled(self, tried: trio.Event) -> None:
        try:
            await self._replace_the_dead(tried)
        except Error as error:
            if not self._has_begun:
                raise
            self._places -= 1
            if self._places:
                logger.warning("%s", error)  # the other workers go on
            else:
                self._scheduler.close(error)

    async def _replace_the_dead(self, tried: trio.Event) -> None:
        deaths = 0
        while deaths < _DEATHS_IN_A_ROW:
            # A cluster may take minutes to answer for a worker that hangs.
            if link := await trio.to_thread.run_sync(self._executor.start, abandon_on_cancel=True):
                await self._employ(remote := RemoteWorker(link), tried)
                deaths = 1 if remote.has_worked else deaths + 1
                logger.warning(
                    "the worker %s has gone; what it had in hand is done again", remote.name
                )
            else:
                tried.set()
                await trio.sleep(1)
        raise Error(
            f"{_DEATHS_IN_A_ROW} workers in a row have died; look at their own output, and see "
            "that they have enough memory"
        )

    async def _employ(self, remote: RemoteWorker, tried: trio.Event) -> None:
        overhear = partial(self._desk.take, remote)
        try:
            with suppress(EOFError):
                await remote.assign(self._assignment, overhear)
                self._scheduler.add(remote)
                tried.set()
                await remote.listen(overhear, self._scheduler.patience)
        finally:
            self._scheduler.remove(remote)
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(remote.post.close)
