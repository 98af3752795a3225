"""A consumer: something that is kept up to date from a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Metric:
    """One sample for Prometheus."""

    name: str
    """Served as `ctingest_NAME`. It is a counter if the name ends in `_total`, else a gauge."""
    help: str
    """One line that describes the metric."""
    value: float
    """The current value."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The same label names in every sample of one metric."""


@dataclass(frozen=True)
class Replica:
    """A sink that is kept up to date from the table."""

    url: str
    """Its URL, for which a plugin must offer a sink."""
    choices: Mapping[str, object] = field(default_factory=dict)
    """Its own `columns` and `match`, as in the config file. By default, it is sent everything."""
