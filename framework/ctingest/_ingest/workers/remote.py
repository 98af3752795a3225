"""The driver's proxy for one worker process. It detects the worker's death."""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import trio

from ctingest._base.errors import Error, rephrase
from ctingest._base.spans import Span
from ctingest._contracts.executor import Link
from ctingest._ingest.runner import EventCallback
from ctingest._ingest.workers.protocol import (
    Ack,
    Cancel,
    Done,
    Failed,
    MessageChannel,
    NotPicklable,
    ReadTask,
    Ready,
    RunTask,
    TaskEvent,
    WorkerInit,
)
from ctingest._sink.writer import WriteResult


class WorkerLost(Exception):
    """The worker has died, or has sent no heartbeat in time. No more results will come from it."""


class RemoteWorker:
    def __init__(self, link: Link) -> None:
        self.name, self.channel = link.name, MessageChannel(link)
        self.is_lost = self.has_finished_a_task = False
        self._task_ids = count(1)
        self._inboxes: dict[int, trio.MemorySendChannel[TaskEvent | Done]] = {}

    async def initialize(self, init: WorkerInit, dispatch: Callable[[object], None]) -> None:
        self.channel.send(init)
        while not isinstance(reply := await self.channel.receive(), Ready | Failed):
            dispatch(reply)
        if isinstance(reply, Failed):
            error, prefix = reply.error, f"the worker {self.name} cannot start: "
            if isinstance(error, NotPicklable):
                raise NotPicklable(prefix + error.cause, remedy=error.remedy)
            raise rephrase(error, before=prefix) if isinstance(error, Error) else error

    async def listen(self, dispatch: Callable[[object], None], heartbeat_timeout: float) -> None:
        """Route the worker's messages. Raises `EOFError` once it has died or timed out."""
        try:
            while True:
                with trio.move_on_after(heartbeat_timeout) as timeout:
                    message = await self.channel.receive()
                if timeout.cancelled_caught:
                    raise EOFError
                if isinstance(message, Failed):
                    raise message.error
                if not isinstance(message, TaskEvent | Done):
                    dispatch(message)
                elif inbox := self._inboxes.get(message.task):
                    inbox.send_nowait(message)
        finally:
            self.is_lost = True
            for inbox in self._inboxes.values():
                inbox.close()

    async def run(self, work: list[Span] | ReadTask, on_event: EventCallback | None = None) -> Any:
        """The task's result. After cancellation, it still reports what the worker writes."""
        if self.is_lost:
            raise WorkerLost
        task = next(self._task_ids)
        self._inboxes[task], inbox = trio.open_memory_channel[TaskEvent | Done](math.inf)
        self.channel.send(RunTask(task, work))

        async def forward_cancellation() -> None:
            try:
                await trio.sleep_forever()
            finally:
                self.channel.send(Cancel(task))

        done = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(forward_cancellation)
            with trio.CancelScope(shield=True):
                done = await self._relay_events(inbox, on_event)
            del self._inboxes[task]
            nursery.cancel_scope.cancel()
        if done is None:
            raise WorkerLost
        if isinstance(done.result, Exception):
            raise done.result
        self.has_finished_a_task = True
        return done.result

    async def _relay_events(
        self, inbox: trio.MemoryReceiveChannel[TaskEvent | Done], on_event: EventCallback | None
    ) -> Done | None:
        async for message in inbox:
            if isinstance(message, Done):
                return message
            if on_event:
                await on_event(message.event)
            if isinstance(message.event, WriteResult):
                self.channel.send(Ack(message.task))
        return None
