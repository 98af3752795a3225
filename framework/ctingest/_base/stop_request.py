"""Stopping a command from another thread. A `Client` uses this in place of signal handlers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_current: ContextVar["StopRequest"] = ContextVar("stop_request")


class StopRequest:
    """Runs one command on a thread of its own, and passes a request to stop on to it."""

    def __init__(self) -> None:
        self._is_sent = False
        self._callbacks: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def run(self, work: Callable[[], T]) -> T:
        """Wait for `work`. After Ctrl-C, wait for it to stop, unless there is a second Ctrl-C.

        A new thread has no event loop, whatever the caller's has, and cannot take over signals.
        """
        outcome: Future[T] = Future()

        def run_work() -> None:
            _current.set(self)
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run_work, name="ctingest", daemon=True).start()
        try:
            _wait_for(outcome)
        except BaseException:  # KeyboardInterrupt, or whatever the host's signal handler raises
            self.send()
            _wait_for(outcome)
            raise
        return outcome.result()

    def send(self) -> None:
        with self._lock:
            if self._callbacks and not self._is_sent:
                self._callbacks[-1]()
            self._is_sent = True

    @contextmanager
    def listening(self, callback: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._callbacks.append(callback)
            if self._is_sent:
                callback()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)


@contextmanager
def on_stop_request(callback: Callable[[], None]) -> Iterator[None]:
    """Have a request to stop this command call `callback`. Only the innermost one is called."""
    with _current.get(StopRequest()).listening(callback):
        yield


def _wait_for(outcome: Future[T]) -> None:
    # In short steps, because a signal that another thread receives does not end the wait.
    while wait([outcome], timeout=0.2).not_done:
        pass
