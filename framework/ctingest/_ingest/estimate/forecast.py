"""The arithmetic of a disk that a follower fills. Times are in days, and nothing here does I/O."""

import math
from dataclasses import dataclass, replace

DAY = 86_400.0

# The entries a day that a follower is assumed to fetch while it catches up.
_CATCH_UP_RATE = 10_000 * DAY
# A disk counts as full once it lacks room for this long a time of new files.
_HEADROOM = 1 / 24
_FIRST_STEP, _STEP_FACTOR, _HORIZON = 1 / 1440, 1.02, 36_500.0
# A period that is recommended leaves room for the logs to grow faster.
_USABLE_SHARE = 0.8
_PERIODS = (*(hours / 24 for hours in (1, 3, 6, 12)), *range(1, 3651))


@dataclass(frozen=True)
class Forecast:
    rate: float
    """New entries a day."""
    backlog: float
    """Earlier entries that are yet to be fetched."""
    held: float
    """Rows that the table has."""
    followed: float
    """Entries that were logged since following began, and have been stored."""
    replaced_bytes: float
    """What a row takes in the files that compaction replaces. They stay for the retention."""
    kept_bytes: float
    """What a row takes for good, with all that is derived from it."""
    retention: float
    period: float | None

    def needed_after(self, days: float) -> float:
        """The bytes that will be in use then, beyond those that are now."""
        kept, retention = self._fetched_by(days), self.retention
        if self.period is not None:
            # Deleted rows stay on disk for the retention too.
            deleted = min(max(self.followed - self.held, 0), self.rate * retention)
            kept = min(kept, max(self.rate * (self.period + retention) - self.held - deleted, 0))
        replaced = self._fetched_by(days) - self._fetched_by(days - retention)
        replaced += self._fetched_by(-retention)
        headroom = self.rate * _HEADROOM
        return (kept + headroom) * self.kept_bytes + (replaced + headroom) * self.replaced_bytes

    def days_until_full(self, free: float) -> float | None:
        """None if the disk never fills."""
        days = 0.0
        while self.needed_after(days) <= free:
            if (days := max(days * _STEP_FACTOR, _FIRST_STEP)) > _HORIZON:
                return None
        return days

    def longest_period(self, free: float) -> float | None:
        """The longest period with which the disk never fills, or None if not even an hour fits."""
        low, high = 0, len(_PERIODS)
        while low < high:
            middle = (low + high) // 2
            trial = replace(self, period=_PERIODS[middle])
            if trial.days_until_full(free * _USABLE_SHARE) is None:
                low = middle + 1
            else:
                high = middle
        return _PERIODS[low - 1] if low else None

    def _fetched_by(self, days: float) -> float:
        """The entries from now until then. For a time in the past, the result is negative."""
        if days < 0:
            return max(self.rate * days, -self.followed)
        within_period = math.inf if self.period is None else self.rate * self.period
        return self.rate * days + min(self.backlog, within_period, _CATCH_UP_RATE * days)
