"""A replica: the consumer that sends a sink what it lacks of the table."""

import logging
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress

import trio
from trio import to_thread

from ctingest import (
    Check,
    Consumer,
    Error,
    FatalError,
    Metric,
    Snapshot,
    StdoutClosed,
    UsageError,
    counted,
    redact,
    remember_password,
)
from ctingest.coverage import Keys, count_keys, intersect, subtract
from ctingest.jobs import Copier, Destination, Job, RunStats, SinkHandle
from ctingest.notes import ReplicaRegistry, ReplicaScope, replica_id
from ctingest_replicas.feeder import Feeder, ReplicaProgress
from ctingest_replicas.target import Target

logger = logging.getLogger("ctingest.replicas")

# How long a replica that hangs may delay a command's start.
_CHECK_TIMEOUT = 3.0
_SHORTEST_STALL = 10.0
_SECONDS_BETWEEN_SAVES, _SECONDS_BETWEEN_READS = 1.0, 0.5
_SPANS_SAVED_PER_SECOND = 50_000


def require_readable(table: SinkHandle) -> None:
    if table.table is None:
        cause = f"rows are copied from a table, and {table.url} cannot be read"
        raise UsageError(cause, remedy="use --table")


class Replica(Consumer):
    """`choices` has its own `columns` and `match`, as in the config file."""

    waits_for_merge = True
    remedy = f"{Consumer.remedy}, or forget it with `ctingest replicas --remove URL`"

    def __init__(self, url: str, choices: Mapping[str, object] | None = None) -> None:
        remember_password(url)
        if not isinstance(choices, Mapping | None):
            remedy = 'make it a section of the config file, [replica."URL"]'
            raise UsageError(f"replica has {url} = {choices!r}", remedy=remedy)
        self.name, self.id, self._choices = url, replica_id(url), choices or {}
        self.stats = RunStats({})
        self._progress = ReplicaProgress()
        self._feeder: Feeder | None = None
        self._locks, self._open_sink = ExitStack(), AsyncExitStack()
        # A replica on standard output is not registered, since it ends with the command.
        self._is_registered, self._has_lock = True, False
        self._is_closed = False
        """Whether the reader of its standard output has gone."""
        self._saved: tuple[Keys, str | None] | None = None
        self._fed_before: Collection[str] = ()

    @property
    def title(self) -> str:
        return f"the replica {redact(self.name)}"

    def find_target(self) -> Target:
        return self._target_in(self.host.job)

    def _target_in(self, job: Job) -> Target:
        context, table = job.context, job.sink
        if self.id == replica_id(table.url):
            raise UsageError(f"{self.title} is the table itself", remedy="name another sink")
        return Target(Destination.of_replica(context, table, self.name, self._choices))

    def on_stdout_closed(self, error: StdoutClosed) -> None:
        self._is_closed = True

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        job, table = self.host.job, self.host.table
        require_readable(table)
        self._target, self._registry = self.find_target(), ReplicaRegistry(await table.notes())
        self.host.loop.stall_timeout = max(job.context.settings["retry-for"], _SHORTEST_STALL)
        await self._check_settings()
        with self._locks:
            async with self._open_sink, trio.open_nursery() as nursery:
                nursery.start_soon(self._save_periodically)
                try:
                    yield
                finally:
                    nursery.cancel_scope.cancel()
                    with trio.CancelScope(shield=True):
                        await self._save()
        if sent := self.stats.sent.total():
            logger.info("Sent %s to %s", counted(sent, "row"), redact(self.name))

    async def start(self) -> None:
        """Register it, so that `--keep` spares the rows that it lacks."""
        if not self._is_registered:
            return
        record = await to_thread.run_sync(self._registry.record, self.id)
        if record is None:
            await to_thread.run_sync(self._registry.save, self.id, self._target.record({}, None))
        elif record.filter == self._target.filter:
            self._progress.sent = record.keys
        self._fed_before = record.sent if record else ()

    async def catch_up(self, snapshot: Snapshot) -> None:
        if self._is_closed or await self._is_fed_by_another_command(snapshot.coverage):
            return
        try:
            feeder = await self._open_feeder()
            await feeder.send_missing_rows(snapshot)
            while feeder.is_waiting_for_repair:
                await trio.sleep(_SECONDS_BETWEEN_READS)
                await feeder.send_missing_rows(await self.host.load_snapshot())
        except Error as error:
            await self._close_feeder()
            if not isinstance(error, StdoutClosed):
                raise
            self.on_stdout_closed(error)

    def lag(self) -> int:
        return 0 if self._is_closed else count_keys(self._lacking(self.host.stored))

    def metrics(self) -> Iterator[Metric]:
        loop, labels = self.host.loop, {"replica": redact(self.name)}
        sent = sum(list(self.stats.sent.values()))
        yield Metric("replica_up", "1 if the replica works", not loop.problem, labels)
        yield Metric("replica_lag_entries", "Rows that the replica lacks", self.lag(), labels)
        yield Metric("replica_entries_total", "Rows sent to the replica", sent, labels)
        yield Metric("replica_errors_total", "Failures of the replica", loop.failures, labels)

    async def checks(self, job: Job) -> list[Check]:
        """Whether it can be opened. The table's record of it says how far it has got."""
        checks: list[Check] = []
        with Check.catching("replica", checks), trio.move_on_after(_SHORTEST_STALL):
            require_readable(job.sink)
            async with self._target_in(job).destination.open(as_replica=True) as sink:
                await sink.check_writable()
            checks.append(Check("replica", True, f"{self.name} can be opened"))
        detail = f"{self.name} has not answered within {_SHORTEST_STALL:g} seconds"
        return checks or [Check("replica", False, detail, "check the URL and the server")]

    def _lacking(self, stored: Keys) -> Keys:
        has = subtract(self._progress.sent, self._progress.to_resend)
        return subtract(self._target.scope.of(stored), has)

    async def _check_settings(self) -> None:
        """Raise if the replica is set up wrongly. It may be down."""
        try:
            with trio.move_on_after(_CHECK_TIMEOUT):
                async with self._target.destination.open(as_replica=True) as sink:
                    self._is_registered = not sink.uses_stdout
        except Error as error:
            if isinstance(error, UsageError):
                raise

    async def _open_feeder(self) -> Feeder:
        if self._feeder and await self._feeder.copier.sink.has_lost_rows():
            self._progress.sent = {}
            await self._close_feeder()  # opening the sink again resets its ledger
        if self._feeder is None:
            opening = self._target.destination.open(as_replica=True)
            sink = await self._open_sink.enter_async_context(opening)
            copier = Copier(self.host.table, sink, await sink.writer(), self.stats)
            self._feeder = Feeder(
                self.host, self._target, self._registry, copier, self._progress, self._fed_before
            )
        return self._feeder

    async def _close_feeder(self) -> None:
        self._feeder = None
        await self._open_sink.aclose()

    async def _is_fed_by_another_command(self, stored: Keys) -> bool:
        """If so, wait until its record has these rows, or until that command has ended."""
        while self._is_registered and not await to_thread.run_sync(self._try_lock):
            await self._read_record()
            if not self._lacking(intersect(stored, self.host.stored)):
                return True
            await trio.sleep(_SECONDS_BETWEEN_READS)
            await self.host.load_snapshot()  # --keep may give up some of them
        return False

    def _try_lock(self) -> bool:
        with ExitStack() as attempt:
            if not self._has_lock and attempt.enter_context(self._registry.lock(self.id)):
                self._locks.push(attempt.pop_all())
                self._has_lock = True
        return self._has_lock

    async def _read_record(self) -> None:
        progress, ours = self._progress, self._target.record({}, None)
        record = await to_thread.run_sync(self._registry.record, self.id) or ours
        _, progress.to_resend = await to_thread.run_sync(self._registry.to_resend, self.id)
        if record.filter != ours.filter or record.scope not in (ours.scope, ReplicaScope()):
            raise FatalError("another command is feeding it a different choice of rows")
        before, progress.sent = progress.sent, record.keys
        if record.error:
            raise Error(record.error)
        if self.host.loop.error or before != progress.sent:
            self.host.loop.record_progress()

    async def _save_periodically(self) -> None:
        while True:
            await self._save()
            # A table with millions of gaps has a large record. The pause goes by that size, since
            # the time that a save took may only show that the machine was busy.
            spans = sum(len(keys.starts) for keys in self._progress.sent.values())
            await trio.sleep(max(_SECONDS_BETWEEN_SAVES, spans / _SPANS_SAVED_PER_SECOND))

    async def _save(self) -> None:
        current = self._progress.sent, self.host.loop.problem
        if self._has_lock and current != self._saved:
            with suppress(Error):  # an older record only makes others wait, and keep more rows
                record = self._target.record(*current)
                await to_thread.run_sync(self._registry.save, self.id, record)
                self._saved = current
