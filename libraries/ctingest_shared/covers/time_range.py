"""The times that a question names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class TimeRange:
    """The times of logging that `--since` and `--until` choose. It is false if it has no limit."""

    since: datetime | None = None
    """The first time in it."""
    until: datetime | None = None
    """The first time after it."""

    def __bool__(self) -> bool:
        return bool(self.since or self.until)

    def has_date(self, date: str) -> bool:
        """Whether any of its times has this `seen_date`."""
        is_before = self.since and date < str(self.since.date())
        return not (is_before or (self.until and date > str(self.until.date())))

    def has_partition(self, partition: Mapping[str, str | None]) -> bool:
        """Whether a partition may have rows in it."""
        return may_have_date(self.has_date, partition)

    def filter(self, rows: pa.Table) -> pa.Table:
        """The rows whose `seen` is in it."""
        for compare, time in ((pc.greater_equal, self.since), (pc.less, self.until)):
            if time:
                rows = rows.filter(
                    compare(rows["seen"].cast(pa.int64()), round(time.timestamp() * 1e6))
                )
        return rows


def may_have_date(has_date: Callable[[str], bool], partition: Mapping[str, str | None]) -> bool:
    return not (date := partition.get("seen_date")) or has_date(date)
