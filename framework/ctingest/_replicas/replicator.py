"""Keeping a command's replicas up to date, beside its own work."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import pyarrow as pa
import trio

from ctingest._base.console import first_error, logger
from ctingest._base.errors import Error, Interrupted, StdoutClosed, UsageError
from ctingest._base.progress import Progress
from ctingest._base.signals import stoppable
from ctingest._base.text import counted
from ctingest._contracts.consumer import Metric, Replica
from ctingest._plugin.command import Context
from ctingest._plugin.resolve import find_source
from ctingest._replicas.feeder import Feeder
from ctingest._replicas.registry import Registry
from ctingest._replicas.state import ReplicaState
from ctingest._replicas.targets import Origin, Target, find_replicas, replica_target
from ctingest._replicas.watcher import TableWatcher
from ctingest._sink.columns.known import KnownColumns
from ctingest._sink.columns.projection import Projection
from ctingest._sink.handle import SinkHandle, open_sink
from ctingest.coverage import count_keys

# How long a replica that hangs may delay a command's start, and the end of one that is stopped.
_CHECK_TIMEOUT, _STOP_TIMEOUT = 3.0, 10.0


class Replicator:
    """With no feeders, it does nothing."""

    def __init__(self, feeders: Sequence[Feeder] = (), watcher: TableWatcher | None = None) -> None:
        self.feeders, self._watcher = feeders, watcher
        self.is_started = trio.Event()

    async def start(self, writing: SinkHandle | None = None) -> None:
        """Register the replicas, and begin. They are sent each commit of `writing` at once."""
        if self._watcher:
            for feeder in self.feeders:
                await feeder.register()
            await self._watcher.refresh()
            if writing:
                writing.commit_listeners.append(self._watcher.wake)
        self.is_started.set()

    async def finish(self) -> Error | None:
        """Wait until each replica has what the table holds now, or has failed for long enough."""
        if not self._watcher:
            return None
        failures: list[Error] = []
        with trio.CancelScope() as scope:
            await stoppable(lambda: self._catch_up(failures.append), scope.cancel)
        if not scope.cancel_called:
            return first_error(failures)
        self._warn_of_lag()
        return Interrupted()

    async def stop(self) -> None:
        """Give the replicas a moment for the last commit. The next command sends them the rest."""
        if not self._watcher or not self.is_started.is_set():
            return
        await self._watcher.refresh()
        with trio.move_on_after(_STOP_TIMEOUT):
            async with trio.open_nursery() as nursery:
                for feeder in self.feeders:
                    if not feeder.state.problem:
                        nursery.start_soon(feeder.finish, self._watcher.stored)
        self._warn_of_lag()

    def _warn_of_lag(self) -> None:
        for state in self._states:
            if lag := count_keys(state.lacking()):
                logger.warning("the replica %s still lacks %s", state.name, counted(lag, "row"))

    def metrics(self) -> Iterator[Metric]:
        for feeder in self.feeders:
            state, sent = feeder.state, sum(list(feeder.stats.sent.values()))
            labels, lag = {"replica": state.name}, count_keys(state.lacking())
            yield Metric("replica_up", "1 if the replica works", not state.problem, labels)
            yield Metric("replica_lag_entries", "Rows that the replica lacks", lag, labels)
            yield Metric("replica_entries_total", "Rows sent to the replica", sent, labels)
            yield Metric("replica_errors_total", "Failures of the replica", state.failures, labels)

    def problems(self) -> dict[str, str]:
        return {state.name: text for state in self._states if (text := state.problem)}

    @property
    def _states(self) -> list[ReplicaState]:
        return [feeder.state for feeder in self.feeders if not feeder.state.is_closed]

    async def _catch_up(self, on_failure: Callable[[Error], None]) -> None:
        assert self._watcher is not None
        await self._watcher.refresh()
        if self._watcher.error:
            return on_failure(self._watcher.error)
        stored = self._watcher.stored

        async def finish(feeder: Feeder) -> None:
            problem, sent = await feeder.finish(stored), feeder.stats.sent.total()
            if problem:
                lag = counted(count_keys(feeder.state.lacking(stored)), "row")
                remedy = (
                    "the table has its rows, so run the same command again once it works, or "
                    "forget it with `ctingest replicas --remove URL`"
                )
                on_failure(
                    Error(f"the replica {feeder.state.name} lacks {lag}: {problem}", remedy=remedy)
                )
            elif sent:
                logger.info("Sent %s to %s", counted(sent, "row"), feeder.state.name)

        def lag() -> int:
            return sum(count_keys(state.lacking(stored)) for state in self._states)

        with Progress("Sending to replicas", total := lag()) as progress:
            async with trio.open_nursery() as nursery:
                for feeder in self.feeders:
                    nursery.start_soon(finish, feeder)
                while nursery.child_tasks:
                    progress.done = max(total - lag(), 0)
                    await trio.sleep(0.05)
        return None


@asynccontextmanager
async def open_origin(
    context: Context, url: str, schema: pa.Schema | None = None
) -> AsyncIterator[tuple[SinkHandle, Origin]]:
    """A table, to be read on a thread of its own. If it is yet to be created, it gets `schema`."""
    known = KnownColumns(context.plugins, *find_source(context))
    async with open_sink(url, context, Projection(schema or known.standard), known) as table:
        if table.table is None:
            cause = f"rows are copied from a table, and {url} cannot be read"
            raise UsageError(cause, remedy="use --table")
        yield table, Origin(url, table.columns, known)


def replicas_of(
    context: Context, sinks: Sequence[SinkHandle]
) -> AbstractAsyncContextManager[Replicator]:
    """`replicating`, for a command that fetches into the first of some sinks."""
    replicas, table = find_replicas(context), sinks[-1]
    if replicas and len(sinks) > 1:
        logger.info("Replicas are sent the staged rows by `merge`")
        replicas = []
    return replicating(context, replicas, table.url, table.columns)


@asynccontextmanager
async def replicating(
    context: Context, replicas: Sequence[Replica], url: str, schema: pa.Schema | None
) -> AsyncIterator[Replicator]:
    """Check the replicas of the table at `url`. They are fed once the result is started."""
    if not replicas:
        yield Replicator()
        return
    async with open_origin(context, url, schema) as (table, origin):
        targets = [replica_target(context, origin, replica) for replica in replicas]
        async with feeding(table, targets, context.settings["poll"]) as replicator:
            yield replicator


@asynccontextmanager
async def feeding(
    table: SinkHandle, targets: Sequence[Target], poll: float, *, ends_with_stdout: bool = False
) -> AsyncIterator[Replicator]:
    watcher, registry = TableWatcher(table, poll), Registry(await table.notes())
    replicator = Replicator([Feeder(target, watcher, registry) for target in targets], watcher)
    with trio.move_on_after(_CHECK_TIMEOUT):
        async with trio.open_nursery() as nursery:
            for feeder in replicator.feeders:
                nursery.start_soon(feeder.check)

    async def feed(feeder: Feeder) -> None:
        await replicator.is_started.wait()
        try:
            await feeder.run()
        except* StdoutClosed:
            if ends_with_stdout:
                raise

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watcher.run)
        for feeder in replicator.feeders:
            nursery.start_soon(feed, feeder)
        yield replicator
        nursery.cancel_scope.cancel()
