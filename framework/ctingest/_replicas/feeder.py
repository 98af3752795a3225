"""Feeding one replica what it lacks of the table, however often that fails."""

import math
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress

import trio
from trio import to_thread

from ctingest._base.backoff import Backoff
from ctingest._base.errors import Error, FatalError, StdoutClosed, UsageError
from ctingest._replicas.copy import Copier
from ctingest._replicas.metadata_copy import copy_notes
from ctingest._replicas.registry import Keys, Registry, Scope
from ctingest._replicas.repairs import Repairs, resend
from ctingest._replicas.state import ReplicaState
from ctingest._replicas.strangers import Pairing
from ctingest._replicas.targets import Target
from ctingest._replicas.watcher import TableWatcher
from ctingest._sink.committer import Committer, RunStats
from ctingest.coverage import count_keys, subtract

_BACKOFF = Backoff(0.25, 30)
_SECONDS_BETWEEN_SAVES, _SECONDS_BETWEEN_READS = 1.0, 0.5
# A follower stores each log's head about this often.
_SECONDS_BETWEEN_NOTES = 30.0
_SPANS_SAVED_PER_SECOND = 50_000


class Feeder:
    def __init__(self, target: Target, watcher: TableWatcher, registry: Registry) -> None:
        retry_for = target.context.settings["retry-for"]
        self.state = ReplicaState(target.url, target.scope, watcher, retry_for)
        self.stats = RunStats({})
        self._target, self._id = target, target.id
        self._watcher, self._registry = watcher, registry
        # A replica on standard output is not registered, since it ends with the command.
        self._is_registered = True
        self._saved: tuple[Keys, str | None] | None = None
        self._is_hurried = trio.Event()
        self._fed_before: Collection[str] = ()

    async def check(self) -> None:
        """Raise if the replica is set up wrongly. It may be down."""
        try:
            async with self._target.open(as_replica=True) as sink:
                self._is_registered = not sink.uses_stdout
        except Error as error:
            if isinstance(error, UsageError):
                raise

    async def register(self) -> None:
        if not self._is_registered:
            return
        record = await to_thread.run_sync(self._registry.record, self._id)
        if record is None:
            await to_thread.run_sync(self._registry.save, self._id, self._target.record({}, None))
        elif record.filter == self._target.filter:
            self.state.sent = record.keys
        self._fed_before = record.sent if record else ()

    async def run(self) -> None:
        """Runs until cancelled."""
        if not self._is_registered:
            return await self._feed_with_retries()
        with ExitStack() as locks:
            await self._observe_until_free(locks)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._save_periodically)
                try:
                    await self._feed_with_retries()
                finally:
                    with trio.CancelScope(shield=True):
                        await self._save()
        return None

    async def finish(self, stored: Keys) -> str | None:
        """Wait until the replica has those rows, or return why it is given up."""
        self._is_hurried.set()
        return await self.state.wait_until_it_has(stored)

    async def _observe_until_free(self, locks: ExitStack) -> None:
        """While another process feeds the replica, its record gives the state."""

        def try_lock() -> bool:
            with ExitStack() as attempt:
                if is_held := attempt.enter_context(self._registry.lock(self._id)):
                    locks.push(attempt.pop_all())
                return is_held

        while True:
            try:
                if await to_thread.run_sync(try_lock):
                    self.state.compared_at = -math.inf
                    return
                await self._observe()
            except Error as error:
                self.state.record_failure(error)
            await trio.sleep(_SECONDS_BETWEEN_READS)

    async def _observe(self) -> None:
        state, ours, began = self.state, self._target.record({}, None), time.monotonic()
        record = await to_thread.run_sync(self._registry.record, self._id) or ours
        _, state.to_resend = await to_thread.run_sync(self._registry.to_resend, self._id)
        if record.filter != ours.filter or record.scope not in (ours.scope, Scope()):
            raise FatalError("another command is feeding it a different choice of rows")
        before, state.sent, state.compared_at = state.sent, record.keys, began
        if record.error:
            raise Error(record.error)
        if not state.lacking():
            state.end_work()
        elif state.error or before != state.sent:
            state.record_progress({})
        else:
            state.begin_work()

    async def _feed_with_retries(self) -> None:
        failures = 0
        while True:
            self.state.begin_work()
            try:
                async with self._target.open(as_replica=True) as sink:
                    await self._feed(Copier(self._watcher.table, sink, await sink.writer()))
            except StdoutClosed:
                self.state.is_closed = True
                raise
            except Error as error:
                failures = failures + 1 if self.state.error else 1
                self.state.record_failure(error)
            with trio.move_on_after(_BACKOFF.delay(failures)):
                await self._is_hurried.wait()
            self._is_hurried = trio.Event()

    async def _feed(self, copier: Copier) -> None:
        """Returns if the sink has lost its rows. Opening it again resets its ledger."""
        state, sink, reload_at = self.state, copier.sink, -math.inf
        interval, committer = await sink.coverage_interval(), Committer(sink.commit, self.stats)
        pairing = Pairing(copier.table, sink, self._target.context, self._fed_before)
        is_first, notes_due, checked = True, -math.inf, set[str]()
        while not await sink.has_lost_rows():
            refreshed, stored = self._watcher.refreshed, state.scope.of(self._watcher.stored)
            began = time.monotonic()
            if await pairing.check(stored) or stored.keys() - checked:
                await pairing.record()
                checked, reload_at, notes_due = checked | stored.keys(), -math.inf, -math.inf
            # Rows may be deleted from it, or sent to it by `export`.
            if sink.keeps_progress and trio.current_time() >= reload_at:
                # Its rows of any other log may not be this table's, so they are not recorded.
                held, reload_at = await sink.accounted_for(), trio.current_time() + interval
                state.sent = {
                    log: keys
                    for log, keys in held.items()
                    if log in checked or log in self._fed_before
                }
            if await self._resend(copier, is_first=is_first) or trio.current_time() >= notes_due:
                await copy_notes(copier.table, sink, self._target, stored)
                notes_due = trio.current_time() + _SECONDS_BETWEEN_NOTES
            is_first, state.compared_at = False, began
            wanted = subtract(stored, state.sent)
            await copier.copy(wanted, committer, state.record_progress)
            if unsent := subtract(wanted, state.sent):
                await self._watcher.refresh()  # they may have been given up just now
                if left := count_keys(state.lacking(unsent)):
                    cause = f"{copier.table.url} did not give {left:,} of its rows"
                    raise Error(cause, remedy="run `ctingest gaps --check`")
            state.end_work()
            await refreshed.wait()
            state.begin_work()
        state.sent = {}

    async def _resend(self, copier: Copier, *, is_first: bool) -> bool:
        """Returns whether rows were sent. Only repairs from before its registration lack a note."""
        notes, self.state.to_resend = await to_thread.run_sync(self._registry.to_resend, self._id)
        if not (notes or is_first):
            return False
        repairs = await Repairs.read(self._registry, copier.sink, self._target)
        if repairs is None or not (notes or repairs.keys):
            return False
        await self._watcher.refresh()
        if self._watcher.error:
            raise self._watcher.error
        keys = repairs.among(self.state.sent, copier.table)
        await resend(copier, keys, self.stats, lambda keys: self.state.record_progress({}))
        await repairs.mark_as_sent()
        self.state.to_resend = {}
        return bool(keys)

    async def _save_periodically(self) -> None:
        while True:
            await self._save()
            # A table with millions of gaps has a large record. The pause goes by that size, since
            # the time that a save took may only show that the machine was busy.
            spans = sum(len(keys.starts) for keys in self.state.sent.values())
            await trio.sleep(max(_SECONDS_BETWEEN_SAVES, spans / _SPANS_SAVED_PER_SECOND))

    async def _save(self) -> None:
        if (current := (self.state.sent, self.state.problem)) != self._saved:
            with suppress(Error):  # an older record only makes others wait, and keep more rows
                record = self._target.record(*current)
                await to_thread.run_sync(self._registry.save, self._id, record)
                self._saved = current
