"""The driver's hold on a sink: one thread, one shape for both tiers, retries, the ledger."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa
import trio

from ctingest._base.console import Progress, logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.spans import Span
from ctingest._plugin.command import Context
from ctingest._plugin.protocols import Filter, MetadataStore, Metric, Sink, TwoPhaseSink, Writer
from ctingest._sink.invoker import SinkInvoker
from ctingest._sink.ledger import Ledger
from ctingest._sink.metadata import FolderMetadataStore
from ctingest._sink.projection import Projection
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import SCHEMA, IndexSet, from_arrow

T = TypeVar("T")

_PLAIN_BATCH_ROWS = 4096
_LAZY = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


@dataclass(frozen=True)
class _PassingWriter:
    def write(self, batch: pa.Table) -> pa.Table:
        return batch


@dataclass(frozen=True)
class _PlainAdapter:
    """A plain sink in the shape of a two-phase one: the receipt carries the rows."""

    sink: Sink
    schema: pa.Schema

    def writer(self) -> Writer:
        return _PassingWriter()

    def commit(self, receipts: Sequence[pa.Table]) -> int:
        rows = pa.concat_tables(receipts)
        # Column by column, since another program's table may have nulls where ours has none.
        rows = pa.Table.from_arrays(
            [rows[f.name].cast(f.type) for f in self.schema], schema=self.schema
        )
        self.sink.write(rows)
        return len(rows)


class SinkHandle:
    """A sink of either tier, with its methods made awaitable."""

    def __init__(self, url: str, context: Context, thinning: Projection) -> None:
        self.url, self.thinning = url, thinning
        self.ledger: Ledger | None = None
        # A plain sink's write is its commit, so it gets small batches, one to a commit.
        self.batch_rows: int | None = None
        self.receipts_per_commit = 256
        self._context, self._schema = context, thinning.schema
        self._starts_over = self._has_delivered = False
        self._scratch = ExitStack()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sink")
        self._plugin = ""
        self._sink: Any = None
        self._two_phase: TwoPhaseSink

    async def open(self, staging_for: str | None) -> None:
        settings = self._context.settings
        ask = partial(self._context.plugins.require, "sink", f" for {self.url}")
        offer = await self._on_thread(
            partial(
                ask, url=self.url, schema=self._schema, staging_for=staging_for, settings=settings
            )
        )
        self._plugin, self._sink = offer.plugin, offer.value
        if self.has("writer") and self.has("commit"):
            self._two_phase = self._sink
        elif self.has("write"):
            self._two_phase = _PlainAdapter(self._sink, self._schema)
            self.batch_rows, self.receipts_per_commit = _PLAIN_BATCH_ROWS, 1
        else:
            raise UsageError(f"the sink of plugin {self._plugin} has no write(batch); add it")
        for name in ("write", "commit"):
            method = getattr(self._sink, name, None)
            if any(is_lazy(method) for is_lazy in _LAZY):
                raise UsageError(
                    f"{name}() of plugin {self._plugin} would return before it has done anything; "
                    "make it a plain `def`, with no `async` and no `yield`"
                )
        if self._uses_stdout and settings["json"] and self._context.thins:
            raise UsageError(f"{self.url} and --json both want standard output; leave --json out")
        chosen = self.thinning.filter
        # What a sink holds says nothing of the rows that a filter has passed over.
        if (chosen or not self.has("coverage")) and (settings["ledger"] or not self._uses_stdout):
            self.ledger = Ledger.of(self.url, settings["ledger"], chosen.key if chosen else "")
            self._starts_over = await self.call("look at itself", self._has_lost_its_rows)

    async def coverage(self) -> dict[str, IndexSet]:
        def read() -> dict[str, IndexSet]:
            spans = pa.table((self.ledger or self._sink).coverage())
            return from_arrow(spans.select(SCHEMA.names).cast(SCHEMA))

        if self._starts_over or not (self.ledger or self.has("coverage")):
            return {}
        return await self.call("report its coverage", read)

    def mention_ledger(self, held: Mapping[str, IndexSet], logs: Iterable[str]) -> None:
        if self.ledger and held.keys() & set(logs):
            logger.info("Going by the ledger %s; delete it to send all again", self.ledger.path)

    async def notes(self) -> MetadataStore:
        if self.has("notes"):
            notes: MetadataStore = await self.call("open its notes", self._sink.notes)
            return notes
        if self._uses_stdout and not self.ledger:
            return FolderMetadataStore(Path(self._scratch.enter_context(TemporaryDirectory())))
        ledger = Ledger.of(self.url, self._context.settings["ledger"]).path
        return FolderMetadataStore(ledger.with_name(f"{ledger.name}.notes"))

    def require(self, *methods: str) -> None:
        for method in methods:
            if not self.has(method):
                raise UsageError(
                    f"the sink of plugin {self._plugin} has no {method}(); use --table"
                )

    def read(self, span: Span, columns: Sequence[str] | None) -> AsyncIterator[pa.Table]:
        """The stored rows of a span, with their keys, in batches of any order."""
        return self._batches(partial(self._sink.read, span, columns))

    def find(
        self,
        chosen: Filter,
        columns: Sequence[str],
        may_hold: Callable[[Mapping[str, str | None]], bool],
        progress: Progress,
    ) -> AsyncIterator[pa.Table]:
        """The stored rows that a filter keeps, from the partitions that may hold any."""
        return self._batches(partial(self._sink.find, chosen, columns, may_hold, progress))

    async def _batches(self, start: Callable[[], Iterable[pa.Table]]) -> AsyncIterator[pa.Table]:
        batches: Iterator[pa.Table] = await self.call("read", lambda: iter(start()))
        while (rows := await self.call("read", partial(next, batches, None))) is not None:
            await trio.lowlevel.checkpoint_if_cancelled()
            yield rows

    async def replace(self, keys: Mapping[str, IndexSet], receipts: Sequence[Any]) -> None:
        await self.call("replace rows", partial(self._sink.replace, keys, receipts))

    async def optimize(
        self,
        progress: Progress,
        checkpoint: Callable[[], None],
        retention: float | None,
        *,
        lazily: bool,
    ) -> Mapping[str, int]:
        work = partial(self._sink.optimize, progress, checkpoint, retention, lazily)
        counts: Mapping[str, int] = await self.call("tidy up", work, any_thread=True)
        return counts

    async def writer(self) -> BatchWriter:
        if self.ledger and self._starts_over:
            await self._on_thread(self.ledger.forget)
            self._starts_over = False
        await self._record({})  # finds an unusable ledger before the sink is given any row
        writer = await self.call("get ready", self._two_phase.writer)
        return BatchWriter(writer, self.thinning, self._caller, self.batch_rows)

    async def catch_up(self) -> None:
        if self.has("catch_up"):
            await self.call("catch up", self._sink.catch_up)

    def metrics(self) -> Iterable[Metric]:
        return self._sink.metrics() if self.has("metrics") else ()

    async def commit(self, receipts: Sequence[Any], keys: Mapping[str, IndexSet]) -> int:
        added = 0
        if receipts:
            added = await self.call("store a batch", partial(self._two_phase.commit, receipts))
            if not isinstance(added, int):  # the sink does not count
                added = sum(map(len, keys.values()))
            if self.ledger and not self._has_delivered:
                await self._on_thread(self.ledger.note_delivery)
                self._has_delivered = True
        await self._record(keys)
        return added

    async def close(self) -> None:
        try:
            if self.has("close"):
                await self.call("close", self._sink.close)
        finally:
            self._thread.shutdown()
            self._scratch.close()

    async def call(self, doing: str, function: Callable[[], T], *, any_thread: bool = False) -> T:
        """Run the sink's code, again while it raises `Retryable`. Other errors are final."""
        run = trio.to_thread.run_sync if any_thread else self._on_thread
        return await self._caller.call(doing, partial(run, function))

    def _has_lost_its_rows(self) -> bool:
        """An empty sink is no sign of that if a filter has yet to let a row through."""
        if not (self.ledger and self.ledger.has_delivered()):
            return False
        if self.has("is_empty"):
            return bool(self._sink.is_empty())
        return self.has("coverage") and not len(pa.table(self._sink.coverage()))

    @property
    def _caller(self) -> SinkInvoker:
        return SinkInvoker(self._plugin, self._context.settings["retry-for"], self._uses_stdout)

    async def _record(self, keys: Mapping[str, IndexSet]) -> None:
        if self.ledger:
            await self._on_thread(partial(self.ledger.record, keys))

    async def _on_thread(self, function: Callable[[], T]) -> T:
        # Shielded, because a call that has been handed to the thread cannot be taken back.
        with trio.CancelScope(shield=True):
            result = await trio.to_thread.run_sync(self._thread.submit(function).result)
        return result  # noqa: RET504 (mypy cannot know that the scope is never cancelled)

    @property
    def _uses_stdout(self) -> bool:
        return bool(getattr(self._sink, "uses_stdout", False))

    def has(self, method: str) -> bool:
        return callable(getattr(self._sink, method, None))


@asynccontextmanager
async def open_sink(
    url: str, context: Context, thinning: Projection, staging_for: str | None = None
) -> AsyncIterator[SinkHandle]:
    sink = SinkHandle(url, context, thinning)
    try:
        await sink.open(staging_for)
        yield sink
    finally:
        try:
            await sink.close()
        except Error as error:
            # Each write was durable, and an earlier failure is the one to end on.
            logger.warning("%s", error)
