"""The processes that run queries, and the limits on them."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeVar, cast

import trio

from ctingest import Client, Context, Error, disk
from ctingest_serve.errors import TimedOut, TooManyQueries
from ctingest_serve.queries.inspection import import_modules
from ctingest_serve.queries.worker import LENGTH_BYTES, framed

T = TypeVar("T")

_WAITING_PER_QUERY = 4
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from ctingest_serve.queries.worker import work
work()
"""
# Any other setting, such as a `limit` in the config file, could cut an answer short.
_CORE_SETTINGS = ("table", "sink", "plugin", "no-plugin", "log-list")
_PLUGIN_TOPICS = ("", "storage", "fetching")


class Pool:
    def __init__(self, context: Context) -> None:
        self._size, self._timeout = (context.settings[n] for n in ("max-queries", "query-timeout"))
        self._settings = _settings_for_queries(context)
        self._slots = trio.Semaphore(self._size)
        self._idle: list[_Worker] = []
        self.admitted = 0
        """The queries that run or wait."""

    async def run(self, query: Callable[[Client], T]) -> T:
        """It is pickled. If the caller is cancelled, its process is killed."""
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
        """Start a process, so that the first query need not wait for one."""
        with suppress(Error):
            await self.run(import_modules)

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().kill()

    async def _ask(self, query: Callable[[Client], object]) -> object:
        while self._idle and self._idle[-1].process.poll() is not None:
            await self._idle.pop().kill()
        worker = self._idle.pop() if self._idle else await _Worker.start()
        try:
            outcome = await worker.ask((self._settings, query))
        except BaseException:
            await worker.kill()
            raise
        self._idle.append(worker)
        return outcome


@dataclass(frozen=True)
class _Worker:
    process: trio.Process
    folder: tempfile.TemporaryDirectory[str]
    """For its temporary files, which a killed process leaves behind."""

    @classmethod
    async def start(cls) -> Self:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CTINGEST_")}
        try:
            folder = tempfile.TemporaryDirectory(prefix="ctingest-query-")
            with trio.CancelScope(shield=True):
                process = await trio.lowlevel.open_process(
                    [sys.executable, "-Pc", _PROGRAM, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=inherited | {"TMPDIR": folder.name},
                    start_new_session=True,  # Ctrl-C is for the server
                )
        except OSError as error:
            remedy = disk.remedy_for(error, "lower --max-queries")
            raise Error(f"cannot start a query: {error.strerror}", remedy=remedy) from None
        return cls(process, folder)

    async def ask(self, request: object) -> object:
        assert self.process.stdin
        with suppress(trio.BrokenResourceError, EOFError):
            await self.process.stdin.send_all(framed(request))
            length = int.from_bytes(await self._receive(LENGTH_BYTES))
            return pickle.loads(await self._receive(length))
        raise Error(
            "the query's process has died", remedy="try again, or see the server's messages"
        )

    async def kill(self) -> None:
        assert self.process.stdio
        with trio.CancelScope(shield=True):
            self.process.kill()
            await self.process.wait()
            await self.process.stdio.aclose()
            await trio.to_thread.run_sync(self.folder.cleanup)

    async def _receive(self, length: int) -> bytearray:
        assert self.process.stdout
        data = bytearray()
        while len(data) < length:
            if not (
                more := await self.process.stdout.receive_some(min(length - len(data), 1 << 20))
            ):
                raise EOFError
            data += more
        return data


def _settings_for_queries(context: Context) -> dict[str, object]:
    options = (offer.value for offer in context.plugins.collect("options"))
    names = {*_CORE_SETTINGS, *(each.name for each in options if each.topic in _PLUGIN_TOPICS)}
    given = context.settings.unparsed
    chosen = {name.replace("-", "_"): given[name] for name in names & given.keys()}
    return {**chosen, "config": os.devnull}
