"""The processes that run queries, and the limits on them."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Self, TypeVar, cast

import trio

from ctingest import Context, Error, disk
from ctingest_search.conditions import SearchQuery
from ctingest_serve.children import kill_child, settings_for_child, start_child
from ctingest_serve.errors import TimedOut, TooManyQueries
from ctingest_serve.queries.paging import find_page
from ctingest_serve.queries.worker import Query
from ctingest_shared.covers.time_range import TimeRange

T = TypeVar("T")

_WAITING_PER_QUERY = 4
# A worker holds a few hundred megabytes, so all but one end after this long without a query.
_IDLE_SECONDS = 30.0
_PROGRAM = """
import os, shutil
from ctingest_serve.children import end_with_parent
def clean_up(folder=os.environ["TMPDIR"]):
    shutil.rmtree(folder, ignore_errors=True)
end_with_parent(clean_up)
from ctingest_serve.queries.worker import work
os.nice(10)  # the feed comes first
work(int(sys.argv[1]))
clean_up()
"""


class Pool:
    def __init__(self, context: Context) -> None:
        self._size, self._timeout = (context.settings[n] for n in ("max-queries", "query-timeout"))
        self._settings = settings_for_child(context)
        self._slots = trio.Semaphore(self._size)
        self._idle: list[_WorkerProcess] = []
        self._fewest_idle = 0
        self.admitted = 0
        """The queries that run or wait."""

    async def run(self, query: Query[T]) -> T:
        """Have a worker run the query. If the caller is cancelled, that worker is killed."""
        if self.admitted >= self._size * (1 + _WAITING_PER_QUERY):
            raise TooManyQueries("too many queries are running", remedy="try again in a moment")
        self.admitted += 1
        try:
            with trio.move_on_after(self._timeout):
                async with self._slots:
                    outcome = await self._ask(query)
                if isinstance(outcome, Error):
                    raise outcome
                return cast(T, outcome)
        finally:
            self.admitted -= 1
        raise TimedOut(
            f"the query took over {self._timeout:g} seconds",
            remedy="narrow it by name or by date; `ctingest index` makes most searches quick",
        )

    async def warm_up(self) -> None:
        """Start a worker and have it search no rows, so that the first query need not wait."""
        future = TimeRange(since=datetime(8999, 1, 1, tzinfo=UTC))
        query = SearchQuery(["example.invalid"], times=future)
        with suppress(Error):
            await self.run(partial(find_page, query, 1, None))

    async def retire_idle_workers(self) -> None:
        """Until cancelled. The first in the list are those that were needed longest ago."""
        while True:
            self._fewest_idle = len(self._idle)
            await trio.sleep(_IDLE_SECONDS)
            while self._fewest_idle and len(self._idle) > 1:
                self._fewest_idle -= 1
                await self._idle.pop(0).kill()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().kill()

    async def _ask(self, query: Query[object]) -> object:
        while self._idle and not self._idle[-1].is_alive:
            await self._idle.pop().kill()
        worker = self._idle.pop() if self._idle else await _WorkerProcess.start(self._settings)
        self._fewest_idle = min(self._fewest_idle, len(self._idle))
        try:
            outcome = await worker.ask(query)
        except BaseException:
            await worker.kill()
            raise
        self._idle.append(worker)
        return outcome


@dataclass(frozen=True)
class _WorkerProcess:
    process: trio.Process
    connection: Connection
    folder: tempfile.TemporaryDirectory[str]
    """For its temporary files, which a killed process leaves behind."""

    @classmethod
    async def start(cls, settings: Mapping[str, object]) -> Self:
        try:
            folder = tempfile.TemporaryDirectory(prefix="ctingest-query-")
            ours, theirs = Pipe()
            ours.send(settings)
            with theirs:
                process = await start_child(_PROGRAM, [theirs.fileno()], {"TMPDIR": folder.name})
        except OSError as error:
            remedy = disk.remedy_for(error, "lower --max-queries")
            raise Error(f"cannot start a query: {error.strerror}", remedy=remedy) from None
        return cls(process, ours, folder)

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    async def ask(self, query: Query[object]) -> object:
        with suppress(OSError, EOFError):
            await trio.to_thread.run_sync(self.connection.send, query)
            # Unlike a thread that waits in `recv`, this can be cancelled.
            await trio.lowlevel.wait_readable(self.connection)
            return await trio.to_thread.run_sync(self.connection.recv)
        raise Error(
            "the query's process has died", remedy="try again, or see the server's messages"
        )

    async def kill(self) -> None:
        with trio.CancelScope(shield=True):
            await kill_child(self.process)
            self.connection.close()
            await trio.to_thread.run_sync(self.folder.cleanup)
