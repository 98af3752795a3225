"""Handling those messages from workers that are not about a task."""

import logging

import trio

from ctingest._ingest.workers.protocol import DriverAnswer, DriverQuestion, LogRecord, Notify
from ctingest._ingest.workers.remote import RemoteWorker
from ctingest._plugin.source_handle import SourceHandle

_MAX_REMEMBERED_RECORDS = 1000


class MessageDispatcher:
    def __init__(self, source: SourceHandle, nursery: trio.Nursery) -> None:
        self._source, self._nursery = source, nursery
        self._first_sender: dict[LogRecord, RemoteWorker] = {}

    def dispatch(self, sender: RemoteWorker, message: object) -> None:
        match message:
            case Notify(log, content):
                self._source.receive(log, content)
            case DriverQuestion():
                self._nursery.start_soon(self._respond, sender, message)
            case LogRecord(logger, level, text):
                # A warning that a source gives once would otherwise appear once for each worker.
                if len(self._first_sender) > _MAX_REMEMBERED_RECORDS:
                    self._first_sender.clear()
                if self._first_sender.setdefault(message, sender) is sender:
                    logging.getLogger(logger).log(level, "%s", text)

    async def _respond(self, sender: RemoteWorker, asked: DriverQuestion) -> None:
        answer = await self._source.answer(asked.log, asked.question)
        sender.channel.send(DriverAnswer(asked.log, asked.question_id, answer))
