"""The server's view of a watcher, which runs in another process or not at all."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from ctingest import Error
from ctingest_serve.errors import TimedOut
from ctingest_serve.feed.feed import Feed
from ctingest_serve.queries.pool import Pool
from ctingest_serve.watching import alerts, queries
from ctingest_serve.watching.cache import Answer, CachedQuery, stamp_of
from ctingest_shared.covers.answer import Covers
from ctingest_watch.inventory.taking import Stock
from ctingest_watch.store.triage import Listed, Place, Selection

T = TypeVar("T")

# However slow the alerts file is, it leaves threads for the feed.
_THREADS = 4
_NOT_BEGUN = Covers([], None, ["the watcher has not run yet"])


@dataclass(frozen=True)
class _Sources:
    """Where an answer comes from at this moment."""

    watchlist: Path | None
    list_stamp: object
    has_alerts: bool
    uses_table: bool
    data_stamp: object


class Watch:
    def __init__(self, alerts_file: Path, watchlist: Path | None, feed: Feed, pool: Pool) -> None:
        """With no watch list, it uses the one that the alerts file records."""
        self._alerts, self._watchlist, self._feed = alerts_file, watchlist, feed
        self._threads = trio.CapacityLimiter(_THREADS)
        self._inventory, self._covers = CachedQuery[Stock](pool), CachedQuery[Covers](pool)

    async def alerts(
        self, selection: Selection, size: int, after: Place | None
    ) -> alerts.AlertListing:
        return await self._call(partial(alerts.find_alerts, self._alerts, selection, size, after))

    async def acknowledge(
        self, ids: Sequence[str], note: str | None, *, only_open: bool = False
    ) -> list[Listed]:
        mark = partial(alerts.acknowledge, self._alerts, ids, note or None, only_open=only_open)
        return await self._call(mark)

    async def covers(self) -> Covers:
        """What the alerts cover. They are still worth showing if the table cannot say."""
        if not (sources := await self._call(self._sources)).has_alerts:
            return _NOT_BEGUN
        query = partial(queries.covers, self._alerts, sources.uses_table)
        try:
            return (await self._covers.get(query, sources.uses_table, sources.data_stamp)).value
        except Error:
            return Covers([], None, ["what was read cannot be found out just now"])

    async def inventory(self) -> Answer[Stock]:
        sources = await self._call(self._sources)
        if not (sources.watchlist and (sources.uses_table or sources.has_alerts)):
            return Answer(Stock([], _NOT_BEGUN), time.time())
        query = partial(queries.inventory, sources.watchlist, self._alerts, sources.uses_table)
        question = sources.watchlist, sources.list_stamp, sources.uses_table
        try:
            return await self._inventory.get(query, question, sources.data_stamp)
        except TimedOut as error:
            remedy = "try again later; `ctingest index` makes the inventory quick"
            raise TimedOut(error.cause, remedy=remedy) from None

    async def uses_table(self) -> bool:
        """False if there is no table, or the follower runs with `--no-table`."""
        return (await self._call(self._sources)).uses_table

    def _sources(self) -> _Sources:
        recorded, tail = alerts.recorded_list(self._alerts), self._feed.tail
        watchlist = self._watchlist or (Path(recorded.path) if recorded else None)
        # A table that cannot be read gives its error, and not a smaller answer.
        has_table = bool(tail or self._feed.problem)
        stamps = [stamp_of(Path(f"{self._alerts}{suffix}")) for suffix in ("", "-wal")]
        return _Sources(
            watchlist,
            stamp_of(watchlist) if watchlist else None,
            has_alerts=self._alerts.exists(),
            uses_table=has_table and (recorded is None or recorded.has_table),
            data_stamp=(tail.latest if tail else None, stamps),
        )

    async def _call(self, blocking: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(blocking, limiter=self._threads)
