"""The rows that have been replaced in the table since a sink received them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from trio import to_thread

from ctingest import Error
from ctingest.coverage import Keys, from_lists, intersect, subtract, unite
from ctingest.jobs import SinkHandle
from ctingest.notes import Replaced, ReplicaRegistry
from ctingest_replicas.target import Target


@dataclass(frozen=True)
class Repairs:
    """Those that a sink has yet to be sent. The table must be refreshed after they are read."""

    registry: ReplicaRegistry
    sink: SinkHandle
    keys: Keys
    _notes: Sequence[str]
    """What the table keeps for the sink, if that is a registered replica."""
    _marks: Sequence[str]
    """The files that tell the sink's metadata store that it has had these repairs."""

    @classmethod
    async def read(
        cls, registry: ReplicaRegistry, sink: SinkHandle, target: Target
    ) -> "Repairs | None":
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
