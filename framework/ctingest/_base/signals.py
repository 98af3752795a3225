"""Stopping on SIGINT and SIGTERM without losing what is in hand."""

import os
import signal
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error

T = TypeVar("T")

_SHOW_CURSOR = b"\x1b[?25h\n"


async def stoppable(work: Callable[[], Awaitable[T]], stop: Callable[[], None]) -> T:
    """Do `work`. The first signal calls `stop`; the second exits at once, as safely as a kill."""
    if threading.current_thread() is not threading.main_thread():
        return await work()

    async def listen(task_status: trio.TaskStatus[None]) -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            task_status.started()
            await anext(signals)
            logger.info("Stopping; interrupt again to exit at once")
            stop()
            await anext(signals)
            if os.isatty(2):
                os.write(2, _SHOW_CURSOR)  # which the progress bar has hidden
            os._exit(1)

    async with trio.open_nursery() as nursery:
        await nursery.start(listen)
        result = await work()
        nursery.cancel_scope.cancel()
    return result


async def interruptible(work: Callable[[Callable[[], None]], Awaitable[T]]) -> T:
    """Blocking work is given a function to call now and then, which raises after a signal."""
    interrupted = threading.Event()

    def checkpoint() -> None:
        if interrupted.is_set():
            raise Error("interrupted; nothing is lost, so run the same command again to carry on")

    return await stoppable(partial(work, checkpoint), interrupted.set)
