"""The messages between the driver and a worker, and the channel that carries them."""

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
from ctingest._contracts.executor import Link
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.source import Source
from ctingest._ingest.runner import Event, Limits
from ctingest._plugin.guard import Guard
from ctingest._sink.writer import BatchWriter


class NotPicklable(FatalError):
    """A `WorkerInit` or a `ReadTask` cannot be pickled, or a worker cannot unpickle it."""


# From the driver to a worker.


@dataclass(frozen=True)
class FetchSetup:
    """What a worker needs in order to fetch and write."""

    source: Source
    source_guard: Guard
    writer: BatchWriter
    limits: Limits
    log_states: Mapping[str, object]
    """For each log, the result of the connection's `worker_state`."""


@dataclass(frozen=True)
class WorkerInit:
    """The first message. The worker replies with `Ready` or `Failed`."""

    metadata: MetadataStore
    fetching: FetchSetup | None
    """None for a worker that only reads the sink."""
    logging_level: int
    blocks_pandas: bool
    probe: str | None
    """A metadata file that the worker must find, to show that it shares the driver's storage."""


@dataclass(frozen=True)
class ReadTask:
    pickled: bytes
    """A `DeferredRead` and its `Reducer`. If a worker cannot load them, only the task fails."""


@dataclass(frozen=True)
class RunTask:
    task: int
    work: list[Span] | ReadTask
    """Spans to fetch, or rows to read."""


@dataclass(frozen=True)
class Cancel:
    task: int


@dataclass(frozen=True)
class Ack:
    """Acknowledges a receipt. The task waits for it, so that a slow sink slows the workers."""

    task: int


@dataclass(frozen=True)
class Share:
    """The worker's share of a log's connections."""

    log: str
    fraction: float


@dataclass(frozen=True)
class DriverAnswer:
    log: str
    question_id: int
    answer: object


# From a worker to the driver.


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Failed:
    """The worker's last message."""

    error: Exception


@dataclass(frozen=True)
class TaskEvent:
    task: int
    event: Event


@dataclass(frozen=True)
class Done:
    task: int
    result: object
    """What the task returned, or the exception that it raised."""


@dataclass(frozen=True)
class Heartbeat:
    """Sent every second, because a frozen or disconnected worker does not close its link."""


@dataclass(frozen=True)
class Notify:
    """A call of `Driver.tell`."""

    log: str
    message: object


@dataclass(frozen=True)
class DriverQuestion:
    """A call of `Driver.ask`."""

    log: str
    question_id: int
    question: object


@dataclass(frozen=True)
class LogRecord:
    logger: str
    level: int
    text: str


class MessageChannel:
    """A `Link` for trio. `send` never blocks. Queued messages are sent together, in order."""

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
        """Raises `EOFError` once the other end has closed. Unusable after cancellation."""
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
        with suppress(EOFError):  # `receive` reports it
            while True:
                queued = [self._outbox.get() for _ in range(max(self._outbox.qsize(), 1))]
                if messages := list(filter(None, queued)):
                    self._link.send(pickle.dumps(messages, pickle.HIGHEST_PROTOCOL))
                if None in queued:
                    return
