"""A round of maintenance: its locks, and the order of its steps."""

from collections import Counter
from collections.abc import Callable

from ctingest import Error, Progress
from ctingest_delta_sink.maintenance.compaction import Compaction
from ctingest_delta_sink.maintenance.follower_bins import FollowerBins
from ctingest_delta_sink.maintenance.vacuum import FollowerVacuum, Retention, vacuum
from ctingest_delta_sink.table.open_table import MAINTENANCE, WRITERS, OpenTable


class Optimizer:
    """Vacuum comes before compaction, which needs the space that it frees."""

    def __init__(self, table: OpenTable, *, is_retention_given: bool) -> None:
        """A retention that the user gave to `optimize` overrides the table's own."""
        self._is_retention_given = is_retention_given
        # It opens the table again, because it runs on its own thread, concurrently with commits.
        self.table = OpenTable(table.store, table.source_schema, table.catalog)
        # Vacuum keeps the pages of the saved summary, which a running follower may be using.
        self.table.tracker.saves_periodically = False
        self._bins, self._vacuum = FollowerBins(), FollowerVacuum()

    def run(
        self, progress: Progress, check_cancelled: Callable[[], None], retention: float | None
    ) -> Counter[str]:
        table, compaction = self.table, Compaction(self.table, progress, check_cancelled)
        self._require_table()
        with table.acquire_lock(MAINTENANCE, check_cancelled):
            self._begin_write(table.check)
            if retention is not None:
                compaction.counts["vacuumed"] += vacuum(table, self._retention(retention))
                compaction.deletes_at_once = self._retention(retention).data == 0
            with table.store.lock(WRITERS, shared=True):
                compaction.run()
                table.txlog.checkpoint()
            if retention is not None and compaction.counts["removed"]:
                compaction.counts["vacuumed"] += vacuum(table, self._retention(retention))
            with table.store.lock(WRITERS, shared=True):
                table.finish_writing()
        return compaction.counts

    def run_for_follower(
        self, progress: Progress, check_cancelled: Callable[[], None], retention: float | None
    ) -> Counter[str]:
        table, compaction = self.table, Compaction(self.table, progress, check_cancelled)
        self._require_table()
        with table.store.lock(MAINTENANCE, wait=False) as acquired:
            if acquired:
                self._begin_write(table.refresh)
                if retention is not None:
                    compaction.counts["vacuumed"] += self._vacuum.run(table, retention)
                with table.store.lock(WRITERS, shared=True):
                    compaction.run_for_follower(self._bins)
        return compaction.counts

    def _retention(self, seconds: float) -> Retention:
        if self._is_retention_given:
            return Retention.exactly(seconds)
        return Retention.at_least(seconds, self.table)

    def _require_table(self) -> None:
        if not self.table.open():
            raise Error(f"there is no table at {self.table}", remedy="check --table")

    def _begin_write(self, load: Callable[[], bool]) -> None:
        with self.table.store.lock(WRITERS, shared=True):
            load()
            self.table.begin_write()
