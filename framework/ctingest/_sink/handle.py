"""The driver's calls to one sink: on the sink's own thread, with retries and a ledger."""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa
import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError, UsageError
from ctingest._base.progress import Progress
from ctingest._base.redaction import remember_display_name
from ctingest._base.spans import Span
from ctingest._contracts import optional as can
from ctingest._contracts.consumer import Metric
from ctingest._contracts.hints import SinkHints, hints_of
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.optional import supports
from ctingest._contracts.sink import TwoPhaseSink
from ctingest._contracts.table import KeepPolicy, Snapshot, Table
from ctingest._plugin.command import Context
from ctingest._plugin.resolve import KEY_COLUMNS, find_source
from ctingest._sink.adapter import PlainSinkAdapter, as_two_phase
from ctingest._sink.columns.known import KnownColumns
from ctingest._sink.columns.projection import Projection
from ctingest._sink.invoker import SinkInvoker
from ctingest._sink.ledger import Ledger, LedgerTracker
from ctingest._sink.ledger_location import find_ledger
from ctingest._sink.metadata import FolderMetadataStore
from ctingest._sink.reader import BatchReader, DeferredRead, StripeReader
from ctingest._sink.thread import SinkThread
from ctingest._sink.writer import BatchWriter
from ctingest.coverage import SCHEMA, IndexSet, Keys, from_arrow, unite
from ctingest.disk import check_writable
from ctingest.notes.lineage import read_lineages

T = TypeVar("T")

_PLAIN_BATCH_ROWS = 4096
_RECEIPTS_PER_COMMIT = 256
# A replica's failure is reported soon, and its feeder then opens it again.
_REPLICA_RETRY_FOR, _CLOSE_TIMEOUT = 2.0, 6.0


