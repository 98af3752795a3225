"""What the driver does with those messages of its workers that are not about a task."""

import logging
from typing import Any

import trio

from ctingest._workers.protocol import LogRecord, Notify, Request, Response
from ctingest._workers.remote import RemoteWorker

_REMEMBERED = 1000


class MessageDispatcher:
    def __init__(self, connection: Any, nursery: trio.Nursery) -> None:
        self._connection, self._nursery = connection, nursery
        self._first_to_say: dict[LogRecord, RemoteWorker] = {}

    def take(self, sender: RemoteWorker, message: object) -> None:
        match message:
            case Notify(log, news):
                self._connection.hear(log, news)
            case Request():
                self._nursery.start_soon(self._answer, sender, message)
            case LogRecord(logger, level, text):
                # What a source says once, each worker's would say.
                if len(self._first_to_say) > _REMEMBERED:
                    self._first_to_say.clear()
                if self._first_to_say.setdefault(message, sender) is sender:
                    logging.getLogger(logger).log(level, "%s", text)

    async def _answer(self, sender: RemoteWorker, asked: Request) -> None:
        answer = await self._connection.answer(asked.log, asked.question)
        sender.post.send(Response(asked.log, asked.number, answer))
