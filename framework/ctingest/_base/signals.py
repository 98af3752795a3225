"""Graceful shutdown, on SIGINT, on SIGTERM, or at the request of a `Client`."""

import os
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Interrupted
from ctingest._base.stop_request import on_stop_request

T = TypeVar("T")

_SHOW_CURSOR = b"\x1b[?25h\n"


async def stoppable(work: Callable[[], Awaitable[T]], stop: Callable[[], None]) -> T:
    """Do `work`. The first signal calls `stop`, and the second exits at once."""
    with _on_stop_request(stop):
        async with trio.open_nursery() as nursery:
            if threading.current_thread() is threading.main_thread():
                await nursery.start(_handle_signals, stop)
            result = await work()
            nursery.cancel_scope.cancel()
    return result


async def interruptible(work: Callable[[Callable[[], None]], Awaitable[T]]) -> T:
    """Do `work(check_cancelled)`, where `check_cancelled` raises once a stop has been requested."""
    is_cancelled = threading.Event()

    def check_cancelled() -> None:
        if is_cancelled.is_set():
            raise Interrupted()

    return await stoppable(partial(work, check_cancelled), is_cancelled.set)


def run_interruptible(work: Callable[[Callable[[], None]], T]) -> T:
    """Run the blocking function `work(check_cancelled)` on a thread, and wait for it.

    `check_cancelled` raises `Error` after SIGINT, SIGTERM or `Client.interrupt`. Call it wherever
    the work can stop safely.
    """
    return trio.run(interruptible, lambda check: trio.to_thread.run_sync(work, check))


@contextmanager
def cancel_on_stop_request() -> Iterator[None]:
    """For work that has nothing to save. On the command line, KeyboardInterrupt does the same."""
    with trio.CancelScope() as scope, _on_stop_request(scope.cancel):
        yield
    if scope.cancelled_caught:
        raise Interrupted()


def _on_stop_request(callback: Callable[[], None]) -> AbstractContextManager[None]:
    return on_stop_request(partial(trio.lowlevel.current_trio_token().run_sync_soon, callback))


async def _handle_signals(stop: Callable[[], None], task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        task_status.started()
        await anext(signals)
        logger.info("Stopping; interrupt again to exit at once")
        stop()
        await anext(signals)
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)  # the progress bar hides it
        os._exit(1)
