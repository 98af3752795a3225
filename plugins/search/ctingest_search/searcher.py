"""Answering a query: from the index for the rows that it has, and by a scan for the rest."""

import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import trio

from ctingest import Progress, counted
from ctingest.coverage import Keys, count_keys, from_lists, intersect, subtract, unite
from ctingest.jobs import Recipe, SinkHandle
from ctingest_certificates.patterns.terms import Term
from ctingest_search.index.candidates import Candidates
from ctingest_search.index.columns import IndexedColumns
from ctingest_search.index.keys import Probe, probes_for
from ctingest_search.index.lookup import MOST_ENTRIES, NO_ENTRIES, Found, Lookup, TooMany
from ctingest_search.query.hashes import UnknownHashes, fingerprints_first
from ctingest_search.query.query import Query
from ctingest_search.query.scanning import (
    BATCH_BYTES,
    NewestDays,
    ScanFilter,
    pieces,
    recipe_for_terms,
)
from ctingest_search.snapshot import SearchSnapshot, index_folder
from ctingest_search.sorter import Total
from ctingest_shared.batches import Joiner

logger = logging.getLogger("ctingest.search")

# A merge deletes the files that it replaces, and a lookup then starts again.
_ATTEMPTS = 4
_LARGE_SCAN = 1_000_000
_BATCH_ROWS, _FEW_ENTRIES = 2048, 1000


@dataclass(frozen=True)
class SearchRequest:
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
    among: Keys | None = None
    """If set, the rows that may match are known to be these, so they are read with no search."""


