"""The one thread on which a sink is created, used and closed."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import trio

T = TypeVar("T")


class SinkThread:
    """It is a daemon, unlike an executor's, so that a sink that hangs cannot prevent an exit."""

    def __init__(self, *, can_abandon: bool) -> None:
        """Without `can_abandon`, a caller that is cancelled still waits for its result."""
        self._can_abandon = can_abandon
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="sink", daemon=True).start()

    async def run(self, function: Callable[[], T]) -> T:
        future, is_done = self.submit(function), trio.Event()
        token = trio.lowlevel.current_trio_token()

        def report(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(is_done.set)

        future.add_done_callback(report)
        with trio.CancelScope(shield=not self._can_abandon):
            await is_done.wait()
        return future.result()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Queue a call, without waiting for it."""
        self._calls.put((partial(copy_context().run, function), future := Future[T]()))
        return future

    def end(self) -> None:
        """It ends after the calls that it has been given."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            del call, function, future  # they may hold a batch
