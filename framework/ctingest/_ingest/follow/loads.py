"""What each log asks of a follower, from its position and the settings, for the estimate."""

import time
from collections.abc import Iterable, Mapping

from ctingest._config.settings import Settings
from ctingest._contracts.source import Growth
from ctingest._ingest.estimate.forecast import DAY
from ctingest._ingest.estimate.load import LogLoad
from ctingest._ingest.follow.tail import Position
from ctingest.notes.following import Start


def loads_of(
    positions: Iterable[Position],
    growths: Mapping[str, Growth],
    starts: Mapping[str, Start],
    settings: Settings,
) -> list[LogLoad]:
    return [
        _load_of(position, growths[position.url], starts.get(position.url), settings)
        for position in positions
        if position.url in growths
    ]


def _load_of(
    position: Position, growth: Growth, start: Start | None, settings: Settings
) -> LogLoad:
    size = position.size
    if start:
        followed = max(position.top - start.live_index, 0)
        return LogLoad(growth, size, position.lag + len(position.gaps), followed, False)
    if settings["since"]:
        wanted = growth.entries_per_day * (time.time() - settings["since"].timestamp()) / DAY
    elif settings["last"] is not None:
        wanted = settings["last"]
    elif settings["from"] is not None:
        wanted = size - settings["from"]
    else:
        return LogLoad(growth, size, 0, 0, not position.loaded)
    return LogLoad(growth, size, max(min(wanted, size) - len(position.loaded), 0), 0, False)
