"""What the query pool does for the watcher's pages."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from ctingest.jobs import Job, open_job
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.errors import blaming_the_server
from ctingest_shared.covers.answer import Covers, find_covers
from ctingest_watch.inventory.taking import Stock, covers_of_watcher, take_inventory
from ctingest_watch.rules.watchlist import read_watchlist
from ctingest_watch.store.database import reading


async def inventory(
    watchlist: Path, alerts: Path, uses_table: bool, snapshot: SearchSnapshot
) -> Stock:
    with blaming_the_server():
        items = read_watchlist(watchlist)
        if uses_table:
            return await take_inventory(snapshot.job, items, alerts)
        async with _without_table(snapshot, alerts) as job:
            return await take_inventory(job, items, alerts)


async def covers(alerts: Path, uses_table: bool, snapshot: SearchSnapshot) -> Covers:
    if uses_table:
        return await find_covers(snapshot.job.sinks, snapshot.stored, (), ())
    async with _without_table(snapshot, alerts) as job:
        with reading(alerts) as file:
            return await covers_of_watcher(job, file)


def _without_table(snapshot: SearchSnapshot, alerts: Path) -> AbstractAsyncContextManager[Job]:
    """The job that `--no-table --alerts FILE` gives. The file has to exist."""
    return open_job(snapshot.job.context.with_settings({"no-table": True, "alerts": str(alerts)}))
