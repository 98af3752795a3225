"""A worker: what an executor runs at the far end of a link."""

import logging
import threading
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

import trio

from ctingest._base import tuning
from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError, describe, flatten_group
from ctingest._plugin.protocols import Link
from ctingest._sink.writer import WriteResult
from ctingest._tasks.runner import Event, TaskRunner
from ctingest._workers.protocol import (
    Ack,
    Cancel,
    Done,
    Failed,
    Heartbeat,
    LogRecord,
    MessageChannel,
    Notify,
    Ready,
    Request,
    Response,
    RunTask,
    Share,
    TaskEvent,
    Unsendable,
    WorkerInit,
)

__all__ = ["serve"]


def serve(link: Link, *, owns_process: bool = False) -> None:
    """Do the tasks that come over the link until it ends. Blocking code, for any thread.

    A process that does nothing else is tuned for the work.
    """
    if owns_process:
        tuning.tune()
    trio.run(_serve, link, owns_process)
    if owns_process:
        tuning.freeze_gc()


async def _serve(link: Link, owns_process: bool) -> None:
    with closing(MessageChannel(link)) as post:
        try:
            assignment = await _read_assignment(post)
            if owns_process and assignment.spares_pandas:
                tuning.block_pandas_import()
            with _forwarding(post, assignment.log_level):
                async with assignment.source.connect(assignment.notes) as connection:
                    await _Worker(post, assignment, connection).run()
        except* EOFError:
            pass
        except* Exception as errors:
            post.send(Failed(_portable(errors)))
            with suppress(EOFError):
                while True:  # the driver hangs up once it has heard
                    await post.receive()


async def _read_assignment(post: MessageChannel) -> WorkerInit:
    try:
        assignment = await post.receive()
    except (ImportError, AttributeError) as error:
        raise Unsendable(
            f"it lacks a plugin ({describe(error)}); install there all that is installed here"
        ) from None
    assert isinstance(assignment, WorkerInit)
    if probe := assignment.probe:
        notes = assignment.notes
        if not notes.read(probe):
            raise FatalError(
                f"it does not see {notes.locate(probe).removesuffix(probe)}; keep the table on S3, "
                "or on a disk that all mount at one path"
            )
        notes.write(probe, b"")
    return assignment


class _Worker:
    def __init__(self, post: MessageChannel, assignment: WorkerInit, connection: Any) -> None:
        self._post, self._connection = post, connection
        self._briefings, self._plugin = assignment.briefings, assignment.scribe.caller.plugin
        self._performer = TaskRunner(connection, assignment.scribe, assignment.limits)
        self._scopes: dict[int, trio.CancelScope] = {}
        self._taken: dict[int, trio.Event] = {}
        self._lines = {url: _Line(post, url) for url in self._briefings}
        self._is_orphan = False

    async def run(self) -> None:
        for url, briefing in self._briefings.items():
            self._connection.join(url, briefing, self._lines[url])
        self._post.send(Ready())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._pulse)
            try:
                while True:
                    self._obey(await self._post.receive(), nursery)
            finally:
                self._is_orphan = True
                for taken in self._taken.values():
                    taken.set()

    async def _pulse(self) -> None:
        while True:
            await trio.sleep(1)
            self._post.send(Heartbeat())

    def _obey(self, message: object, nursery: trio.Nursery) -> None:
        match message:
            case RunTask(task):
                self._scopes[task] = trio.CancelScope()
                nursery.start_soon(self._perform, message)
            case Cancel(task) if task in self._scopes:
                self._scopes[task].cancel()
            case Ack(task):
                self._taken.pop(task).set()
            case Share(url, fraction) if url in self._briefings:
                self._connection.share(url, fraction)
            case Response(url, number, answer):
                self._lines[url].answered(number, answer)

    async def _perform(self, order: RunTask) -> None:
        async def tell(event: Event) -> None:
            try:
                self._post.send(TaskEvent(order.task, event))
            except Exception as error:
                raise FatalError(
                    f"a receipt of plugin {self._plugin} cannot be sent to the driver "
                    f"({describe(error)}); report that to its author, or pass --workers 1"
                ) from None
            if isinstance(event, WriteResult) and not self._is_orphan:
                await self._taken.setdefault(order.task, trio.Event()).wait()

        result: str | Exception | None = None
        try:
            with self._scopes[order.task]:
                result = await self._performer.perform(order.spans, tell)
        except* Exception as errors:
            result = _portable(errors)
        del self._scopes[order.task]
        self._post.send(Done(order.task, result))


class _Line:
    """The `Driver` that a source is given for one log."""

    def __init__(self, post: MessageChannel, url: str) -> None:
        self._post, self._url, self._numbers = post, url, count()
        self._waiting: dict[int, trio.MemorySendChannel[object]] = {}

    def tell(self, news: object) -> None:
        self._post.send(Notify(self._url, news))

    async def ask(self, question: object) -> Any:
        number = next(self._numbers)
        self._waiting[number], answers = trio.open_memory_channel[object](1)
        self._post.send(Request(self._url, number, question))
        return await answers.receive()

    def answered(self, number: int, answer: object) -> None:
        self._waiting.pop(number).send_nowait(answer)


def _portable(errors: BaseException) -> Exception:
    """An expected failure as it is, and a bug as the text of its traceback."""
    found = list(flatten_group(errors))
    if all(isinstance(error, Error) for error in found):
        kind = next(each for each in (Unsendable, FatalError, Error) if isinstance(found[0], each))
        return kind(str(found[0]))
    return RuntimeError("in a worker:\n" + "".join(traceback.format_exception(errors)))


@contextmanager
def _forwarding(post: MessageChannel, level: int) -> Iterator[None]:
    """Send the driver what is logged on this thread. Another job may be at work on another."""
    thread = threading.get_ident()

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                post.send(LogRecord(record.name, record.levelno, record.getMessage()))

    logger.setLevel(level)
    logger.addHandler(handler := Forwarder())
    try:
        yield
    finally:
        logger.removeHandler(handler)
