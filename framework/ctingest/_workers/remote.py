"""The driver's hold on one worker, for as long as that lives."""

import math
from collections.abc import Callable
from itertools import count

import trio

from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._plugin.protocols import Link
from ctingest._sink.writer import WriteResult
from ctingest._tasks.runner import EventCallback
from ctingest._workers.protocol import (
    Ack,
    Cancel,
    Done,
    Failed,
    MessageChannel,
    Ready,
    RunTask,
    TaskEvent,
    WorkerInit,
)


class WorkerLost(Exception):
    """The worker has gone. It will hand in nothing more."""


class RemoteWorker:
    def __init__(self, link: Link) -> None:
        self.name, self.post = link.name, MessageChannel(link)
        self.is_lost = self.has_worked = False
        self._numbers = count(1)
        self._inboxes: dict[int, trio.MemorySendChannel[TaskEvent | Done]] = {}

    async def assign(self, assignment: WorkerInit, overhear: Callable[[object], None]) -> None:
        self.post.send(assignment)
        while not isinstance(answer := await self.post.receive(), Ready | Failed):
            overhear(answer)
        if isinstance(answer, Failed):
            if isinstance(error := answer.error, Error):
                raise type(error)(f"the worker {self.name} cannot do the work: {error}")
            raise error

    async def listen(self, overhear: Callable[[object], None], patience: float) -> None:
        """Pass on the worker's messages until it has gone, or been silent for `patience`."""
        try:
            while True:
                with trio.move_on_after(patience) as silence:
                    message = await self.post.receive()
                if silence.cancelled_caught:
                    raise EOFError
                if isinstance(message, Failed):
                    raise message.error
                if not isinstance(message, TaskEvent | Done):
                    overhear(message)
                elif inbox := self._inboxes.get(message.task):
                    inbox.send_nowait(message)
        finally:
            self.is_lost = True
            for inbox in self._inboxes.values():
                inbox.close()

    async def perform(self, spans: list[Span], tell: EventCallback) -> str | None:
        """As `TaskRunner.perform`. Once cancelled, it too still hands in what it holds."""
        if self.is_lost:
            raise WorkerLost
        task = next(self._numbers)
        self._inboxes[task], inbox = trio.open_memory_channel[TaskEvent | Done](math.inf)
        self.post.send(RunTask(task, spans))

        async def pass_on_a_cancel() -> None:
            try:
                await trio.sleep_forever()
            finally:
                self.post.send(Cancel(task))

        done = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_on_a_cancel)
            with trio.CancelScope(shield=True):
                done = await self._relay(inbox, tell)
            del self._inboxes[task]
            nursery.cancel_scope.cancel()
        if done is None:
            raise WorkerLost
        if isinstance(done.result, Exception):
            raise done.result
        self.has_worked = True
        return done.result

    async def _relay(
        self, inbox: trio.MemoryReceiveChannel[TaskEvent | Done], tell: EventCallback
    ) -> Done | None:
        async for message in inbox:
            if isinstance(message, Done):
                return message
            await tell(message.event)
            if isinstance(message.event, WriteResult):
                self.post.send(Ack(message.task))
        return None
