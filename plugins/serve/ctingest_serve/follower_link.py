"""The connection between a follower and the server that it has started.

The server asks for the follower's health and metrics, and has the follower print its messages.
"""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, Literal

import trio

logger = logging.getLogger("ctingest.serve")

Topic = Literal["health", "metrics", "ready"]

_SECONDS_TO_ANSWER = 5.0
# Anyone can ask for /health, so that must not keep the follower busy.
_SECONDS_TO_REUSE = 0.25


@dataclass(frozen=True)
class _Question:
    topic: Topic
    number: int


@dataclass(frozen=True)
class _Message:
    logger: str
    level: int
    text: str


def answer_server(connection: Connection, answers: Mapping[Topic, Callable[[], object]]) -> None:
    """The follower's end. It blocks until the server has ended."""
    with suppress(EOFError, OSError):
        while True:
            if isinstance(item := connection.recv(), _Message):
                logging.getLogger(item.logger).log(item.level, "%s", item.text)
                continue
            try:
                connection.send((item.number, answers[item.topic]()))
            except ConnectionError:
                return
            except Exception:  # A fault in a plugin's metrics must not end the follower.
                logger.warning("the follower cannot report its %s:", item.topic, exc_info=True)
                connection.send((item.number, None))


class FollowerLink(logging.Handler):
    """The server's end."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection, self._sending, self._asking = connection, threading.Lock(), trio.Lock()
        self._asked = 0
        self._answers: dict[Topic, tuple[float, Any]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._send(_Message(record.name, record.levelno, record.getMessage()))

    async def ask(self, topic: Topic) -> Any:
        """None if the follower does not answer in time."""
        began = monotonic()
        async with self._asking:
            if self._answers.get(topic, (-math.inf,))[0] < began - _SECONDS_TO_REUSE:
                answer = await trio.to_thread.run_sync(self._ask, topic)
                self._answers[topic] = monotonic(), answer
            return self._answers[topic][1]

    def _ask(self, topic: Topic) -> object:
        self._asked += 1
        self._send(_Question(topic, self._asked))
        with suppress(EOFError, OSError):
            while self._connection.poll(_SECONDS_TO_ANSWER):
                number, answer = self._connection.recv()
                if number == self._asked:  # Any other is a late answer to an earlier question.
                    return answer
        return None

    def _send(self, item: _Question | _Message) -> None:
        with self._sending, suppress(OSError):
            self._connection.send(item)
