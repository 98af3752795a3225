"""Answering a query: from the index for the rows that it has, and by a scan for the rest."""

import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import trio

from ctingest import (
    FatalError,
    Folder,
    Progress,
    counted,
)
from ctingest.coverage import count_keys, from_lists, intersect, subtract
from ctingest.jobs import Job, Recipe, SinkHandle
from ctingest_search.index.candidates import Candidates
from ctingest_search.index.columns import IndexedColumns
from ctingest_search.index.keys import Probe, probes_for
from ctingest_search.index.lookup import MOST_ENTRIES, SCHEMA, Found, Lookup, TooMany
from ctingest_search.index.manifest import FOLDER, Keys, Manifest, read_manifest
from ctingest_search.index.parts import Damaged
from ctingest_search.query.batches import Batcher
from ctingest_search.query.query import Query
from ctingest_search.query.scanning import NewestDays, ScanFilter

logger = logging.getLogger("ctingest.search")

# A merge deletes the files that it replaces, and a lookup then starts again.
_ATTEMPTS = 4
_LARGE_SCAN = 1_000_000
_BATCH_ROWS, _FEW_ENTRIES = 2048, 1000


@dataclass(frozen=True)
class Request:
    query: Query
    columns: Sequence[str]
    """Stored or derived. The rows also have those of the query."""
    on_rows: Callable[[pa.Table], None]
    """Receives the matches in no order, on another thread. A key may come more than once."""
    newest: int | None = None
    """If set, it may leave out any row that is older than this many others."""
    on_names: Callable[[pa.Array], None] | None = None
    """For a query of names alone: it may receive the names that match, in place of their rows."""
    on_scanned: Callable[[pa.Table], None] = lambda rows: None
    """Receives the columns that a scan reads, of every row, on any thread."""
    is_quiet: bool = False
    """Whether the caller shows the progress."""