class SinkHandle:
    """An open sink of either kind, with awaitable methods. `open_job` creates them."""

    def __init__(
        self,
        url: str,
        context: Context,
        projection: Projection,
        known: KnownColumns | None = None,
        *,
        is_replica: bool = False,
    ) -> None:
        """A replica may hang, so a call to one is abandoned if it is cancelled."""
        self.url, self.projection = url, projection
        self.columns: pa.Schema = projection.schema
        """The columns that can be read from it."""
        self.table: Table | None = None
        """The sink itself, if it is a table. Use it through `call`."""
        self._latest: Snapshot | None = None
        self._is_pinned = False
        self.commit_listeners: list[Callable[[Mapping[str, IndexSet], int], None]] = []
        """After each commit through this handle, each gets its keys and how many rows were new."""
        self.known = known or KnownColumns(context.plugins, *find_source(context))
        """The source's columns, and those that plugins derive."""
        self._origin = self.known.standard, "the source"
        self._is_replica, self._has_existed = is_replica, False
        self.ledger: Ledger | None = None
        self.batch_rows: int | None = None
        self.receipts_per_commit = _RECEIPTS_PER_COMMIT
        self._context, self._settings = context, context.settings
        self._unfiltered_ledger: Ledger | None = None
        self._tracker: LedgerTracker | None = None
        self._temporary_files = ExitStack()
        self._thread = SinkThread(can_abandon=is_replica)
        self._on_thread = self._thread.run
        self._plugin = ""
        self._staging_for: str | None = None
        self._sink: object = None
        self._hints = SinkHints()
        self._two_phase: TwoPhaseSink

    async def open(self, staging_for: str | None) -> None:
        """Ask the plugins for the sink, and check it."""
        settings, self._staging_for = self._settings, staging_for
        await self._create_sink()
        await self._fit_to_stored_columns()
        self._two_phase = as_two_phase(self._sink, self.projection.schema, self._plugin)
        if isinstance(self._two_phase, PlainSinkAdapter):
            # Its write is its commit, so small batches bound what a crash repeats.
            self.batch_rows, self.receipts_per_commit = _PLAIN_BATCH_ROWS, 1
        if self.uses_stdout and settings["json"] and self._context.has_projection:
            cause = f"{self.url} and --json both write to standard output"
            raise UsageError(cause, remedy="leave --json out")
        # A sink's own coverage would report the rows that a filter dropped as gaps.
        needs_ledger = self.projection.filter or not self.reports_coverage
        needs_metadata = not self.supports(can.SupportsMetadata)
        # Other commands print all that they are asked for, but a follower would skip its downtime.
        is_follower = self._context.is_follower and not self._is_replica
        if self.uses_stdout and not (settings["ledger"] or is_follower):
            return
        identity = await self.call("identify itself", self._hints.identity)
        if needs_ledger or needs_metadata:
            find = partial(find_ledger, self.url, identity, settings["ledger"])
            find = partial(find, is_dry_run=settings.is_flag("dry-run") and settings["dry-run"])
            self._unfiltered_ledger = await self._on_thread(find)
        if needs_ledger and self._unfiltered_ledger:
            self.ledger = self._unfiltered_ledger.for_filter(self.projection.filter_key)
            track = partial(LedgerTracker, self.ledger, self._sink)
            self._tracker = await self.call("check whether it is empty", track)

    async def _create_sink(self) -> None:
        require = partial(self._context.plugins.require, "sink", f" for {self.url}", url=self.url)
        require = partial(require, staging_for=self._staging_for, settings=self._settings)

        def create() -> None:
            # Stored on the sink's thread, so that `close` finds it even if this call is abandoned.
            offer = require(schema=self.projection.schema, source_schema=self.known.standard)
            self._plugin, self._sink = offer.plugin, offer.value

        await self._on_thread(create)
        self.table = self._sink if supports(self._sink, Table) else None
        self._hints = hints_of(self._sink, SinkHints)
        if name := await self.call("name itself", self._hints.display_name):
            remember_display_name(self.url, str(name))

    async def _fit_to_stored_columns(self) -> None:
        chosen, known = self.projection, self.known
        if stored := await self._stored_schema():
            self.projection, self.columns = (
                chosen.into(stored, known, self.url),
                known.of_table(stored),
            )
            # A staging table gets its columns from main.
            known.warn_of_lacking(chosen.lacking_in(stored.names), self._staging_for or self.url)
        elif chosen.optional:
            names = await self.call("give its columns", self._hints.stored_columns)
            if names and (lacking := chosen.lacking_in(names)):
                known.warn_of_lacking(lacking, self.url)
                # A sink expects the schema that it was created with.
                await self._close_sink()
                self._sink, self.projection = None, chosen.without(lacking)
                self.columns = self.projection.schema
                await self._create_sink()

    async def _close_sink(self) -> None:
        def close() -> None:
            if supports(self._sink, can.SupportsClose):
                self._sink.close()

        if self._sink is None:  # an abandoned `open` may yet create it, or may hang
            self._thread.submit(close)
        elif self.supports(can.SupportsClose):
            await self.call("close", close)

    def supports(self, capability: type) -> bool:
        """Whether the sink has a capability, such as `ctingest.SupportsReplace`."""
        return supports(self._sink, capability)

    def require_support(self, capability: type[T]) -> T:
        """The sink itself, or a `UsageError` if it lacks a capability."""
        for method in can.methods_of(capability):
            if not callable(getattr(self._sink, method, None)):
                cause = f"the sink of plugin {self._plugin} has no {method}()"
                raise UsageError(cause, remedy="use --table")
        assert supports(self._sink, capability)
        return self._sink

    def require_table(self, feature: str) -> Table:
        """The sink itself, or a `UsageError` if it is no table."""
        if self.table is None:
            raise UsageError(
                f"{feature} needs a table, and {self.url} is not one", remedy="use --table"
            )
        return self.table

    def require_columns(self, names: Iterable[str], feature: str) -> None:
        """Raise `UsageError` unless the sink has the columns that a feature reads."""
        if lacking := [name for name in names if name not in self.columns.names]:
            raise UsageError(
                f"{feature} needs {', '.join(lacking)}, which {self.url} lacks",
                remedy="use a table that was created with more --columns",
            )

    def feed_from(self, schema: pa.Schema, origin: str) -> None:
        """Say which columns its batches will have, and what messages call their origin."""
        self._origin = schema, origin

    def check_columns(self) -> Projection:
        """Raise unless those batches can give each of its columns."""
        return self.projection.fed_from(self._origin[0], self.known, self._origin[1])

    def reopened(self) -> AbstractAsyncContextManager["SinkHandle"]:
        """Another handle for the sink, with a thread of its own."""
        return open_sink(self.url, self._context, self.projection, self.known, self._staging_for)

    async def snapshot(self) -> Snapshot:
        """Load a table's latest version, unless `use_version` chose one. Use it through `call`."""
        if not self._is_pinned:
            self._latest = await self.call(
                "report its coverage", self.require_table("reading").snapshot
            )
        return self.latest

    @property
    def latest(self) -> Snapshot:
        """The snapshot that `snapshot` or `coverage` has loaded last."""
        self.require_table("reading")
        assert self._latest is not None, "no snapshot has been loaded"
        return self._latest

    @property
    def policy(self) -> KeepPolicy:
        """That of `latest`. Any other sink keeps everything."""
        return self._latest.policy if self._latest else KeepPolicy()

    @property
    def reports_coverage(self) -> bool:
        """Whether the sink knows what it holds, and so stores each key once."""
        return self.table is not None or self.supports(can.SupportsCoverage)

    async def coverage(self) -> dict[str, IndexSet]:
        """The indexes that the sink holds of each log, or that its ledger records."""
        if self.table is not None:
            snapshot = await self.snapshot()
            if not self._tracker:
                return dict(snapshot.coverage)
        reporter = self._tracker or self._sink
        if not supports(reporter, can.SupportsCoverage):
            return {}

        def read() -> dict[str, IndexSet]:
            return from_arrow(pa.table(reporter.coverage()).select(SCHEMA.names).cast(SCHEMA))

        return await self.call("report its coverage", read)

    async def accounted_for(self) -> dict[str, IndexSet]:
        """The `coverage`, and what the sink has given up."""
        return unite(await self.coverage(), self.given_up)

    @property
    def given_up(self) -> dict[str, IndexSet]:
        """The indexes below each log's floor."""
        return {log: IndexSet.spanning(0, f.index) for log, f in self.policy.floors.items()}

    async def change_policy(
        self, policy: KeepPolicy, below: Mapping[str, int] | None = None
    ) -> int | None:
        """Call `Table.change_keep_policy`, and then load the new snapshot."""
        sink = self.require_table("--keep")
        change = partial(sink.change_keep_policy, self.policy, policy, below or {})
        deleted = await self.call("give up old rows", change)
        await self.coverage()
        return deleted

    async def round_floors(self, floors: Mapping[str, int]) -> dict[str, int]:
        """Call `Table.round_floors`."""
        sink = self.require_table("--keep")
        rounded = await self.call("find its floors", partial(sink.round_floors, floors))
        return {log: min(rounded[log], index) for log, index in floors.items()}

    async def use_version(self, version: int) -> None:
        """From now on, read the sink as it was at a version."""
        load = partial(self.require_table("--at-version").snapshot, version)
        self._latest, self._is_pinned = await self.call("read an earlier version", load), True
        self.columns = self.known.of_table(self._latest.schema)

    async def has_lost_rows(self) -> bool:
        """Whether the sink has been deleted or emptied since it was opened for writing."""
        sink, tracker = self._sink, self._tracker
        if self._has_existed:
            return await self._stored_schema() is None
        if not (tracker and tracker.has_delivered and supports(sink, can.SupportsIsEmpty)):
            return False
        return bool(await self.call("check whether it is empty", sink.is_empty))

    async def check_storage(self) -> None:
        """Have the sink check all its files, if it can. Later calls of `coverage` rely on that."""
        if self.table is not None:
            await self.call("check its storage", self.table.check_storage)

    async def check_writable(self) -> None:
        """Raise if the sink or its ledger is known not to be writable. It changes neither."""
        await self.call("check that it can be written", self._hints.check_writable)
        if self.ledger:
            remedy = "give --ledger a path in a writable folder"
            await self._on_thread(partial(check_writable, self.ledger.path, remedy))

    @property
    def keeps_progress(self) -> bool:
        """Whether a later command will know what this one has stored."""
        return bool(self.ledger) or self.reports_coverage

    async def exists(self) -> bool:
        """For a sink with no coverage: whether it says that its destination exists."""
        if self.table is not None:
            return (await self.snapshot()).id is not None
        return bool(await self.call("check itself", self._hints.exists))

    async def coverage_interval(self) -> float:
        """The seconds between a follower's calls of `coverage`."""
        hints = SinkHints() if self._tracker else self._hints
        return float(await self.call("give its coverage interval", hints.coverage_interval))

    def mention_ledger(self, held: Mapping[str, IndexSet], logs: Iterable[str]) -> None:
        """Tell the user about the ledger, if it makes a run skip entries of these logs."""
        if self.ledger and held.keys() & set(logs):
            logger.info("Resuming from the ledger %s; delete it to resend all", self.ledger.path)

    async def notes(self) -> MetadataStore:
        """The sink's own metadata store, or else a folder beside its ledger."""
        if supports(self._sink, can.SupportsMetadata):
            return await self.call("open its metadata", self._sink.notes)
        if not self._unfiltered_ledger:
            return FolderMetadataStore(self._temporary_folder)
        return FolderMetadataStore(self._unfiltered_ledger.metadata_folder)

    async def lineage(self, logs: Iterable[str]) -> dict[str, frozenset[str]]:
        """For each log, ids that the sink shares with its copies.

        Progress that was made on one table applies to another only if their ids intersect.
        """
        inherited = await trio.to_thread.run_sync(read_lineages, await self.notes())
        own = await self.own_ids()
        return {log: inherited.get(log, frozenset()) | own for log in logs}

    async def own_ids(self) -> frozenset[str]:
        """The id that it gives to a lineage. A sink that cannot feed others has none."""
        if self.table is None:
            return frozenset()
        return frozenset(filter(None, [(self._latest or await self.snapshot()).id]))

    def stripes(self, keys: Keys) -> AsyncIterator[Keys]:
        """Call `Snapshot.stripes` of `latest`."""
        return StripeReader(
            partial(self.latest.stripes, keys), partial(self.call, "list its files")
        )

    def read(self, span: Span | Keys, columns: Sequence[str] | None) -> AsyncIterator[pa.Table]:
        """The rows of a span or some keys in `latest`, with their keys, in batches of any order."""
        return self.batches(self._scan_of(span, columns))

    async def dates_in(self, span: Span | Keys, time_column: str) -> list[str | None]:
        """The date of each partition that has rows of a span, or of some keys, in `latest`."""
        snapshot, keys = self.latest, _keys_of(span)
        found = await self.call("list its partitions", lambda: list(snapshot.partitions(keys)))
        return [partition.get(f"{time_column}_date") for _, partition, _ in found]

    async def defer_read(self, span: Span | Keys, columns: Sequence[str] | None) -> DeferredRead:
        """Like `read`, but the result can be pickled, and its `batches()` reads the rows."""
        return DeferredRead(await self.call("read", self._scan_of(span, columns)), self._invoker)

    def _scan_of(
        self, span: Span | Keys, columns: Sequence[str] | None
    ) -> Callable[[], Iterable[pa.Table]]:
        names = None if columns is None else list(dict.fromkeys([*KEY_COLUMNS, *columns]))
        return partial(self.latest.scan, keys=_keys_of(span), columns=names)

    async def writer(self) -> BatchWriter:
        """Prepare the sink for writing. The result's `write(batch)` returns the receipts."""
        projection = self.check_columns()
        if self._tracker:
            await self._on_thread(self._tracker.prepare)
        writer = await self.call("prepare for writing", self._two_phase.writer)
        if stored := await self._stored_schema():
            own = Projection(projection.schema).into(stored, self.known, self.url)
            if own.schema.names != projection.schema.names:
                cause = f"{self.url} has just been created with other columns"
                raise FatalError(cause, remedy="run the command again")
        return BatchWriter(
            writer,
            projection,
            self._invoker,
            self.batch_rows,
            self._is_replica,
            mixes_logs=self.table is not None,
        )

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
        for listener in self.commit_listeners:
            listener(keys, added)
        return added

    async def replace(self, keys: Mapping[str, IndexSet], receipts: Sequence[Any]) -> None:
        """In one commit, delete the rows with these keys and publish the receipts."""
        sink = self.require_support(can.SupportsReplace)
        if isinstance(self._two_phase, PlainSinkAdapter):
            receipts = list(map(self._two_phase.conform, receipts))
        await self.call("replace rows", partial(sink.replace, keys, receipts))

    async def optimize(
        self,
        progress: Progress,
        checkpoint: Callable[[], None],
        retention: float | None,
        *,
        incremental: bool,
    ) -> Mapping[str, int]:
        """Call `Table.optimize`, with the arguments in that order."""
        sink = self.require_table("optimize")
        work = partial(sink.optimize, progress, checkpoint, retention, incremental)
        return await self.call("optimize", lambda: _as_counts(work()), any_thread=True)

    async def catch_up(self) -> None:
        """Let the sink finish any work that earlier runs left."""
        if self.table is not None:
            await self.call("catch up", self.table.catch_up)

    def metrics(self) -> Iterable[Metric]:
        """The sink's own metrics. This can be called on any thread."""
        return () if self.table is None else self.table.metrics()

    async def close(self) -> None:
        """Close the sink, and end its thread."""
        try:
            await self._close_sink()
        finally:
            self._thread.end()
            self._temporary_files.close()

    async def call(self, doing: str, function: Callable[[], T], *, any_thread: bool = False) -> T:
        """Run code of the sink, with retries. An error says that the sink "could not `doing`"."""
        run = trio.to_thread.run_sync if any_thread else self._on_thread
        return await self._invoker.call(doing, partial(run, function))

    def batches(self, start: Callable[[], Iterable[pa.Table]]) -> AsyncIterator[pa.Table]:
        """Like `call`, for a method of the sink that reads rows."""
        return BatchReader(start, self._invoker, self._on_thread)

    @cached_property
    def _temporary_folder(self) -> Path:
        return Path(self._temporary_files.enter_context(TemporaryDirectory()))

    async def _stored_schema(self) -> pa.Schema | None:
        if self.table is None:
            return None
        schema = await self.call("give its columns", self.table.stored_schema)
        self._has_existed |= schema is not None
        return schema

    @property
    def _invoker(self) -> SinkInvoker:
        retry_for = min(
            self._settings["retry-for"], _REPLICA_RETRY_FOR if self._is_replica else math.inf
        )
        return SinkInvoker(self._plugin, retry_for, self.uses_stdout)

    @property
    def uses_stdout(self) -> bool:
        """Whether the sink writes to standard output."""
        return bool(self._hints.uses_stdout)


@asynccontextmanager
async def open_sink(
    url: str,
    context: Context,
    projection: Projection,
    known: KnownColumns,
    staging_for: str | None = None,
    *,
    is_replica: bool = False,
) -> AsyncIterator[SinkHandle]:
    sink = SinkHandle(url, context, projection, known, is_replica=is_replica)
    try:
        await sink.open(staging_for)
        yield sink
    finally:
        try:
            with trio.move_on_after(_CLOSE_TIMEOUT if is_replica else math.inf, shield=True):
                await sink.close()
        except Error as error:
            # Every write was durable, and raising would hide an earlier failure.
            logger.warning("%s", error)


def _keys_of(span: Span | Keys) -> Keys:
    if isinstance(span, Span):
        return {span.source_url: IndexSet.spanning(span.start, span.stop)}
    return span


def _as_counts(result: Mapping[str, int] | None) -> dict[str, int]:
    return dict.fromkeys(("removed", "added", "repeats", "vacuumed"), 0) | dict(result or {})
