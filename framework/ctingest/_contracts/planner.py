"""A planner: it finds the entries that no sink has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from ctingest._base.spans import Span

if TYPE_CHECKING:
    import pyarrow as pa


class Planner(Protocol):
    """Finds gaps. Blocking code that runs on the driver."""

    def plan(self, wanted: Sequence[Span], coverage: Sequence[pa.Table]) -> pa.Table:
        """The parts of `wanted` (one span for each log) that no table in `coverage` covers.

        The tables and the result have the columns `source_url`, `start` and `stop`.
        """
