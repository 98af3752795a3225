"""How far a log's floor can rise, by the times of its stored rows.

Timestamps are not in order, but an entry is in the tree within the merge delay. So if a row is
older than the period by more than that delay, every entry below it is older than the period,
whether or not it is stored.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ctingest import Progress, canonical_url
from ctingest.coverage import IndexSet, Keys, count_keys, split_by_url
from ctingest.jobs import SinkHandle, cut_stripe

_WINDOW = 1 << 16
# Two, since a single row may look old only because its timestamp is wrong.
_WITNESSES = 2


@dataclass
class FloorSearch:
    """Finds a log's floor from its rows, given in windows and in order. Times are Unix seconds."""

    now: float
    cutoff: float
    merge_delay: float
    passable: IndexSet
    """What may be given up. At first, that is what already has been."""
    has_ended: bool = False
    _witnesses: list[int] = field(default_factory=list)

    @property
    def floor(self) -> int:
        starts_at_zero = bool(self.passable) and self.passable.starts[0] == 0
        return int(self.passable.stops[0]) if starts_at_zero else 0

    def add(self, rows: pa.Table) -> None:
        """The columns are `cert_index` and `time`. A row with no time, or with one in the
        future, is treated like a hole.
        """
        indexes = np.asarray(rows["cert_index"])
        microseconds = rows["time"].cast(pa.timestamp("us", "UTC"), safe=False)
        times = np.asarray(microseconds.cast(pa.int64()).fill_null(2**63 - 1)) / 1e6
        if len(recent := indexes[(times >= self.cutoff) & (times <= self.now)]):
            self.has_ended, first = True, recent.min()
            self.passable &= IndexSet.spanning(0, first)
            indexes, times = indexes[indexes < first], times[indexes < first]
        self.passable |= IndexSet.of(indexes[times < self.cutoff])
        self.add_witnesses(IndexSet.of(indexes[times < self.cutoff - self.merge_delay]))

    def add_witnesses(self, indexes: IndexSet) -> None:
        """Rows that are older than the period by more than the merge delay."""
        self.passable |= indexes
        for start, stop in list(indexes.spans())[-_WITNESSES:]:
            self._witnesses = [*self._witnesses, *range(start, stop)[-_WITNESSES:]][-_WITNESSES:]
        if len(self._witnesses) == _WITNESSES:
            self.passable |= IndexSet.spanning(0, self._witnesses[0])


async def find_floors(
    table: SinkHandle, stored: Keys, searches: Mapping[str, FloorSearch], progress: Progress
) -> dict[str, int]:
    """It looks at each log's rows up to the first one that is in the period."""
    async for stripe in table.stripes(stored):
        for keys in cut_stripe(stripe, _WINDOW):
            if not (wanted := {log: keys[log] for log in keys if not searches[log].has_ended}):
                break
            await _search(table, wanted, searches)
            progress.done += count_keys(wanted)
        if all(search.has_ended for search in searches.values()):
            break
    return {log: search.floor for log, search in searches.items()}


async def _search(table: SinkHandle, keys: Keys, searches: Mapping[str, FloorSearch]) -> None:
    column, unknown = table.known.time_column("--keep"), {}
    dates = await table.dates_in(keys, column)
    for log, indexes in keys.items():
        search = searches[log]
        date = str(datetime.fromtimestamp(max(search.cutoff - search.merge_delay, 0), UTC).date())
        if max((each or date for each in dates), default=date) < date:
            search.add_witnesses(indexes)
        else:
            unknown[log] = indexes
    parts = defaultdict(list)
    async for rows in table.read(unknown, [column]):
        for url, own in split_by_url(pa.table(rows)):
            times = pa.table({"cert_index": own["cert_index"], "time": own[column]})
            parts[canonical_url(url)].append(times)
    for log, times in parts.items():
        searches[log].add(pa.concat_tables(times))
