"""The follower: where the tails, the committer and the records are wired together."""

from contextlib import ExitStack, suppress
from functools import partial

import trio

from ctingest._base.console import counted, logger
from ctingest._base.errors import Error, UsageError
from ctingest._config.core_options import RETENTION
from ctingest._follow.committer import Committer
from ctingest._follow.state import FollowerState
from ctingest._follow.tail import Position, Services, Tail
from ctingest._planning.state_file import follower_lock
from ctingest._tasks.buffer import Buffer
from ctingest.coverage import IndexSet
from ctingest.jobs import Job

_BUFFER_BYTES = 128 << 20
_HEAD_ENTRIES = 1 << 16
_HOLE_TASKS = 8
_REPORT_EVERY = 60.0


class Follower:
    def __init__(self, job: Job) -> None:
        self.positions: dict[str, Position] = {}
        self._job, self._settings = job, job.context.settings
        self._records = FollowerState(job.notes, self._settings, job.source.log_url)
        self.committer = Committer(
            job.sink, None, self._records, self.positions, trio.Event(), self._reread
        )
        self._buffer = Buffer(
            _BUFFER_BYTES, lambda: self._settings["commit-every"], self.committer.commit
        )
        self._tails: dict[str, Tail] = {}
        self._began: dict[str, int] = {}
        self._scope = trio.CancelScope()
        self._services = Services(
            job.connection,
            self._settings["poll"],
            self._begin,
            self._buffer.add,
            lambda: min(max(_HEAD_ENTRIES // len(self._tails), 1024), 8192),
            trio.CapacityLimiter(_HOLE_TASKS),
        )

    @property
    def followed(self) -> list[Position]:
        return [self.positions[url] for url in list(self._tails)]

    def stop(self) -> None:
        self.committer.stopping.set()
        self._scope.cancel()

    async def run(self) -> None:
        """Follow until stopped, or until no log is left to follow."""
        with ExitStack() as stack, self._scope:
            self._began = await trio.to_thread.run_sync(self._records.load)
            held = await self._job.coverage()
            logs = await self._choose(held)
            await trio.to_thread.run_sync(self._records.check_writable)
            self.committer.writer = await self._job.sink.writer()
            await self._be_the_only_one(stack)
            logger.info("Following %s into %s", counted(len(logs), "log"), self._job.sink.url)
            await self._buffer.fill(partial(self._follow, logs, held))

    async def _follow(self, logs: set[str], held: dict[str, IndexSet]) -> None:
        retention = (
            RETENTION if self._settings["retention"] is None else self._settings["retention"]
        )
        async with trio.open_nursery() as nursery:
            self._adjust(nursery, logs, held)
            nursery.start_soon(self.committer.run_maintenance, retention)
            nursery.start_soon(self._report)
            while True:
                await trio.sleep(self._settings["list-every"])
                try:
                    held = await self._job.coverage()
                    self._adjust(nursery, await self._choose(held), held)
                except Error as error:
                    logger.warning("%s (going on with the same logs)", error)

    async def _choose(self, held: dict[str, IndexSet]) -> set[str]:
        named = await self._job.connection.select(self._settings["log"])
        if logs := set(named) or {*held, *self._began, *self._records.resume_at}:
            return logs
        raise UsageError(
            "there is no log to follow; name one with --log URL, or choose with --logs"
        )

    def _adjust(self, nursery: trio.Nursery, logs: set[str], held: dict[str, IndexSet]) -> None:
        for url in self._tails.keys() - logs:
            logger.info("%s is no longer among the logs to follow", url)
            self._tails.pop(url).scope.cancel()
        for url in sorted(logs - self._tails.keys()):
            at = self.positions.setdefault(url, Position(url, held.get(url, IndexSet.spanning())))
            self._tails[url] = Tail(at, self._services)
            nursery.start_soon(self._run_tail, self._tails[url])

    async def _run_tail(self, tail: Tail) -> None:
        await tail.run()
        if all(at.stopped for at in self.followed):
            self.stop()

    async def _begin(self, url: str, size: int) -> int:
        if url not in self._began:
            first = await self._first_index(url, size)
            await trio.to_thread.run_sync(self._records.begin, url, first)
            self._began[url] = first
        logger.info("%s: at %d, and filling any hole from %d on", url, size, self._began[url])
        at = self.positions[url]
        if at.held and at.held.bounds[1] >= self._began[url]:
            # So that a backfill has its ceiling even before our first commit.
            at.first = self._began[url]
            await self.committer.save_state()
        return self._began[url]

    async def _first_index(self, url: str, size: int) -> int:
        settings = self._settings
        if settings["since"]:
            return await self._job.index_at(url, settings["since"])
        if settings["last"] is not None:
            return max(0, size - int(settings["last"]))
        return int(
            self._records.resume_at.get(url, size) if settings["from"] is None else settings["from"]
        )

    async def _reread(self) -> None:
        """Others fill holes too, and rows can leave: the table is the progress, not our memory."""
        if not (self._job.sink.ledger or self._job.sink.has("coverage")):
            return
        before = {url: at.held for url, at in self.positions.items()}
        with suppress(Error):
            found = await self._job.coverage()
            for url, known in before.items():
                at = self.positions[url]
                at.held = found.get(url, IndexSet.spanning()) | (at.held - known)

    async def _report(self) -> None:
        while True:
            before = sum(at.written for at in self.positions.values())
            await trio.sleep(_REPORT_EVERY)
            await self._reread()
            logger.info(
                "%s in the last minute; %s behind the heads, %s in holes",
                counted(sum(at.written for at in self.positions.values()) - before),
                f"{sum(at.lag for at in self.followed):,}",
                f"{sum(len(at.holes) for at in self.followed):,}",
            )

    async def _be_the_only_one(self, stack: ExitStack) -> None:
        # A run that is looking whether we are alive holds the lock for an instant.
        for _ in range(10):
            lock = self._job.notes.lock(follower_lock(self._records.name))
            if await trio.to_thread.run_sync(stack.enter_context, lock):
                return
            await trio.sleep(0.1)
        raise Error(
            f"a follower of these logs is already writing {self._job.sink.url}; stop it first"
        )
