"""The shapes of the logs' charts, which the templates draw in SVG."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, pairwise

from ctingest.coverage import IndexSet
from ctingest.results import LogStatus

CELLS = 200
_FEWEST_DAYS, _MOST_DAYS, _GAPS_LISTED = 14, 60, 10


@dataclass(frozen=True)
class Stretch:
    """Neighbouring cells of one kind: stored, partial, missing or lag."""

    kind: str
    x: int
    width: int
    first: int
    last: int


@dataclass(frozen=True)
class Coverage:
    runs: Sequence[Stretch]
    start: int
    stop: int
    gaps: Sequence[tuple[int, int]]
    """The first few."""
    gap_count: int


def coverage_of(log: LogStatus, stored: IndexSet) -> Coverage:
    """Only a cell with every entry counts as stored, so even a gap of one entry shows."""
    start, stop = min(log.floor or log.start, log.start), max(log.tree_size or 0, log.stop)
    gaps = IndexSet.spanning(start, log.stop) - stored
    edges = [start + (stop - start) * cell // CELLS for cell in range(CELLS + 1)]
    cells = [(low, max(high, low + 1)) for low, high in pairwise(edges)]

    def kind(cell: tuple[int, int]) -> str:
        if not (wanted := IndexSet.spanning(cell[0], min(cell[1], log.stop))):
            return "lag"
        lacking = len(wanted & gaps)
        return "missing" if lacking == len(wanted) else "partial" if lacking else "stored"

    runs, x = [], 0
    for name, group in groupby(cells if start < stop else (), kind):
        alike = list(group)
        runs.append(Stretch(name, x, len(alike), alike[0][0], alike[-1][1] - 1))
        x += len(alike)
    listed = zip(
        gaps.starts[:_GAPS_LISTED].tolist(), gaps.stops.tolist()[:_GAPS_LISTED], strict=True
    )
    return Coverage(runs, start, stop, list(listed), len(gaps.starts))


def total_by_day(logs: Iterable[LogStatus]) -> Counter[str]:
    return sum((Counter(log.daily or {}) for log in logs), Counter())


def days_shown(counts: Mapping[str, int]) -> list[str]:
    """Every day up to the last one that has entries. A log may claim any date."""
    dates, tomorrow = [], date.today() + timedelta(days=1)
    for text in counts:
        with suppress(ValueError):
            if date(1970, 1, 1) <= (day := date.fromisoformat(text)) <= tomorrow:
                dates.append(day)
    if not dates:
        return []
    count = min(max((max(dates) - min(dates)).days + 1, _FEWEST_DAYS), _MOST_DAYS)
    return [str(max(dates) - timedelta(days=back)) for back in reversed(range(count))]
