"""Reading a sink's rows in batches, on the driver or on a worker."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import pyarrow as pa
import trio

from ctingest._base.errors import Error, Retryable
from ctingest._base.spans import canonical_url
from ctingest._plugin.guard import Guard
from ctingest._sink.invoker import SinkInvoker
from ctingest.coverage import IndexSet, Keys, split_by_url, unite

T_co = TypeVar("T_co", covariant=True)

# A reducer has a fixed cost for each batch.
_BYTES_PER_LOG, _MAX_HELD_BYTES = 8 << 20, 96 << 20


class Reducer(Protocol[T_co]):
    """Turns the rows of one window into a small result. Both are pickled."""

    def add(self, rows: pa.Table, /) -> None:
        """Receive a batch."""

    def result(self) -> T_co:
        """Called once, after the last batch."""


@dataclass
class StripeReducer:
    """Gives the rows of one read to the reducers of several windows, in large batches."""

    windows: Sequence[tuple[str, IndexSet, Reducer[Any]]]
    """For each: its log, its indexes and its reducer. Those of a log are in order."""
    _held: list[pa.Table] = field(default_factory=list)
    _held_bytes: int = 0

    @cached_property
    def keys(self) -> dict[str, IndexSet]:
        """Those of all the windows."""
        return unite(*({log: indexes} for log, indexes, _ in self.windows))

    def add(self, rows: pa.Table, /) -> None:
        self._held.append(rows := pa.table(rows))
        self._held_bytes += rows.get_total_buffer_size()
        if self._held_bytes >= min(len(self.keys) * _BYTES_PER_LOG, _MAX_HELD_BYTES):
            self._pass_on()

    def result(self) -> dict[str, list[Any]]:
        """For each log, the results of its windows."""
        self._pass_on()
        results = defaultdict(list)
        for log, _, reducer in self.windows:
            results[log].append(reducer.result())
        return results

    def _pass_on(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if not held:
            return
        for url, rows in split_by_url(pa.concat_tables(held, promote_options="permissive")):
            log = canonical_url(url)
            for indexes, reducer in (each[1:] for each in self.windows if each[0] == log):
                if (is_own := indexes.holds(rows["cert_index"])).any():
                    reducer.add(rows if is_own.all() else rows.filter(is_own))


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


@dataclass
class StripeReader(AsyncIterator[Keys]):
    """Finds each of a snapshot's stripes only when it is asked for, on the table's thread."""

    start: Callable[[], Iterable[Keys]]
    call: Callable[[Callable[[], Any]], Awaitable[Any]]
    _stripes: Iterator[Keys] | None = None

    async def __anext__(self) -> Keys:
        self._stripes = self._stripes or await self.call(lambda: iter(self.start()))
        if (stripe := await self.call(partial(next, self._stripes, None))) is None:
            raise StopAsyncIteration
        return dict(stripe)


async def reduce(batches: AsyncIterator[pa.Table], reducer: Reducer[T_co]) -> T_co:
    async for rows in batches:
        reducer.add(rows)
    return reducer.result()
