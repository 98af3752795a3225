"""Keeping SIGINT and SIGTERM from cutting a line or a JSON value in two."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], None]


class Interrupts:
    """As a context manager, it surrounds one write, and holds a signal back until its end."""

    def __init__(self) -> None:
        self._is_writing = self._is_pending = False

    @contextmanager
    def between_writes(self) -> Iterator[None]:
        """In this block, either signal raises `KeyboardInterrupt`. A second one exits at once."""
        with _handling(signal.SIGINT, self._handle), _handling(signal.SIGTERM, self._handle):
            yield

    def __enter__(self) -> None:
        self._is_writing = True

    def __exit__(self, *_: object) -> None:
        is_due, self._is_writing, self._is_pending = self._is_pending, False, False
        if is_due:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._is_pending:  # the write is stuck, as behind a pager
            os._exit(1)
        if not self._is_writing:
            raise KeyboardInterrupt
        self._is_pending = True


def treat_sigterm_as_sigint() -> None:
    """For a process that owes its reader a JSON object, which a kill would not print."""

    def handle(number: int, frame: FrameType | None) -> None:
        # trio installs its own, which waits until it is safe to raise.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    signal.signal(signal.SIGTERM, handle)


@contextmanager
def _handling(number: signal.Signals, handler: Handler) -> Iterator[None]:
    before = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or before == signal.SIG_IGN:
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
