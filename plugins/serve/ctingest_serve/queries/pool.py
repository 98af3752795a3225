"""The processes that run queries, and the limits on them."""

import os
import subprocess
import sys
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
from ctingest_serve.errors import TimedOut, TooManyQueries
from ctingest_serve.queries.paging import find_page
from ctingest_serve.queries.worker import Query
from ctingest_shared.covers.time_range import TimeRange

T = TypeVar("T")

_WAITING_PER_QUERY = 4
_STDERR = 2
_PROGRAM = """
import os, sys
sys.path[:] = sys.argv[2:]
from ctingest_serve.queries.worker import work
os.nice(10)  # the feed comes first
work(int(sys.argv[1]))
"""
# Any other setting, such as a staging table in the config file, is for other commands.
_CORE_SETTINGS = ("table", "sink", "plugin", "no-plugin", "log-list")
_PLUGIN_TOPICS = ("", "storage", "fetching")


class Pool:
    def __init__(self, context: Context) -> None:
        self._size, self._timeout = (context.settings[n] for n in ("max-queries", "query-timeout"))
        self._settings = _settings_for_queries(context)
        self._slots = trio.Semaphore(self._size)
        self._idle: list[_WorkerProcess] = []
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

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().kill()

    async def _ask(self, query: Query[object]) -> object:
        while self._idle and not self._idle[-1].is_alive:
            await self._idle.pop().kill()
        worker = self._idle.pop() if self._idle else await _WorkerProcess.start(self._settings)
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
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CTINGEST_")}
        try:
            folder = tempfile.TemporaryDirectory(prefix="ctingest-query-")
            ours, theirs = Pipe()
            ours.send(settings)
            with theirs, trio.CancelScope(shield=True):
                process = await trio.lowlevel.open_process(
                    [sys.executable, "-Pc", _PROGRAM, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.DEVNULL,
                    stdout=_STDERR,  # a plugin may print
                    pass_fds=[theirs.fileno()],
                    env=inherited | {"TMPDIR": folder.name},
                    start_new_session=True,  # Ctrl-C is for the server
                )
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
            self.process.kill()
            await self.process.wait()
            self.connection.close()
            await trio.to_thread.run_sync(self.folder.cleanup)


def _settings_for_queries(context: Context) -> dict[str, object]:
    options = (offer.value for offer in context.plugins.collect("options"))
    names = {*_CORE_SETTINGS, *(each.name for each in options if each.topic in _PLUGIN_TOPICS)}
    given = context.settings.unparsed
    chosen = {name.replace("-", "_"): given[name] for name in names & given.keys()}
    return {**chosen, "config": os.devnull}
