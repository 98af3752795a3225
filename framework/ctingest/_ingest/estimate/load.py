"""How much a follower has to fetch: each log's growth, and the entries that it is behind by."""

from dataclasses import dataclass

from ctingest._contracts.source import Growth
from ctingest._ingest.estimate.forecast import DAY


@dataclass(frozen=True)
class LogLoad:
    """One log whose growth is known."""

    growth: Growth
    size: int
    due: float
    """Earlier entries that the follower lacks, or that the settings ask for."""
    followed: int
    starts_at_period: bool
    """Whether it is yet to be started, and would start at the edge of a `--keep`."""

    def backlog(self, period: float | None) -> float:
        """The earlier entries that will be fetched, if the table keeps so many seconds."""
        if period is None:
            return self.due
        due = self.size if self.starts_at_period else self.due
        return min(due, self.growth.entries_per_day * period / DAY)
