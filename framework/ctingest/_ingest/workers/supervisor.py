"""Starting workers, and replacing each one that dies. `pipeline` or `scanner` requeues its work."""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.text import counted
from ctingest._contracts.executor import Executor, Link
from ctingest._ingest.workers.dispatcher import MessageDispatcher
from ctingest._ingest.workers.protocol import WorkerInit
from ctingest._ingest.workers.remote import RemoteWorker
from ctingest._ingest.workers.scheduler import WorkerScheduler

_MAX_DEATHS_IN_A_ROW = 3
# A cluster's worker may be busy with another job for days, so the run starts without it.
_STARTUP_TIMEOUT = 15.0


class Supervisor:
    def __init__(
        self,
        executor: Executor,
        scheduler: WorkerScheduler,
        init: WorkerInit,
        dispatcher: MessageDispatcher,
        heartbeat_timeout: float,
    ) -> None:
        self._executor, self._scheduler = executor, scheduler
        self._init, self._dispatcher = init, dispatcher
        self._heartbeat_timeout = heartbeat_timeout
        self._slots, self._is_running = 0, False

    async def start(self, nursery: trio.Nursery, workers: int) -> None:
        """Returns when the work can begin. Until then, any worker's failure ends the run."""
        self._slots, events = workers, [trio.Event() for _ in range(workers)]
        for attempted in events:
            nursery.start_soon(self._supervise_slot, attempted)
        with trio.move_on_after(_STARTUP_TIMEOUT):
            for attempted in events:
                await attempted.wait()
        self._is_running = True
        logger.info("Working with %s", counted(len(self._scheduler.slots), "worker"))
        if late := sum(not attempted.is_set() for attempted in events):
            workers_late = counted(late, "worker")
            logger.warning("no answer yet from %s; each joins once it is free", workers_late)

    async def _supervise_slot(self, attempted: trio.Event) -> None:
        try:
            await self._restart_until_it_keeps_dying(attempted)
        except Error as error:
            if not self._is_running:
                raise
            self._slots -= 1
            if self._slots:
                logger.warning("%s", error)  # the other workers continue
            else:
                self._scheduler.close(error)

    async def _restart_until_it_keeps_dying(self, attempted: trio.Event) -> None:
        deaths = 0
        while deaths < _MAX_DEATHS_IN_A_ROW:
            if link := await self._start_worker():
                await self._serve_until_lost(worker := RemoteWorker(link), attempted)
                deaths = 1 if worker.has_finished_a_task else deaths + 1
                logger.warning(
                    "the worker %s was lost; its uncommitted entries are requeued", worker.name
                )
            else:
                attempted.set()
                await trio.sleep(1)
        raise Error(
            f"{_MAX_DEATHS_IN_A_ROW} workers in a row have died",
            remedy="read their own output, and check that they have enough memory",
        )

    async def _start_worker(self) -> Link | None:
        """A cluster can take minutes to answer, so a cancelled call is left to its thread."""
        started = Future[Link | None]()

        def start() -> Link | None:
            started.set_result(self._executor.start())
            return started.result()

        def close(future: Future[Link | None]) -> None:
            if link := future.result():
                link.close()

        try:
            return await trio.to_thread.run_sync(start, abandon_on_cancel=True)
        except trio.Cancelled:
            started.add_done_callback(close)
            raise

    async def _serve_until_lost(self, worker: RemoteWorker, attempted: trio.Event) -> None:
        dispatch = partial(self._dispatcher.dispatch, worker)
        try:
            with suppress(EOFError):
                await worker.initialize(self._init, dispatch)
                self._scheduler.add(worker)
                attempted.set()
                await worker.listen(dispatch, self._heartbeat_timeout)
        finally:
            self._scheduler.remove(worker)
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(worker.channel.close)
