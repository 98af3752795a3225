"""What the driver and a worker say to each other, and how it crosses a link."""

import pickle
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

import trio

from ctingest._base.errors import FatalError
from ctingest._base.spans import Span
from ctingest._plugin.protocols import Link, MetadataStore, Source
from ctingest._sink.writer import BatchWriter
from ctingest._tasks.runner import Event, Limits


@dataclass(frozen=True)
class WorkerInit:
    """The driver's first message. The worker answers with `Ready` or `Failed`."""

    source: Source
    notes: MetadataStore
    scribe: BatchWriter
    limits: Limits
    briefings: Mapping[str, object]
    log_level: int
    spares_pandas: bool
    probe: str | None = None
    """A note that the worker has to find, to show that it writes where the driver commits."""


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Failed:
    """A worker's last message."""

    error: Exception


class Unsendable(FatalError):
    """The assignment cannot be pickled, or cannot be loaded where it was sent."""


@dataclass(frozen=True)
class RunTask:
    task: int
    spans: list[Span]


@dataclass(frozen=True)
class Cancel:
    task: int


@dataclass(frozen=True)
class TaskEvent:
    task: int
    event: Event


@dataclass(frozen=True)
class Ack:
    """The answer to a receipt. A task waits for it, so that a slow sink slows the workers."""

    task: int


@dataclass(frozen=True)
class Done:
    task: int
    result: str | Exception | None


@dataclass(frozen=True)
class Heartbeat:
    """From a worker, each second. One that is frozen or cut off does not end its link."""


@dataclass(frozen=True)
class Share:
    log: str
    fraction: float


@dataclass(frozen=True)
class Notify:
    """From a worker's connection to the driver's."""

    log: str
    news: object


@dataclass(frozen=True)
class Request:
    log: str
    number: int
    question: object


@dataclass(frozen=True)
class Response:
    log: str
    number: int
    answer: object


@dataclass(frozen=True)
class LogRecord:
    logger: str
    level: int
    text: str


class MessageChannel:
    """A link for trio. Sending never waits, and keeps the order. What piles up goes as one."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._inbox: deque[bytes] = deque()
        self._reader = trio.CapacityLimiter(1)
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def send(self, message: object) -> None:
        self._outbox.put(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    async def receive(self) -> object:
        """Raises `EOFError` once the other end has gone. After a cancel, it is of no more use."""
        if not self._inbox:
            data = await trio.to_thread.run_sync(
                self._link.receive, abandon_on_cancel=True, limiter=self._reader
            )
            self._inbox += pickle.loads(data)
        return pickle.loads(self._inbox.popleft())

    def close(self) -> None:
        self._outbox.put(None)
        self._sender.join(1)
        self._link.close()

    def _send_all(self) -> None:
        with suppress(EOFError):  # which the receiving side finds too
            while True:
                pile = [self._outbox.get() for _ in range(max(self._outbox.qsize(), 1))]
                if messages := list(filter(None, pile)):
                    self._link.send(pickle.dumps(messages, pickle.HIGHEST_PROTOCOL))
                if None in pile:
                    return
