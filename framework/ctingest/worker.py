"""The worker's side of a link: what an executor runs in each worker."""

import logging
import pickle
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from itertools import count
from typing import Any

import trio

from ctingest._base import tuning
from ctingest._base.console import Console
from ctingest._base.errors import FatalError, describe, expected_error, rephrase
from ctingest._base.spans import Span
from ctingest._contracts.executor import Link
from ctingest._ingest.runner import Event, TaskRunner
from ctingest._ingest.workers import protocol
from ctingest._ingest.workers.protocol import (
    FetchSetup,
    MessageChannel,
    NotPicklable,
    ReadTask,
    WorkerInit,
)
from ctingest._plugin.manager import Plugins
from ctingest._plugin.source_handle import SourceHandle, connect
from ctingest._sink.reader import reduce
from ctingest._sink.writer import WriteResult

__all__ = ["serve", "tune_process"]

_HEARTBEAT_INTERVAL = 1.0


def serve(link: Link, *, owns_process: bool = False) -> None:
    """Run the tasks that arrive over the link, until it ends. Blocking code, for any thread.

    With `owns_process`, the whole process is tuned for the work.
    """
    if owns_process:
        tuning.tune()
    trio.run(_serve, link, owns_process)
    if owns_process:
        tuning.freeze_gc()


def tune_process(plugins: Plugins) -> None:
    """Tune a process that a follower has started, as the `ctingest` program tunes its own."""
    tuning.tune()
    tuning.share_one_heap()
    if all(plugin.is_built_in for plugin in plugins.listed):
        tuning.block_pandas_import()


async def _serve(link: Link, owns_process: bool) -> None:
    with closing(MessageChannel(link)) as channel:
        try:
            init = await _receive_init(channel)
            if owns_process and init.blocks_pandas:
                tuning.block_pandas_import()
            with (console := _ForwardingConsole(channel)).attached():
                console.show(init.logging_level)
                async with _fetcher(channel, init) as fetcher:
                    await _TaskServer(channel, fetcher).run()
        except* EOFError:
            pass
        except* Exception as errors:
            channel.send(protocol.Failed(_picklable(errors)))
            with suppress(EOFError):
                while True:  # the driver closes the link once it has the message
                    await channel.receive()


async def _receive_init(channel: MessageChannel) -> WorkerInit:
    try:
        init = await channel.receive()
    except EOFError:
        raise
    except Exception as error:
        raise _cannot_load("it", error) from None
    assert isinstance(init, WorkerInit)
    if probe := init.probe:
        if not init.metadata.read(probe):
            raise FatalError(
                f"it does not see {init.metadata.locate(probe).removesuffix(probe)}",
                remedy="keep the table in object storage, or on a disk that all mount at one path",
            )
        init.metadata.write(probe, b"")
    return init


def _cannot_load(who: str, error: Exception) -> NotPicklable:
    return NotPicklable(
        f"{who} cannot load a plugin ({describe(error)})",
        remedy="install the same plugins there as on this machine",
    )


async def _read(task: ReadTask) -> object:
    try:
        deferred, reducer = pickle.loads(task.pickled)
    except Exception as error:
        raise _cannot_load("a worker", error) from None
    return await reduce(deferred.batches(), reducer)


class _Fetcher:
    """The part of a worker that has a connection to the source."""

    def __init__(self, channel: MessageChannel, setup: FetchSetup, source: SourceHandle) -> None:
        self.runner = TaskRunner(source, setup.writer, setup.limits)
        self.sink_plugin, self._source = setup.writer.invoker.plugin, source
        self._drivers = {url: _DriverProxy(channel, url) for url in setup.log_states}
        for url, state in setup.log_states.items():
            source.join(url, state, self._drivers[url])

    def handle(self, message: object) -> None:
        match message:
            case protocol.Share(url, fraction) if url in self._drivers:
                self._source.share(url, fraction)
            case protocol.DriverAnswer(url, question_id, answer):
                self._drivers[url].resolve(question_id, answer)


