"""Reading a sink's rows in batches, on the driver or on a worker."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import pyarrow as pa
import trio

from ctingest._base.errors import Error, Retryable
from ctingest._plugin.guard import Guard
from ctingest._sink.invoker import SinkInvoker

T_co = TypeVar("T_co", covariant=True)


class Reducer(Protocol[T_co]):
    """Turns the rows of one window into a small result. Both are pickled."""

    def add(self, rows: pa.Table, /) -> None:
        """Receive a batch. It may have rows from between the window's indexes, too."""

    def result(self) -> T_co:
        """Called once, after the last batch."""


@dataclass(frozen=True)
class DeferredRead:
    """A result of `Snapshot.scan`, with what a worker needs to read it."""

    rows: Iterable[pa.Table]
    invoker: SinkInvoker

    def batches(self) -> AsyncIterator[pa.Table]:
        return BatchReader(lambda: self.rows, self.invoker, trio.to_thread.run_sync)


@dataclass
class BatchReader(AsyncIterator[pa.Table]):
    """Reads each batch on a thread. Unlike an async generator, it can be abandoned unclosed."""

    start: Callable[[], Iterable[pa.Table]]
    invoker: SinkInvoker
    on_thread: Callable[[Callable[[], Any]], Awaitable[Any]]
    _batches: Iterator[pa.Table] | None = None

    async def __anext__(self) -> pa.Table:
        rows = await self.invoker.call("read", partial(self.on_thread, self._read_next))
        if rows is None:
            raise StopAsyncIteration
        await trio.lowlevel.checkpoint_if_cancelled()
        if not isinstance(rows, pa.Table | pa.RecordBatch):
            raise Guard(self.invoker.plugin).wrong_result("reading", rows, "pyarrow tables")
        return rows

    def _read_next(self) -> pa.Table | None:
        """An iterator that has raised may seem to have ended, so only a new one is retried."""
        if self._batches is None:
            batches = iter(self.start())
            first, self._batches = next(batches, None), batches
            return first
        try:
            return next(self._batches, None)
        except Retryable as error:
            raise Error(error.cause, remedy=error.remedy or "run the command again") from error


async def reduce(batches: AsyncIterator[pa.Table], reducer: Reducer[T_co]) -> T_co:
    async for rows in batches:
        reducer.add(rows)
    return reducer.result()
