"""The mirror's lag, as metrics."""

from collections.abc import Callable, Iterable, Iterator

from ctingest import Error, Metric
from ctingest_catalog.mirror.mirror import Lag
from ctingest_catalog.mirror.queue import CONFLICT, DEAD

_TABLE_GAUGES: dict[str, tuple[str, Callable[[Lag], float]]] = {
    "catalog_version": ("The table's latest version", lambda lag: lag.table.version),
    "mirror_lag_versions": ("Versions that _delta_log lacks", lambda lag: lag.versions),
    "mirror_lag_seconds": ("Age of the oldest unmirrored version", lambda lag: lag.seconds),
    "mirror_attempts": ("Failed attempts to mirror the next version", lambda lag: lag.attempts),
    "mirror_dead_letters": (
        "1 if the mirror has stopped retrying a version",
        lambda lag: lag.state == DEAD,
    ),
    "mirror_conflicts": (
        "1 if _delta_log conflicts with the catalog",
        lambda lag: lag.state == CONFLICT,
    ),
}


def metrics(read_lags: Callable[[], Iterable[Lag | None]]) -> Iterator[Metric]:
    try:
        lags, is_up = list(filter(None, read_lags())), True
    except Error:
        lags, is_up = [], False
    yield Metric("catalog_up", "1 if the catalog answers", is_up)
    for lag in lags:
        for name, (text, value) in _TABLE_GAUGES.items():
            yield Metric(name, text, value(lag), {"table": lag.table.location})
