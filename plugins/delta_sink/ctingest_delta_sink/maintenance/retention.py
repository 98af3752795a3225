"""How long vacuum keeps each kind of file, given the table's own properties."""

import math
from dataclasses import dataclass

from ctingest_delta_sink.table.snapshot import Table
from ctingest_delta_sink.txlog.checkpoints import TOMBSTONE_DEFAULT, TOMBSTONE_PROPERTY, seconds_in

_LOG_PROPERTY, _LOG_DEFAULT = "delta.logRetentionDuration", "30 days"
_CLEANUP_PROPERTY = "delta.enableExpiredLogCleanup"


@dataclass(frozen=True)
class Retention:
    """In seconds. Each may be infinite."""

    data: float
    """For ctingest's data files."""
    foreign_data: float
    """For the data files that other programs wrote."""
    log: float

    @classmethod
    def exactly(cls, seconds: float) -> "Retention":
        return cls(seconds, seconds, seconds)

    @classmethod
    def at_least(cls, seconds: float, table: Table) -> "Retention":
        """Longer where the table asks for it. A program that made it relies on Delta's defaults."""
        stated = table.properties
        defaults = {TOMBSTONE_PROPERTY: TOMBSTONE_DEFAULT, _LOG_PROPERTY: _LOG_DEFAULT}
        assumed = stated if table.is_ours else {**defaults, **stated}
        data = max(seconds, seconds_in(stated.get(TOMBSTONE_PROPERTY)))
        foreign_data = max(seconds, seconds_in(assumed.get(TOMBSTONE_PROPERTY)))
        if stated.get(_CLEANUP_PROPERTY, "true").lower() != "true":
            return cls(data, foreign_data, math.inf)
        # The data files are kept for earlier versions, which cannot be read without their log.
        return cls(data, foreign_data, max(data, seconds_in(assumed.get(_LOG_PROPERTY))))