@dataclass
class Searcher:
    """Searches a job's sinks, as they were when it was last loaded."""

    job: Job
    uses_index: bool = True
    stored: Keys = field(default_factory=dict)
    """What the sinks hold."""
    _unindexed: int = 0
    _manifest: Manifest | None = None
    _problem: str = ""

    async def load(self) -> None:
        """Move to the latest version."""
        for sink in self.job.sinks:
            sink.require_table("a search")
        # The manifest comes first, as it is of no use for an earlier version than its own.
        self._manifest = await self._read_manifest()
        self.stored = await self.job.coverage()

    async def search(self, request: Request) -> None:
        wanted = list(dict.fromkeys([*request.query.columns, *request.columns]))
        recipe = self.job.recipe_for(*wanted)
        assert recipe is not None, "the caller checks the columns"

        def deliver(rows: pa.Table) -> pa.Table:
            if len(rows := request.query.filter(recipe(rows))):
                request.on_rows(rows.select(wanted))
            return rows

        found, has_too_many = None, False
        try:
            found = await self._look_up(request.query, MOST_ENTRIES, request.is_quiet)
        except TooMany:
            has_too_many = True
        unindexed = subtract(request.query.within(self.stored), found.keys if found else {})
        self._unindexed = 0 if has_too_many else count_keys(unindexed)
        if found:
            await self._take(found, request, recipe, deliver)
        for sink in self.job.sinks:
            if keys := unindexed if sink is self._main else self.stored:
                await self._scan(sink, keys, request, recipe, deliver)

    async def index_has(self, query: Query) -> bool:
        """Whether the index alone shows that some row is likely to match."""
        try:
            found = await self._look_up(query, _FEW_ENTRIES)
        except TooMany:
            return True
        return bool(found and found.entries)

    def indexed_among(self, keys: Keys, query: Query) -> Keys:
        """Those of the keys for which the index is likely to answer the query."""
        if self._manifest and _probes(query, self._manifest.columns):
            return intersect(keys, from_lists(self._manifest.spans))
        return {}

    def advise(self, query: Query) -> None:
        """After a search, say if `ctingest index` would have made it quicker."""
        if self._problem:
            text = "the index was not used in full (%s), so rows were scanned; run `ctingest index`"
            logger.warning(text, self._problem)
        elif self.uses_index and not self._is_pinned:
            is_large = self._unindexed >= _LARGE_SCAN
            if is_large and _probes(query, IndexedColumns.of(self.job).origins):
                text = "%s had to be scanned; `ctingest index` makes such a search quick"
                logger.info(text, counted(self._unindexed, "row"))

    @property
    def _main(self) -> SinkHandle:
        return self.job.main

    @property
    def _folder(self) -> Folder:
        return self._main.require_table("the index").folder(FOLDER)

    @property
    def _is_pinned(self) -> bool:
        return self.job.context.settings.get("at-version") is not None

    async def _read_manifest(self) -> Manifest | None:
        if not self.uses_index:
            return None
        try:
            manifest = await trio.to_thread.run_sync(read_manifest, self._folder)
        except (Damaged, FatalError) as error:
            self._problem = error.cause if isinstance(error, FatalError) else str(error)
            return None
        if manifest and manifest.columns != IndexedColumns.of(self.job).origins:
            self._problem = "it has other columns than the table"
            return None
        return manifest

    async def _look_up(self, query: Query, most: int, is_quiet: bool = False) -> Found | None:
        """The index's entries that may match. None if it is of no use for the query."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            manifest = self._manifest
            if not (manifest and (probes := _probes(query, manifest.columns))):
                return None
            covered = query.within(from_lists(manifest.spans))
            unchanged = partial(manifest.unchanged_in, self._main.latest, covered)
            keys = await self._main.call("read its history", unchanged)
            if not keys:
                return Found(SCHEMA.empty_table(), [], {})
            with _progress("Reading the index", is_quiet) as progress:
                find = Lookup(self._folder, manifest, keys, progress, most).find
                found = await trio.to_thread.run_sync(
                    find, probes, trio.from_thread.check_cancelled
                )
            if not (found.damage and attempts_left and await self._read_manifest() != manifest):
                self._problem = found.damage or ""
                return found
            await self.load()
        return None

    async def _take(
        self,
        found: Found,
        request: Request,
        recipe: Recipe,
        deliver: Callable[[pa.Table], pa.Table],
    ) -> None:
        entries, times = found.entries, request.query.times
        if request.on_names:
            request.on_names(entries["name"].drop_null().unique())
            entries = entries.filter(entries["name"].is_null())
        candidates = Candidates(entries, found.logs, times, request.newest)
        scan = partial(
            self._main.latest.scan, columns=recipe.inputs, partitions=times.has_partition
        )
        with _progress("Reading the matches", request.is_quiet) as progress:
            while keys := candidates.next_keys():
                progress.total = (progress.total or 0) + count_keys(keys)
                take = partial(scan, keys=keys, read_ahead=True)
                async for rows in _coalesced(self._main.batches(take)):
                    candidates.confirm(await trio.to_thread.run_sync(deliver, rows))
                    progress.done += len(rows)

    async def _scan(
        self,
        sink: SinkHandle,
        keys: Keys,
        request: Request,
        recipe: Recipe,
        deliver: Callable[[pa.Table], pa.Table],
    ) -> None:
        terms = request.query.clauses[0]
        inputs = self.job.recipe_for(*dict.fromkeys(term.column for term in terms))
        assert inputs is not None
        row_filter = ScanFilter(terms, inputs, request.on_scanned)
        scan = partial(
            sink.latest.scan,
            keys=None if keys == self.stored else keys,
            columns=recipe.inputs,
            where=row_filter,
        )
        days = await self._newest_days(sink, keys, request)
        with _progress("Searching", request.is_quiet) as progress:
            for has_partition in days or [request.query.times.has_partition]:
                batches = sink.batches(partial(scan, partitions=has_partition, progress=progress))
                async for rows in _coalesced(batches):
                    matches = await trio.to_thread.run_sync(deliver, rows)
                    if days:
                        days.confirm(matches)

    async def _newest_days(
        self, sink: SinkHandle, keys: Keys, request: Request
    ) -> NewestDays | None:
        """For a large scan that can stop once it has the newest matches."""
        is_worth_it = count_keys(keys) >= _LARGE_SCAN and "seen" in request.columns
        if not (request.newest and is_worth_it):
            return None
        counts, wanted = sink.latest.partitions, request.newest
        return await sink.call(
            "list its days",
            lambda: NewestDays((each for _, each, _ in counts()), request.query.times, wanted),
        )


def _progress(doing: str, is_quiet: bool) -> AbstractContextManager[Progress]:
    return nullcontext(Progress(doing, 0)) if is_quiet else Progress(doing, 0)


def _probes(query: Query, columns: Mapping[str, str]) -> list[Probe] | None:
    """For the first clause that the index can answer."""
    for clause in query.clauses:
        probes = [probes_for(term) if term.column in columns else None for term in clause]
        if all(probes):
            return [probe for each in probes for probe in each or ()]
    return None


async def _coalesced(batches: AsyncIterator[pa.Table]) -> AsyncIterator[pa.Table]:
    """Matches come a few at a time, or a row group at a time."""
    batcher = Batcher(_BATCH_ROWS)
    async for rows in batches:
        for batch in batcher.add(rows):
            yield batch
    for batch in batcher.flush():
        yield batch
