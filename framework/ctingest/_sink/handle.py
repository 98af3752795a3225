"""The driver's calls to one sink: on the sink's own thread, with retries and a ledger."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa
import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.progress import Progress
from ctingest._base.redaction import remember_display_name
from ctingest._base.spans import Span
from ctingest._plugin import capabilities as can
from ctingest._plugin.capabilities import supports
from ctingest._plugin.command import Context
from ctingest._plugin.protocols import Filter, MetadataStore, Metric, TwoPhaseSink
from ctingest._sink.adapter import PlainSinkAdapter, as_two_phase
from ctingest._sink.invoker import SinkInvoker
from ctingest._sink.ledger import Ledger, LedgerTracker
from ctingest._sink.ledger_location import find_ledger
from ctingest._sink.metadata import FolderMetadataStore
from ctingest._sink.projection import Projection
from ctingest._sink.reader import DeferredRead, read_batches
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import SCHEMA, IndexSet, from_arrow

T = TypeVar("T")

_PLAIN_BATCH_ROWS = 4096
_RECEIPTS_PER_COMMIT = 256
_COVERAGE_INTERVAL = 60.0


class SinkHandle:
    """An open sink of either kind, with awaitable methods. `open_job` creates them."""

    def __init__(self, url: str, context: Context, thinning: Projection) -> None:
        self.url = url
        self.projection = self.thinning = thinning
        self.ledger: Ledger | None = None
        self.batch_rows: int | None = None
        self.receipts_per_commit = _RECEIPTS_PER_COMMIT
        self._context, self._settings = context, context.settings
        self._unfiltered_ledger: Ledger | None = None
        self._tracker: LedgerTracker | None = None
        self._temporary_files = ExitStack()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sink")
        self._plugin = ""
        self._sink: object = None
        self._two_phase: TwoPhaseSink

    async def open(self, staging_for: str | None) -> None:
        """Ask the plugins for the sink, and check it."""
        schema, settings = self.projection.schema, self._settings
        require = partial(self._context.plugins.require, "sink", f" for {self.url}")
        offer = await self._on_thread(
            lambda: require(url=self.url, schema=schema, staging_for=staging_for, settings=settings)
        )
        self._plugin, self._sink = offer.plugin, offer.value
        if supports(self._sink, can.SupportsDisplayName):
            remember_display_name(
                self.url, str(await self.call("name itself", self._sink.display_name))
            )
        self._two_phase = as_two_phase(self._sink, schema, self._plugin)
        if isinstance(self._two_phase, PlainSinkAdapter):
            # Its write is its commit, so small batches bound what a crash repeats.
            self.batch_rows, self.receipts_per_commit = _PLAIN_BATCH_ROWS, 1
        if self._uses_stdout and settings["json"] and self._context.thins:
            cause = f"{self.url} and --json both write to standard output"
            raise UsageError(cause, remedy="leave --json out")
        # A sink's own coverage would report the rows that a filter dropped as gaps.
        needs_ledger = self.projection.filter or not self.supports(can.SupportsCoverage)
        needs_metadata = not self.supports(can.SupportsMetadata)
        if self._uses_stdout and not settings["ledger"]:
            return
        identity = None
        if supports(self._sink, can.SupportsIdentity):
            identity = await self.call("identify itself", self._sink.identity)
        if needs_ledger or needs_metadata:
            find = partial(find_ledger, self.url, identity, settings["ledger"])
            self._unfiltered_ledger = await self._on_thread(find)
        if needs_ledger and self._unfiltered_ledger:
            self.ledger = self._unfiltered_ledger.for_filter(self.projection.filter_key)
            track = partial(LedgerTracker, self.ledger, self._sink)
            self._tracker = await self.call("check whether it is empty", track)

    def supports(self, capability: type) -> bool:
        """Whether the sink has a capability, such as `ctingest.SupportsRead`."""
        return supports(self._sink, capability)

    def has(self, method: str) -> bool:
        """Whether the sink has a method of this name."""
        return callable(getattr(self._sink, method, None))

    def require(self, *methods: str) -> None:
        """Raise `UsageError` unless the sink has methods of these names."""
        for method in methods:
            if not self.has(method):
                cause = f"the sink of plugin {self._plugin} has no {method}()"
                raise UsageError(cause, remedy="use --table")

    def require_support(self, capability: type[T]) -> T:
        """The sink itself, or a `UsageError` if it lacks a capability."""
        self.require(*can.methods_of(capability))
        assert supports(self._sink, capability)
        return self._sink

    async def coverage(self) -> dict[str, IndexSet]:
        """The indexes that the sink holds of each log, or that its ledger records."""
        reporter = self._tracker or self._sink
        if not supports(reporter, can.SupportsCoverage):
            return {}
        return await self.call(
            "report its coverage",
            lambda: from_arrow(pa.table(reporter.coverage()).select(SCHEMA.names).cast(SCHEMA)),
        )

    async def check_storage(self) -> None:
        """Have the sink check all its files, if it can. Later calls of `coverage` rely on that."""
        if supports(self._sink, can.SupportsStorageCheck):
            await self.call("check its storage", self._sink.check_storage)

    @property
    def keeps_progress(self) -> bool:
        """Whether a later command will know what this one has stored."""
        return bool(self.ledger) or self.supports(can.SupportsCoverage)

    async def exists(self) -> bool:
        """For a sink with no coverage: whether it says that its destination exists."""
        sink = self._sink
        return supports(sink, can.SupportsExists) and await self.call("check itself", sink.exists)

    async def coverage_interval(self) -> float:
        """The seconds between a follower's calls of `coverage`."""
        if self._tracker or not supports(self._sink, can.SupportsCoverageInterval):
            return _COVERAGE_INTERVAL
        return float(await self.call("give its coverage interval", self._sink.coverage_interval))

    def mention_ledger(self, held: Mapping[str, IndexSet], logs: Iterable[str]) -> None:
        """Tell the user about the ledger, if it makes a run skip entries of these logs."""
        if self.ledger and held.keys() & set(logs):
            logger.info("Resuming from the ledger %s; delete it to resend all", self.ledger.path)

    async def notes(self) -> MetadataStore:
        """The sink's own metadata store, or else a folder beside its ledger."""
        if supports(self._sink, can.SupportsMetadata):
            return await self.call("open its metadata", self._sink.notes)
        if not self._unfiltered_ledger:
            folder = self._temporary_files.enter_context(TemporaryDirectory())
            return FolderMetadataStore(Path(folder))
        return FolderMetadataStore(self._unfiltered_ledger.metadata_folder)

    def read(self, span: Span, columns: Sequence[str] | None) -> AsyncIterator[pa.Table]:
        """The stored rows of a span, with their keys, in batches of any order."""
        return self._batches(partial(self.require_support(can.SupportsRead).read, span, columns))

    async def defer_read(self, span: Span, columns: Sequence[str] | None) -> DeferredRead:
        """Like `read`, but the result can be pickled, and its `batches()` reads the rows."""
        sink = self.require_support(can.SupportsDeferredRead)
        rows = await self.call("read", partial(sink.defer_read, span, columns))
        return DeferredRead(rows, self._invoker)

    def find(
        self,
        chosen: Filter,
        columns: Sequence[str],
        may_hold: Callable[[Mapping[str, str | None]], bool],
        progress: Progress,
    ) -> AsyncIterator[pa.Table]:
        """The stored rows that the filter `chosen` keeps, in partitions that `may_hold` accepts."""
        sink = self.require_support(can.SupportsFind)
        return self._batches(partial(sink.find, chosen, columns, may_hold, progress))

    async def writer(self) -> BatchWriter:
        """Prepare the sink for writing. The result's `write(batch)` returns the receipts."""
        if self._tracker:
            await self._on_thread(self._tracker.prepare)
        writer = await self.call("prepare for writing", self._two_phase.writer)
        return BatchWriter(writer, self.projection, self._invoker, self.batch_rows)

    async def commit(
        self, receipts: Sequence[Any], keys: Mapping[str, IndexSet], rows: int | None = None
    ) -> int:
        """Commit receipts, record `keys` as done, and return how many rows were new.

        For a sink that does not count, that is `rows`, or else the number of keys.
        """
        added = 0
        if receipts:
            added = await self.call("store a batch", partial(self._two_phase.commit, receipts))
            if not isinstance(added, int):
                added = sum(map(len, keys.values())) if rows is None else rows
        if self._tracker:
            await self._on_thread(partial(self._tracker.record, keys, has_rows=bool(receipts)))
        return added

    async def replace(self, keys: Mapping[str, IndexSet], receipts: Sequence[Any]) -> None:
        """In one commit, delete the rows with these keys and publish the receipts."""
        sink = self.require_support(can.SupportsReplace)
        await self.call("replace rows", partial(sink.replace, keys, receipts))

    async def optimize(
        self,
        progress: Progress,
        checkpoint: Callable[[], None],
        retention: float | None,
        *,
        lazily: bool,
    ) -> Mapping[str, int]:
        """Call `SupportsOptimize.optimize`, with the arguments in that order."""
        sink = self.require_support(can.SupportsOptimize)
        work = partial(sink.optimize, progress, checkpoint, retention, lazily)
        return await self.call("optimize", lambda: _as_counts(work()), any_thread=True)

    async def catch_up(self) -> None:
        """Let the sink finish any work that earlier runs left."""
        if supports(self._sink, can.SupportsCatchUp):
            await self.call("catch up", self._sink.catch_up)

    def metrics(self) -> Iterable[Metric]:
        """The sink's own metrics. This can be called on any thread."""
        return self._sink.metrics() if supports(self._sink, can.SupportsMetrics) else ()

    async def close(self) -> None:
        """Close the sink, and end its thread."""
        try:
            if supports(self._sink, can.SupportsClose):
                await self.call("close", self._sink.close)
        finally:
            self._thread.shutdown()
            self._temporary_files.close()

    async def call(self, doing: str, function: Callable[[], T], *, any_thread: bool = False) -> T:
        """Run code of the sink, with retries. An error says that the sink "could not `doing`"."""
        run = trio.to_thread.run_sync if any_thread else self._on_thread
        return await self._invoker.call(doing, partial(run, function))

    def _batches(self, start: Callable[[], Iterable[pa.Table]]) -> AsyncIterator[pa.Table]:
        return read_batches(start, self._invoker, self._on_thread)

    async def _on_thread(self, function: Callable[[], T]) -> T:
        # Shielded, because a call that the thread has received cannot be cancelled.
        with trio.CancelScope(shield=True):
            future = self._thread.submit(copy_context().run, function)
            result = await trio.to_thread.run_sync(future.result)
        return result  # noqa: RET504 (mypy cannot know that the scope is never cancelled)

    @property
    def _invoker(self) -> SinkInvoker:
        return SinkInvoker(self._plugin, self._settings["retry-for"], self._uses_stdout)

    @property
    def _uses_stdout(self) -> bool:
        return bool(getattr(self._sink, "uses_stdout", False))


@asynccontextmanager
async def open_sink(
    url: str, context: Context, projection: Projection, staging_for: str | None = None
) -> AsyncIterator[SinkHandle]:
    sink = SinkHandle(url, context, projection)
    try:
        await sink.open(staging_for)
        yield sink
    finally:
        try:
            await sink.close()
        except Error as error:
            # Every write was durable, and raising would hide an earlier failure.
            logger.warning("%s", error)


def _as_counts(result: Mapping[str, int] | None) -> dict[str, int]:
    return dict.fromkeys(("removed", "added", "repeats", "vacuumed"), 0) | dict(result or {})
