"""Spreading short tasks over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")

_THREADS = min(os.cpu_count() or 1, 4)


def run_ahead(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of some tasks, in order. A few run ahead, on threads that the process shares.

    So a task must not wait for another.
    """
    first = list(islice(rest := iter(tasks), 2))
    if len(first) == 1:
        yield first[0]()  # a thread would gain nothing, and takes time to wake
        return
    ahead: deque[Future[T]] = deque()
    try:
        for task in chain(first, rest):
            ahead.append(_threads_of(os.getpid()).submit(task))
            if len(ahead) > 2 * _THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        for future in ahead:
            future.cancel()


@cache
def _threads_of(process: int) -> ThreadPoolExecutor:
    """They are kept, since a new thread doubles the time of a small read. A fork needs its own."""
    return ThreadPoolExecutor(_THREADS, "ctingest-read")
