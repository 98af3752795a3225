"""Taking the inventory: from the table, and from what the watcher has seen."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from trio import to_thread

from ctingest import counted, disk
from ctingest.jobs import Job
from ctingest.notes import Cutoff
from ctingest_certificates.patterns.name_patterns import NameFilter
from ctingest_certificates.patterns.terms import Addresses, Term, rows_of
from ctingest_search.conditions import require
from ctingest_search.query.query import Query
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_shared.covers.answer import CoveredLog, Covers, find_covers
from ctingest_shared.covers.time_range import TimeRange
from ctingest_watch.inventory.names import Inventory
from ctingest_watch.location import has_table
from ctingest_watch.messages.watched_name import Sighting, WatchedName
from ctingest_watch.rules.watchlist import Watchlist
from ctingest_watch.store.database import AlertsFile, reading
from ctingest_watch.store.marks import BEGAN, ITEM_ADDED, Marks
from ctingest_watch.store.notes import Notes
from ctingest_watch.store.progress import CheckProgress
from ctingest_watch.store.sightings import Sightings

# The columns of a sighting after its name, and their values if the table lacks them.
_DEFAULTS = {"seen": 0, "not_before": 0, "not_after": 0, "issuer_aggregated": "", "tbs_sha256": ""}


@dataclass(frozen=True)
class Stock:
    names: list[WatchedName]
    covers: Covers


async def take_inventory(job: Job, watchlist: Watchlist, alerts: Path) -> Stock:
    """The alerts file, if there is one, adds the certificates that `--keep` has deleted."""
    inventory = Inventory(watchlist)
    if not has_table(job) or await to_thread.run_sync(alerts.exists):
        covers = await to_thread.run_sync(_add_seen, inventory, alerts)
    if has_table(job):
        covers = await _add_stored(inventory, job, watchlist)
    return Stock(await to_thread.run_sync(inventory.names), covers)


async def covers_of_watcher(job: Job, file: AlertsFile, since: float | None = None) -> Covers:
    """What the watcher's sightings are of. `since` is a time that they should reach back to."""
    if not has_table(job):
        return await to_thread.run_sync(_covers_of_file, file)
    times = [TimeRange(datetime.fromtimestamp(since, UTC))] if since else []
    return await find_covers(job.sinks, await job.coverage(), (), times)


def _add_seen(inventory: Inventory, path: Path) -> Covers:
    with reading(path) as file:
        inventory.add(Sightings(file).longest())
        return _covers_of_file(file)


async def _add_stored(inventory: Inventory, job: Job, watchlist: Watchlist) -> Covers:
    matcher = watchlist.matcher.without_lookalikes
    needed = [name for names in matcher.columns.values() for name in names]
    require(job, [*needed, "not_after"], "an inventory")
    searcher = Searcher(await SearchSnapshot.load(job))
    if terms := await to_thread.run_sync(lambda: matcher.terms):
        columns = [name for name in _DEFAULTS if job.recipe_for(name)]

        def add(rows: pa.Table) -> None:
            inventory.add(_sightings_in(rows, terms))

        await searcher.search(SearchRequest(query := Query([terms]), columns, add))
        searcher.advise(query)
    return await find_covers(job.sinks, searcher.snapshot.stored, (), ())


def _sightings_in(rows: pa.Table, terms: Sequence[Term]) -> Iterator[Sighting]:
    def values(name: str) -> pa.Array:
        if name not in rows.column_names:
            return pa.repeat(_DEFAULTS[name], len(rows))
        column = rows[name].combine_chunks()
        column = pc.divide(column.cast(pa.int64()), 1_000_000) if name == "seen" else column
        return column.fill_null(_DEFAULTS[name])

    described = list(map(values, _DEFAULTS))
    for column in {term.column for term in terms}:
        lists = rows[column].combine_chunks()
        finders = (t for t in terms if t.column == column and isinstance(t, NameFilter | Addresses))
        hits = reduce(np.union1d, (each.hits(lists.flatten()) for each in finders))
        names = pc.utf8_lower(lists.flatten().take(hits))
        of_names = (each.take(rows_of(lists)[hits]).to_pylist() for each in described)
        yield from map(Sighting, names.to_pylist(), *of_names)


def _covers_of_file(file: AlertsFile) -> Covers:
    """Without a table, a log is covered from its cutoff, or else from the first run.

    Nothing is covered from before the newest item was added.
    """
    checked = {log: keys for log, keys in sorted(CheckProgress(file).checked().items()) if keys}
    began = Marks(file).get(BEGAN) or time.time()
    cutoffs = list(filter(None, map(Cutoff.parse, Notes(file).read(Cutoff.FOLDER))))

    def held_since(log: str, start: int) -> float:
        own = (each for each in cutoffs if each.log_hash == disk.short_hash(log))
        return min([began, *(each.time for each in own if each.index >= start)])

    logs = [
        CoveredLog(log, *keys.bounds, keys.bounds[1] - keys.bounds[0] - len(keys), 0)
        for log, keys in checked.items()
    ]
    times = (
        [held_since(log.source_url, log.start) for log in logs if log.start] if logs else [began]
    )
    times += filter(None, [Marks(file).get(ITEM_ADDED)])
    missing = sum(log.missing for log in logs)
    since = datetime.fromtimestamp(max(times), UTC) if times else None
    return Covers(logs, since, [f"{counted(missing)} missing"] if missing else [])
