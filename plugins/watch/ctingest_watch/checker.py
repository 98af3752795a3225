"""Checking a table: new rows for the known items, and earlier rows for new items."""

import json
import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from trio import to_thread

from ctingest import Error, Progress, Snapshot, counted, redact
from ctingest.coverage import IndexSet, Keys, count_keys, intersect, subtract, unite
from ctingest.jobs import Job
from ctingest.notes import ReplicaRecord, ReplicaRegistry, ReplicaScope, replica_id
from ctingest_certificates.patterns.terms import Term
from ctingest_search.query.query import Query
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_shared.covers.time_range import TimeRange
from ctingest_watch.location import is_in_table, replica_url
from ctingest_watch.rules.matcher import UNPARSED, Matcher
from ctingest_watch.rules.rules import Rules
from ctingest_watch.store.identity import Lineages, lineages, save_lineages
from ctingest_watch.store.progress import Lookback
from ctingest_watch.watcher import Watcher

logger = logging.getLogger("ctingest.watch")

# New rows wait for at most one step of older ones. A kill repeats at most one step.
_STEP_ROWS, _LOOKBACK_STEP_ROWS = 250_000, 5_000_000
# Checking a row again sends no second alert, so progress need not be saved at each commit.
_SECONDS_BETWEEN_SAVES = 5.0


class Checker:
    """Checks the rows that are added to a table."""

    def __init__(self, job: Job, watcher: Watcher) -> None:
        self.job, self._watcher = job, watcher
        self.stored: Keys = {}
        self.checked: Keys = {}
        self._known = Matcher(())
        """The items that have been in force for all the checked rows, or have a lookback."""
        self._saved: Keys = {}
        self._saved_at = -math.inf
        self.problem: str | None = None
        """Why the table's record of this progress is behind."""
        self._lineages: Lineages = {}
        self._registry: ReplicaRegistry
        self._url = ""
        """The name under which the table lists it as a replica."""
        self._recorded: Keys | None = None

    @property
    def unchecked(self) -> Keys:
        return subtract(self.stored, self.checked)

    async def start(self) -> None:
        progress = self._watcher.progress
        self.checked = self._saved = await to_thread.run_sync(progress.checked)
        self._known = Matcher(await to_thread.run_sync(progress.items))
        self._registry = ReplicaRegistry(await self.job.main.notes())
        self._url = await replica_url(self.job)
        self.stored = await self.job.coverage()
        self._lineages = await to_thread.run_sync(lineages, self._watcher.file)
        if (unknown := self.checked.keys() - self._lineages.keys()) and await self._was_used_here():
            await self._save_lineages(await self.job.sink.lineage(unknown))
        await self._forget_other_tables()
        await self.adopt_items()
        await self.save()

    async def step(
        self, latest: Snapshot, among: Keys | None = None, own_rows: Keys | None = None
    ) -> None:
        """Check the newest of the unchecked rows. With `among`, any other rows are left aside.

        `own_rows` were decoded by this process, so their certificates need not be read again.
        """
        if await self._forget_replaced_rows():
            latest = await self.job.main.snapshot()  # the repair may have ended just now
        snapshot = SearchSnapshot.without_index(self.job, latest)
        self.stored = snapshot.stored if among is None else intersect(snapshot.stored, among)
        await self._forget_other_tables()
        if keys := _newest(self.unchecked, _STEP_ROWS):
            own = intersect(keys, own_rows or {})
            for part, is_own in ((own, True), (subtract(keys, own), False)):
                if part and (terms := self._watcher.rules.terms_for(self._known, is_own=is_own)):
                    query, watcher = Query([terms], keys=part), self._watcher
                    await _search(Searcher(snapshot), query, watcher.rules, watcher.judge.check)
            self.checked = unite(self.checked, keys)
            self._watcher.checked_rows += count_keys(keys)
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            await self.save()

    async def adopt_items(self) -> bool:
        """Put the current list in force, and return whether that has changed anything.

        It waits until the earlier items have no rows left, as a lookback skips expired ones.
        """
        rules, progress = self._watcher.rules, self._watcher.progress
        left = rules.removed
        # Rows may have been judged without them, so one that comes back is new.
        if removed := left & self._known.items:
            await to_thread.run_sync(progress.change_items, removed, (), (), {}, None)
            self._known = Matcher(self._known.items - removed)
        rules.removed -= left
        current, known = rules.matcher, self._known.items
        if current.items == known:
            self._known = current
            return False
        if self.unchecked and (current.items & known) - {UNPARSED}:
            return False
        added, since = current.items - known, self.job.context.settings["watch-since"]
        # Apart, because the index can answer only the first.
        groups = [added - {UNPARSED}, added & {UNPARSED}] if self.stored else []
        # A row that has left the table has to be checked again if it comes back.
        self.checked = intersect(self.checked, self.stored)
        await self.save()
        change = partial(progress.change_items, known - current.items, added)
        await to_thread.run_sync(change, groups, self.stored, since and since.timestamp())
        self._known, self.checked = current, self.stored
        await self.save()
        return True

    async def save(self) -> None:
        progress = self._watcher.progress
        both = dict.fromkeys(self._saved, IndexSet.empty()) | dict(self.checked)
        if changed := {log: keys for log, keys in both.items() if keys != self._saved.get(log)}:
            await to_thread.run_sync(progress.save_checked, changed)
        self._saved, self._saved_at = self.checked, time.monotonic()
        done = subtract(self.checked, await to_thread.run_sync(progress.in_lookbacks))
        if done != self._recorded:
            try:
                record = ReplicaRecord.of(redact(self._url), ReplicaScope(), "", done, None)
                await to_thread.run_sync(self._registry.save, replica_id(self._url), record)
                self._recorded, self.problem = done, None
            except Error as error:
                if not self.problem:
                    logger.warning("%s (so --keep cannot tell which rows are checked)", error)
                self.problem = error.cause

    async def _was_used_here(self) -> bool:
        """For progress that does not say which table it is of, as in version 1 of the file."""
        records = await to_thread.run_sync(self.job.notes.read, "replicas/")
        name = json.dumps(self._url, ensure_ascii=False).encode()
        return await is_in_table(self.job) or any(name in record for record in records.values())

    async def _forget_other_tables(self) -> None:
        """Another table may have another history of a log, with other entries at the same keys."""
        current = await self.job.sink.lineage({*self.stored, *self.checked})
        changed = {log: ids for log, ids in current.items() if ids != self._lineages.get(log)}
        strangers = [
            log for log, ids in changed.items() if ids.isdisjoint(self._lineages.get(log, ()))
        ]
        if stale := [log for log in strangers if self.checked.get(log)]:
            text = "Checking %s afresh, as the alerts file was last used with another table"
            logger.info(text, counted(len(stale), "log"))
            self.checked = {log: keys for log, keys in self.checked.items() if log not in stale}
        if changed:
            await self.save()  # first, so that a crash cannot give the old progress the new ids
            await self._save_lineages(changed)

    async def _save_lineages(self, changed: Lineages) -> None:
        await to_thread.run_sync(save_lineages, self._watcher.file, changed)
        self._lineages = {**self._lineages, **changed}

    async def _forget_replaced_rows(self) -> bool:
        """Returns whether there were any."""
        notes, keys = await to_thread.run_sync(self._registry.to_resend, replica_id(self._url))
        if not notes or await to_thread.run_sync(self._registry.is_replacing):
            return False
        self.checked = subtract(self.checked, keys)
        await self.save()
        await to_thread.run_sync(self._registry.forget, notes)
        return True


