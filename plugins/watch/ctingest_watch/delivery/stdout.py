"""Printing an alert, which a follower does if it has no other channel."""

import json
import os
from dataclasses import dataclass

import trio

from ctingest_watch.delivery.channel import NotSent
from ctingest_watch.messages.alert import Alert

STDOUT = "stdout"
"""The id of this channel."""


@dataclass(frozen=True)
class Stdout:
    as_json: bool

    async def send(self, alert: Alert) -> None:
        line = json.dumps(alert) if self.as_json else alert["text"]
        await trio.to_thread.run_sync(_write, f"{line}\n".encode(), abandon_on_cancel=True)


def _write(data: bytes) -> None:
    """Without `sys.stdout`, whose lock a full pipe would hold when the process has to end."""
    try:
        while data:
            data = data[os.write(1, data) :]
    except OSError as error:
        raise NotSent(f"cannot write to it: {error.strerror}") from None
