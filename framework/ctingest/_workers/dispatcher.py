"""What the driver does with those messages of its workers that are not about a task."""

import logging
from typing import Any

import trio

from ctingest._workers.protocol import Answer, News, Question, Said
from ctingest._workers.remote import Remote

_REMEMBERED = 1000


class Desk:
    def __init__(self, connection: Any, nursery: trio.Nursery) -> None:
        self._connection, self._nursery = connection, nursery
        self._first_to_say: dict[Said, Remote] = {}

    def take(self, sender: Remote, message: object) -> None:
        match message:
            case News(log, news):
                self._connection.hear(log, news)
            case Question():
                self._nursery.start_soon(self._answer, sender, message)
            case Said(logger, level, text):
                # What a source says once, each worker's would say.
                if len(self._first_to_say) > _REMEMBERED:
                    self._first_to_say.clear()
                if self._first_to_say.setdefault(message, sender) is sender:
                    logging.getLogger(logger).log(level, "%s", text)

    async def _answer(self, sender: Remote, asked: Question) -> None:
        answer = await self._connection.answer(asked.log, asked.question)
        sender.post.send(Answer(asked.log, asked.number, answer))