async def look_back(job: Job, watcher: Watcher, on_step: Callable[[int], None]) -> None:
    """Check the rows that were stored before their items were added, until none is left.

    `on_step` is told how many are left.
    """
    while lookbacks := await to_thread.run_sync(watcher.progress.lookbacks):
        on_step(total := sum(count_keys(each.keys) for each in lookbacks))
        with Progress("Checking stored rows for new items", total) as progress:
            for lookback in lookbacks:
                _announce(lookback.items, count_keys(lookback.keys))
                query = await to_thread.run_sync(_query_for, lookback, watcher.rules)
                check = partial(watcher.judge.check, lookback=lookback)
                while left := lookback.keys:
                    searcher = Searcher(await SearchSnapshot.load(job))
                    keys = searcher.indexed_among(left, query) or _newest(left, _LOOKBACK_STEP_ROWS)
                    await _search(searcher, replace(query, keys=keys), watcher.rules, check)
                    shorten = partial(watcher.progress.shorten, lookback, subtract(left, keys))
                    lookback = await to_thread.run_sync(shorten)
                    progress.done += count_keys(keys)
                    on_step(total - progress.done)


def _announce(items: Collection[str], rows: int) -> None:
    if UNPARSED not in items:
        text = "Checking %s for %s"
        logger.info(text, counted(rows, "stored row"), counted(len(items), "new item"))


@dataclass
class _Unexpired:
    """A `Term`. A time that could not be read may be any."""

    time: float
    column = "not_after"

    def __call__(self, expiries: pa.Array) -> NDArray[np.bool_]:
        is_valid = pc.or_(pc.greater_equal(expiries, int(self.time)), pc.equal(expiries, 0))
        return np.asarray(is_valid.fill_null(True))


def _query_for(lookback: Lookback, rules: Rules) -> Query:
    clauses: list[list[Term]] = [rules.terms_for(Matcher(lookback.items))]
    # Expired certificates give no alert, but they show which names are not new.
    if UNPARSED not in lookback.items:
        return Query(clauses)
    if _Unexpired.column in rules.columns:
        clauses.append([_Unexpired(lookback.added)])
    since = None if lookback.since is None else datetime.fromtimestamp(lookback.since, UTC)
    return Query(clauses, times=TimeRange(since))


async def _search(
    searcher: Searcher, query: Query, rules: Rules, check: Callable[[pa.Table], None]
) -> None:
    await searcher.search(SearchRequest(query, rules.columns, check, is_quiet=True))


def _newest(keys: Keys, count: int) -> Keys:
    """About that many, from the top of each log."""
    share, found = count // max(len(keys), 1) + 1, {}
    for log, indexes in keys.items():
        sizes = (indexes.stops - indexes.starts)[::-1].cumsum()
        whole = min(int(sizes.searchsorted(share)), len(sizes) - 1)
        start = int(indexes.starts[-1 - whole]) + max(int(sizes[whole]) - share, 0)
        found[log] = indexes & IndexSet.spanning(start, indexes.bounds[1])
    return found
