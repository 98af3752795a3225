"""Sending a sink the rows that have been replaced in the table since it received them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trio import to_thread

from ctingest._base.errors import Error
from ctingest._contracts.optional import SupportsReplace
from ctingest._ingest.task import cut
from ctingest._replicas.copy import Copier
from ctingest._replicas.refetch import replace_rows
from ctingest._replicas.registry import Keys, Registry
from ctingest._replicas.targets import Target
from ctingest._sink.committer import Committer, RunStats
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import IndexSet, from_lists, intersect, subtract, unite
from ctingest.notes.repairs import Replaced

_ROWS_PER_REPLACEMENT = 4096


@dataclass(frozen=True)
class Repairs:
    """Those that a sink has yet to be sent. The table must be refreshed after they are read."""

    registry: Registry
    sink: SinkHandle
    keys: Keys
    _notes: Sequence[str]
    """What the table keeps for the sink, if that is a registered replica."""
    _marks: Sequence[str]
    """The files that tell the sink's metadata store that it has had these repairs."""

    @classmethod
    async def read(cls, registry: Registry, sink: SinkHandle, target: Target) -> "Repairs | None":
        """None while a repair is running, since the table may still have its old rows."""
        store, folder = await sink.notes(), f"repaired{target.filter}/"

        def read() -> Repairs | None:
            record = registry.record(target.id)
            is_replica = record is not None and record.filter == target.filter
            notes, keys = registry.to_resend(target.id) if is_replica else ([], {})
            repairs = {folder + each.id: each for each in Replaced.read(registry.metadata).values()}
            marks = sorted(repairs.keys() - (store.read(folder).keys() if repairs else ()))
            if (notes or marks) and registry.is_replacing():
                return None
            keys = unite(keys, *(from_lists(repairs[mark].keys) for mark in marks))
            return cls(registry, sink, keys, notes, marks)

        return await to_thread.run_sync(read, abandon_on_cancel=True)

    def among(self, sent: Keys, table: SinkHandle) -> Keys:
        """Rows that `--keep` has deleted since cannot be sent, and stay in the sink."""
        return subtract(intersect(self.keys, sent), table.given_up)

    async def mark_as_sent(self) -> None:
        store = await self.sink.notes()
        for mark in self._marks:
            await to_thread.run_sync(store.write, mark, b"", abandon_on_cancel=True)
        with suppress(Error):  # the table may be read-only, and the rows are only sent again
            await to_thread.run_sync(self.registry.forget, self._notes)


async def resend(
    copier: Copier, keys: Keys, stats: RunStats, on_commit: Callable[[Keys], None]
) -> None:
    """A sink that stores each key once would ignore the rows if they were only written."""
    if not copier.sink.supports(SupportsReplace):
        await copier.copy(keys, Committer(copier.sink.commit, stats), on_commit)
        return
    for log, indexes in keys.items():
        for spans in cut(log, indexes, _ROWS_PER_REPLACEMENT):
            await _replace(copier, part := {log: IndexSet.covering(spans)}, stats)
            on_commit(part)


async def _replace(copier: Copier, keys: Keys, stats: RunStats) -> None:
    receipts: list[Any] = []

    async def defer_commit(more: Sequence[Any], keys: Keys, rows: int) -> int:
        receipts.extend(more)
        return rows

    await copier.copy(keys, Committer(defer_commit, stats), lambda keys: None)
    await replace_rows(copier.sink, keys, receipts)
    stats.record(keys)  # the table may have dropped some
