"""The order in which to read the rows that a lookup has found."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ctingest.coverage import IndexSet, Keys
from ctingest_search.sorter import Total
from ctingest_shared.covers.time_range import TimeRange

# An entry whose time is not known may be the newest.
_UNKNOWN = np.iinfo(np.int64).max


class Candidates:
    """Gives keys, newest first, until there are no more or enough of their rows have matched."""

    def __init__(
        self, entries: pa.Table, logs: Sequence[str], times: TimeRange, wanted: int | None
    ) -> None:
        log, index = entries["log"].to_numpy(), entries["index"].to_numpy()
        time = entries["time"].fill_null(_UNKNOWN).to_numpy()
        first = math.floor(times.since.timestamp()) if times.since else -math.inf
        last = times.until.timestamp() if times.until else math.inf
        # A row has an entry for each key that matched.
        order = np.lexsort((index, log))
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(index[order]) != 0) | (np.diff(log[order]) != 0)
        kept = order[is_first]
        kept = kept[(time[kept] == _UNKNOWN) | ((first <= time[kept]) & (time[kept] <= last))]
        kept = kept[np.argsort(-time[kept], kind="stable")]
        self._log, self._index, self._ages = log[kept], index[kept], -time[kept]
        self._logs, self._wanted, self._given = logs, wanted, 0
        self._matched: list[int] = []

    def next_keys(self) -> Keys:
        """Empty once no other row can be among the newest."""
        start, stop = self._given, len(self._ages)
        if self._wanted is not None and start < stop:
            newer = sum(time > -int(self._ages[start]) for time in self._matched)
            if newer >= self._wanted:
                return {}
            # More each time, as a filter may reject most. Rows of one second stay together.
            last = min(start + max(self._wanted - newer, start), stop) - 1
            stop = int(self._ages.searchsorted(self._ages[last], "right"))
        log, index, self._given = self._log[start:stop], self._index[start:stop], stop
        return {self._logs[n]: IndexSet.of(index[log == n]) for n in np.unique(log).tolist()}

    def unread(self, *, all_match: bool) -> Total:
        """The matches among the keys that were not given, going by those that were."""
        left = len(self._ages) - self._given
        if all_match or not left:
            return Total(left)
        return Total(round(left * len(self._matched) / max(self._given, 1)), "about")

    def confirm(self, rows: pa.Table) -> None:
        """Note rows that matched."""
        if self._wanted is not None and "seen" in rows.column_names:
            seen = rows["seen"].drop_null().cast(pa.int64()).to_numpy()
            self._matched += (seen // 10**6).tolist()
