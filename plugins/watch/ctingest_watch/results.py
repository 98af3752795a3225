"""What `Client.watch` and `Client.inventory` return."""

from dataclasses import dataclass, field
from typing import Any

__all__ = ["InventoryResult", "WatchResult"]


@dataclass(frozen=True)
class WatchResult:
    """The result of `watch`."""

    alerts: list[dict[str, Any]]
    """The new alerts, as a webhook receives them. With `list`, `silenced` or `ack`, past ones."""
    silenced: int = 0
    """The new certificates that matched and were expected."""
    undelivered: int = 0
    """The alerts that are still in an outbox, counted for each channel."""
    complete: bool = True
    """False if the table has gaps, or does not reach back to `watch_since`."""
    covers_since: str | None = None
    """The time from which the table holds each of its logs. None means from their start."""
    items: list[dict[str, Any]] = field(default_factory=list)
    """With `dry_run`, each `item`, its numbers of `alerts` and `silenced`, and some `examples`."""


@dataclass(frozen=True)
class InventoryResult:
    """The result of `inventory`."""

    names: list[dict[str, Any]]
    """Each watched name, and the certificate that covers it longest, in the order of expiry."""
    complete: bool
    """False if there are gaps."""
    covers_since: str | None
    """The time from which each log was read. None means from their start."""
    note: str
    """A reminder of what CT cannot show."""
