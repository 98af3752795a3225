"""The shapes of the inventory's charts, which its template draws in SVG."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from ctingest_watch.messages.watched_name import Sighting

_DAY, _WEEKS = 86_400, 13
DAYS_BACK, DAYS_AHEAD = 30, 90
"""The ends of the axis that every name's bar shares."""


@dataclass(frozen=True)
class Week:
    label: str
    """Its first day. The first week begins now."""
    expiring: int
    due: int
    """How many of those should have been renewed by now."""


def weeks(covers: Iterable[Sighting], now: float) -> list[Week]:
    expiring, due = Counter[int](), Counter[int]()
    for cover in covers:
        expiring[number := int((cover.not_after - now) // (7 * _DAY))] += 1
        due[number] += cover.due <= now
    starts = (datetime.fromtimestamp(now + 7 * _DAY * each, UTC) for each in range(_WEEKS))
    return [Week(f"{day.day} {day:%b}", expiring[n], due[n]) for n, day in enumerate(starts)]


def position(moment: float, now: float) -> float:
    """On the axis, from 0 to 100."""
    share = ((moment - now) / _DAY + DAYS_BACK) / (DAYS_BACK + DAYS_AHEAD)
    return round(100 * min(max(share, 0), 1), 1)
