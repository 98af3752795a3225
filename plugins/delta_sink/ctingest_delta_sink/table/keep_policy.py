"""A table's `--keep` and its logs' floors, which are table properties."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from ctingest import FatalError, Floor, KeepPolicy
from ctingest_delta_sink.txlog.base import FORMAT_PROPERTY, KEEPING_FORMAT

FOREIGN_PROPERTY = "ctingest.foreign"
"""Set on another program's table when it gets `ctingest.format`, which otherwise marks ours."""


@dataclass(frozen=True)
class PolicyProperties:
    """The names of the two properties that hold a policy."""

    period: str
    floors: str

    def read(self, properties: Mapping[str, str], table: object) -> KeepPolicy:
        with suppress(msgspec.DecodeError):
            period = msgspec.json.decode(properties.get(self.period, "null"), type=float | None)
            floors = msgspec.json.decode(properties.get(self.floors, "{}"), type=dict[str, Floor])
            if period is None or period > 0:
                return KeepPolicy(period, floors)
        raise FatalError(
            f"the property {self.period} or {self.floors} of {table} is invalid",
            remedy="set it to its value in an earlier version",
        )

    def updated(self, properties: Mapping[str, str], policy: KeepPolicy) -> dict[str, str]:
        """All of a table's properties, with these two replaced."""
        changed = {
            k: value for k, value in properties.items() if k not in (self.period, self.floors)
        }
        if FORMAT_PROPERTY not in changed:
            changed[FOREIGN_PROPERTY] = "true"
        if policy.period is not None:
            changed[self.period] = repr(policy.period)
        if policy.floors:
            changed[self.floors] = msgspec.json.encode(policy.floors, order="sorted").decode()
        # A release that knows no floors would fetch again what was given up.
        return changed | {FORMAT_PROPERTY: KEEPING_FORMAT}


OWN = PolicyProperties("ctingest.keepSeconds", "ctingest.floors")
STAGED = PolicyProperties("ctingest.mainKeepSeconds", "ctingest.mainFloors")
"""In a staging table: the floors that its merge gives to main."""
