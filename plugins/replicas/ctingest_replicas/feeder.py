"""Sending an open replica the rows, the repairs and the metadata that it lacks."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import trio
from trio import to_thread

from ctingest import Error, Snapshot
from ctingest.coverage import Keys, count_keys, intersect, subtract, unite
from ctingest.jobs import ConsumerHost, Copier
from ctingest.notes import ReplicaRegistry
from ctingest_replicas.histories import HistoryCheck
from ctingest_replicas.metadata_copy import copy_notes
from ctingest_replicas.repairs import Repairs
from ctingest_replicas.target import Target

# A follower stores each log's head about this often.
_SECONDS_BETWEEN_NOTES = 30.0


@dataclass
class ReplicaProgress:
    """What a replica has. It outlasts a `Feeder`, and the metrics read it from another thread."""

    sent: Keys = field(default_factory=dict)
    to_resend: Keys = field(default_factory=dict)
    """Rows that the table has replaced since they were sent."""


class Feeder:
    """It lasts until the sink fails or loses its rows."""

    def __init__(
        self,
        host: ConsumerHost,
        target: Target,
        registry: ReplicaRegistry,
        copier: Copier,
        progress: ReplicaProgress,
        fed_before: Collection[str],
    ) -> None:
        """`fed_before` has the logs in the table's record of this replica."""
        self.copier = copier
        self.is_waiting_for_repair = False
        """Whether a running repair has rows for it, which the table may not have yet."""
        self._host, self._target, self._registry = host, target, registry
        self._progress, self._fed_before = progress, fed_before
        self._histories = HistoryCheck(host.job, copier.sink, fed_before)
        self._checked_logs: set[str] = set()
        self._reload_at = self._notes_due_at = -math.inf
        self._has_looked_for_repairs = False

    async def send_missing_rows(self, snapshot: Snapshot) -> None:
        table, sink, progress = self.copier.table, self.copier.sink, self._progress
        stored = self._target.scope.of(snapshot.coverage)
        if await self._histories.check(stored) or stored.keys() - self._checked_logs:
            await self._histories.record()
            self._checked_logs |= stored.keys()
            self._reload_at = self._notes_due_at = -math.inf
        if sink.keeps_progress and trio.current_time() >= self._reload_at:
            await self._reload_sent()
        if await self._resend_repairs() or trio.current_time() >= self._notes_due_at:
            await copy_notes(table, sink, self._target, stored)
            self._notes_due_at = trio.current_time() + _SECONDS_BETWEEN_NOTES
        wanted = subtract(stored, progress.sent)
        await self.copier.copy(wanted, self._record_sent)
        if unsent := subtract(wanted, progress.sent):
            latest = await self._host.load_snapshot()  # they may have been given up just now
            if left := count_keys(intersect(unsent, latest.coverage)):
                cause = f"{table.url} did not give {left:,} of its rows"
                raise Error(cause, remedy="run `ctingest gaps --check`")

    async def _reload_sent(self) -> None:
        """Rows may be deleted from the sink, or sent to it by `export`."""
        sink = self.copier.sink
        held = await sink.accounted_for()
        self._reload_at = trio.current_time() + await sink.coverage_interval()
        # Its rows of any other log may not be this table's, so they are not recorded.
        ours = self._checked_logs.union(self._fed_before)
        self._progress.sent = {log: keys for log, keys in held.items() if log in ours}

    async def _resend_repairs(self) -> bool:
        """Returns whether rows were sent. Only repairs from before its registration lack a note."""
        progress, registry = self._progress, self._registry
        notes, progress.to_resend = await to_thread.run_sync(registry.to_resend, self._target.id)
        self.is_waiting_for_repair = False
        if self._has_looked_for_repairs and not notes:
            return False
        if (repairs := await Repairs.read(registry, self.copier.sink, self._target)) is None:
            self.is_waiting_for_repair = True
            return False
        self._has_looked_for_repairs = True
        if not (notes or repairs.keys):
            return False
        await self._host.load_snapshot()
        keys = repairs.among(progress.sent, self.copier.table)
        await self.copier.resend(keys, lambda keys: self._host.loop.record_progress())
        await repairs.mark_as_sent()
        progress.to_resend = {}
        return bool(keys)

    def _record_sent(self, keys: Keys) -> None:
        sent = self._progress.sent
        before = {log: sent[log] for log in keys if log in sent}
        self._progress.sent = {**sent, **unite(before, keys)}
        self._host.loop.record_progress()
