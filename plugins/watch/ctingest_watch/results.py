"""What `Client.watch` returns."""

from dataclasses import dataclass
from typing import Any

__all__ = ["WatchResult"]


@dataclass(frozen=True)
class WatchResult:
    """The result of `watch`."""

    alerts: list[dict[str, Any]]
    """The new alerts, as a webhook receives them. With `list` or `silenced`, the past ones."""
    silenced: int = 0
    """The new certificates that matched and were expected."""
    undelivered: int = 0
    """The alerts that are still in an outbox, counted for each channel."""
    complete: bool = True
    """False if the table has gaps, or does not reach back to `watch_since`."""
    covers_since: str | None = None
    """The time from which the table holds each of its logs. None means from their start."""