@asynccontextmanager
async def _fetcher(channel: MessageChannel, init: WorkerInit) -> AsyncIterator[_Fetcher | None]:
    if setup := init.fetching:
        async with connect(setup.source, init.metadata, setup.source_guard) as source:
            yield _Fetcher(channel, setup, source)
    else:
        yield None


class _TaskServer:
    def __init__(self, channel: MessageChannel, fetcher: _Fetcher | None) -> None:
        self._channel, self._fetcher = channel, fetcher
        self._scopes: dict[int, trio.CancelScope] = {}
        self._acks: dict[int, trio.Event] = {}
        self._is_disconnected = False

    async def run(self) -> None:
        self._channel.send(protocol.Ready())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send_heartbeats)
            try:
                while True:
                    self._handle(await self._channel.receive(), nursery)
            finally:
                self._is_disconnected = True
                for ack in self._acks.values():
                    ack.set()

    async def _send_heartbeats(self) -> None:
        while True:
            await trio.sleep(_HEARTBEAT_INTERVAL)
            self._channel.send(protocol.Heartbeat())

    def _handle(self, message: object, nursery: trio.Nursery) -> None:
        match message:
            case protocol.RunTask(task):
                self._scopes[task] = trio.CancelScope()
                nursery.start_soon(self._run_task, message)
            case protocol.Cancel(task) if task in self._scopes:
                self._scopes[task].cancel()
            case protocol.Ack(task):
                self._acks.pop(task).set()
            case _ if self._fetcher:
                self._fetcher.handle(message)

    async def _run_task(self, message: protocol.RunTask) -> None:
        result: object = None
        try:
            with self._scopes[message.task]:
                if isinstance(message.work, ReadTask):
                    result = await _read(message.work)
                else:
                    result = await self._fetch(message.task, message.work)
        except* Exception as errors:
            result = _picklable(errors)
        del self._scopes[message.task]
        self._channel.send(protocol.Done(message.task, result))

    async def _fetch(self, task: int, spans: list[Span]) -> str | None:
        fetcher = self._fetcher
        assert fetcher is not None

        async def on_event(event: Event) -> None:
            try:
                self._channel.send(protocol.TaskEvent(task, event))
            except Exception as error:
                raise FatalError(
                    f"a receipt of plugin {fetcher.sink_plugin} cannot be sent to the driver "
                    f"({describe(error)})",
                    remedy="report that to its author, or use a single worker",
                ) from None
            if isinstance(event, WriteResult) and not self._is_disconnected:
                await self._acks.setdefault(task, trio.Event()).wait()

        return await fetcher.runner.run(spans, on_event)


class _DriverProxy:
    """The `Driver` that a source receives for one log."""

    def __init__(self, channel: MessageChannel, url: str) -> None:
        self._channel, self._url, self._question_ids = channel, url, count()
        self._pending: dict[int, trio.MemorySendChannel[object]] = {}

    def tell(self, news: object) -> None:
        self._channel.send(protocol.Notify(self._url, news))

    async def ask(self, question: object) -> Any:
        question_id = next(self._question_ids)
        self._pending[question_id], answers = trio.open_memory_channel[object](1)
        self._channel.send(protocol.DriverQuestion(self._url, question_id, question))
        return await answers.receive()

    def resolve(self, question_id: int, answer: object) -> None:
        self._pending.pop(question_id).send_nowait(answer)


class _ForwardingConsole(Console):
    """Sends a job's messages to its driver."""

    def __init__(self, channel: MessageChannel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send(protocol.LogRecord(record.name, record.levelno, record.getMessage()))


def _picklable(errors: BaseException) -> Exception:
    """An expected failure as one of our own types, and a bug as the text of its traceback."""
    if error := expected_error(errors):
        return error if isinstance(error, NotPicklable) else rephrase(error)
    return RuntimeError("in a worker:\n" + "".join(traceback.format_exception(errors)))
