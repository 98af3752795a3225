"""What the driver and a worker say to each other, and how it crosses a link."""

import pickle
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

import trio

from ctingest._performer import Event, Limits
from ctingest._roles import Link, Notes, Source
from ctingest._scribe import Scribe
from ctingest._spans import Span


@dataclass(frozen=True)
class Assignment:
    """The driver's first message. The worker's first is `Done`, once it is seen to be fit."""

    source: Source
    notes: Notes
    scribe: Scribe
    limits: Limits
    briefings: Mapping[str, object]
    log_level: int
    spares_pandas: bool
    probe: str | None
    """A note that the worker has to find, to show that it writes where the driver commits."""


@dataclass(frozen=True)
class Perform:
    task: int
    spans: list[Span]


@dataclass(frozen=True)
class Cancel:
    task: int


@dataclass(frozen=True)
class Told:
    task: int
    event: Event


@dataclass(frozen=True)
class Taken:
    """The answer to a receipt. A task waits for it, so that a slow sink slows the workers."""

    task: int


@dataclass(frozen=True)
class Done:
    task: int
    result: str | Exception | None


@dataclass(frozen=True)
class Pulse:
    """From a worker, each second. One that is frozen or cut off does not end its link."""


@dataclass(frozen=True)
class Share:
    log: str
    fraction: float


@dataclass(frozen=True)
class News:
    """From one worker's connection to all the others', by way of the driver."""

    log: str
    news: object


@dataclass(frozen=True)
class Said:
    logger: str
    level: int
    text: str


class Post:
    """A link for trio. Sending never waits, and keeps the order."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._reader = trio.CapacityLimiter(1)
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def send(self, message: object) -> None:
        self._outbox.put(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    async def receive(self) -> object:
        """Raises `EOFError` once the other end has gone. After a cancel, it is of no more use."""
        receive = self._link.receive
        data = await trio.to_thread.run_sync(receive, abandon_on_cancel=True, limiter=self._reader)
        return pickle.loads(data)

    def close(self) -> None:
        self._outbox.put(None)
        self._sender.join(1)
        self._link.close()

    def _send_all(self) -> None:
        with suppress(EOFError):  # which the receiving side finds too
            for data in iter(self._outbox.get, None):
                self._link.send(data)