class Searcher:
    """Finds the rows of a snapshot that match a query, in no order."""

    def __init__(self, snapshot: SearchSnapshot) -> None:
        self.snapshot = snapshot
        """It moves to the latest version if the index's files are replaced during a lookup."""
        self._job, self._problem, self._unindexed = snapshot.job, snapshot.index_problem, 0
        self._last_lookup: tuple[object, Found] | None = None

    async def search(self, request: SearchRequest) -> Total:
        """Returns the number of matches that were left out for being older than the newest."""
        wanted = list(dict.fromkeys([*request.query.columns, *request.columns]))
        recipe = self._job.recipe_for(*wanted)
        assert recipe is not None, "the caller checks the columns"
        hashes = UnknownHashes(request.query)

        def deliver(rows: pa.Table) -> pa.Table:
            hashes.learn_from(rows := recipe(rows))
            if len(rows := request.query.filter(rows)):
                request.on_rows(rows.select(wanted))
            return rows

        if request.among is not None:
            await self._read(request.among, recipe, deliver)
            return Total()

        found, has_too_many = None, False
        try:
            found = await self._look_up(request.query, MOST_ENTRIES, request.is_quiet)
        except TooMany:
            has_too_many = True
        unindexed = subtract(
            request.query.within(self.snapshot.stored), found.keys if found else {}
        )
        self._unindexed = 0 if has_too_many else count_keys(unindexed)
        unread = [await self._take(found, request, recipe, deliver)] if found else []

        async def scan_unindexed(terms: Sequence[Term]) -> None:
            for sink in self._job.sinks:
                if keys := unindexed if sink is self._job.main else self.snapshot.stored:
                    unread.append(await self._scan(sink, keys, terms, request, recipe, deliver))

        first, later = fingerprints_first(leading := request.query.clauses[0])
        await scan_unindexed(first)
        if later and not hashes.are_fingerprints:
            await scan_unindexed(later)
        if found and (keys := found.without_tbs) and hashes.may_be_tbs:
            self._unindexed += count_keys(keys)
            terms = later or leading
            unread.append(await self._scan(self._job.main, keys, terms, request, recipe, deliver))
        return sum(unread, Total())

    async def candidate_keys(self, query: Query) -> Keys:
        """The keys that the index does not rule out, for a caller that matches the rows itself."""
        try:
            found = await self._look_up(query, MOST_ENTRIES)
        except TooMany:
            return query.within(self.snapshot.stored)
        unindexed = subtract(query.within(self.snapshot.stored), found.keys if found else {})
        if found and UnknownHashes(query).may_be_tbs:
            unindexed = unite(unindexed, found.without_tbs)
        self._unindexed = count_keys(unindexed)
        if not found:
            return unindexed
        candidates = Candidates(found.entries, found.logs, query.times, None)
        return unite(unindexed, candidates.next_keys())

    async def index_has(self, query: Query) -> bool:
        """Whether the index alone shows that some row is likely to match."""
        try:
            found = await self._look_up(query, _FEW_ENTRIES)
        except TooMany:
            return True
        return bool(found and found.entries)

    def indexed_among(self, keys: Keys, query: Query) -> Keys:
        """Those of the keys for which the index is likely to answer the query."""
        if (manifest := self.snapshot.manifest) and _probes(query, manifest.columns):
            return intersect(keys, from_lists(manifest.spans))
        return {}

    async def can_stop_early(self, query: Query, newest: int) -> bool:
        """Whether finding only the newest matches is likely to save much, compared with all."""
        try:
            found = await self._look_up(query, MOST_ENTRIES)
        except TooMany:
            return True
        if found:
            return len(found.entries) > newest
        # A query that no index could answer, such as `*`, is likely to match many rows.
        return not _probes(query, IndexedColumns.of(self._job).origins)

    def advise(self, query: Query) -> None:
        """After a search, say if `ctingest index` would have made it quicker."""
        settings = self._job.context.settings
        is_by_choice = settings.get("no-index") or settings.get("at-version") is not None
        is_slow = self._unindexed >= _LARGE_SCAN and not is_by_choice
        if self._problem:
            text = "the index was not used in full (%s), so rows were scanned; run `ctingest index`"
            logger.warning(text, self._problem)
        elif is_slow and _probes(query, IndexedColumns.of(self._job).origins):
            text = "%s had to be scanned; `ctingest index` makes such a search quick"
            logger.info(text, counted(self._unindexed, "row"))

    async def _look_up(self, query: Query, most: int, is_quiet: bool = False) -> Found | None:
        """The index's entries that may match. None if it is of no use for the query."""
        # A search for certificates asks first how many there are.
        asked = query.clauses, query.logs, query.keys
        if self._last_lookup and self._last_lookup[0] == asked:
            return self._last_lookup[1]
        for attempts_left in reversed(range(_ATTEMPTS)):
            manifest = self.snapshot.manifest
            if not (manifest and (probes := _probes(query, manifest.columns))):
                return None
            if not (keys := query.within(await self.snapshot.indexed())):
                return Found(NO_ENTRIES, [], {})
            with _progress("Reading the index", is_quiet) as progress:
                find = Lookup(index_folder(self._job), manifest, keys, progress, most).find
                found = await trio.to_thread.run_sync(
                    find, probes, trio.from_thread.check_cancelled
                )
            if found.damage and attempts_left:
                later = await SearchSnapshot.load(self._job)
                if later.manifest != manifest:
                    self.snapshot, self._problem = later, later.index_problem
                    continue
            self._problem, self._last_lookup = found.damage or "", (asked, found)
            return found
        return None

    async def _read(
        self, keys: Keys, recipe: Recipe, deliver: Callable[[pa.Table], pa.Table]
    ) -> None:
        for sink, table in self.snapshot.tables.items():
            scan = partial(table.scan, keys=keys, columns=recipe.inputs, read_ahead=True)
            await _process(sink.batches(scan), deliver)

    async def _take(
        self,
        found: Found,
        request: SearchRequest,
        recipe: Recipe,
        deliver: Callable[[pa.Table], pa.Table],
    ) -> Total:
        entries, times = found.entries, request.query.times
        if request.on_names:
            request.on_names(entries["name"].drop_null().unique())
            entries = entries.filter(entries["name"].is_null())
        candidates = Candidates(entries, found.logs, request.query.times_left, request.newest)
        scan = partial(
            self.snapshot.main.scan, columns=recipe.inputs, partitions=times.has_partition
        )

        def confirm(rows: pa.Table) -> None:
            candidates.confirm(deliver(rows))
            progress.done += len(rows)

        with _progress("Reading the matches", request.is_quiet) as progress:
            while keys := candidates.next_keys():
                progress.total = (progress.total or 0) + count_keys(keys)
                take = partial(scan, keys=keys, read_ahead=True)
                await _process(self._job.main.batches(take), confirm)
        return candidates.unread(all_match=len(request.query.clauses) == 1 and not times)

    async def _scan(
        self,
        sink: SinkHandle,
        keys: Keys,
        terms: Sequence[Term],
        request: SearchRequest,
        recipe: Recipe,
        deliver: Callable[[pa.Table], pa.Table],
    ) -> Total:
        row_filter = ScanFilter(terms, recipe_for_terms(self._job, terms), request.on_scanned)
        scan = partial(
            self.snapshot.tables[sink].scan,
            keys=None if keys == self.snapshot.stored else keys,
            columns=recipe.inputs,
            where=row_filter,
        )
        days = await self._newest_days(sink, keys, request)

        def confirm(rows: pa.Table) -> None:
            matches = deliver(rows)
            if days:
                days.confirm(matches)

        with _progress("Searching", request.is_quiet) as progress:
            for has_partition in days or [request.query.times.has_partition]:
                batches = sink.batches(partial(scan, partitions=has_partition, progress=progress))
                await _process(batches, confirm)
        return Total(0, "at least" if days and days.has_unread else "exact")

    async def _newest_days(
        self, sink: SinkHandle, keys: Keys, request: SearchRequest
    ) -> NewestDays | None:
        """For a large scan that can stop once it has the newest matches."""
        is_worth_it = count_keys(keys) >= _LARGE_SCAN and "seen" in request.columns
        if not (request.newest and is_worth_it):
            return None
        counts, wanted = self.snapshot.tables[sink].partitions, request.newest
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


async def _process(batches: AsyncIterator[pa.Table], process: Callable[[pa.Table], object]) -> None:
    """Call `process` on a thread, with batches that are neither tiny nor too large."""

    async def process_pieces(joined: list[pa.Table]) -> None:
        for batch in joined:
            for piece in pieces(batch):
                await trio.to_thread.run_sync(process, piece)

    joiner = Joiner(BATCH_BYTES, _BATCH_ROWS)
    async for rows in batches:
        await process_pieces(joiner.add(pa.table(rows)))
    await process_pieces(joiner.flush())
