"""What each way of sending an alert implements."""

from dataclasses import dataclass
from typing import Protocol

from ctingest_watch.alert import Alert


class NotSent(Exception):
    """Its text has no part of the channel's URL."""

    def __init__(self, reason: str, *, retry_after: float = 0, is_refusal: bool = False) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.is_refusal = is_refusal
        """Whether the other side works, and is likely to give the same answer again."""


class Transport(Protocol):
    async def send(self, alert: Alert) -> None:
        """Raises `NotSent`. It is cancelled at the time limit."""


@dataclass(frozen=True)
class Channel:
    id: str
    """A hash of its URL."""
    name: str
    """For messages and metrics. It has no secret."""
    transport: Transport
    digest_from: int | None = None
    """If set, this many waiting alerts, or more, are sent as one."""
