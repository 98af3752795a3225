"""`ctingest inventory`."""

import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from trio import to_thread

from ctingest import Context, Error, Report, UsageError, columns, counted, period_text
from ctingest.jobs import open_job
from ctingest_certificates.formatting import short_name
from ctingest_watch.inventory.taking import take_inventory
from ctingest_watch.location import alerts_path, has_table, path_without_table, require_table
from ctingest_watch.messages.alert import time_text
from ctingest_watch.messages.watched_name import CAVEAT, WatchedName, as_csv
from ctingest_watch.results import InventoryResult
from ctingest_watch.rules.watchlist import read_watchlist
from ctingest_watch.store.database import require_file

logger = logging.getLogger("ctingest.watch")


async def run(
    context: Context, *, watchlist: str | None, expiring: float | None, check: bool, format: str
) -> Report[InventoryResult]:
    if not watchlist:
        raise UsageError("there are no names to list", remedy="give it --watchlist FILE")
    if check and not expiring:
        raise UsageError("--check needs a period", remedy="add --expiring 14d")
    items = await to_thread.run_sync(read_watchlist, Path(watchlist))
    if context.settings["no-table"]:
        require_file(path_without_table(context.settings))  # before the sink would create it
    async with open_job(context) as job:
        if has_table(job):
            await require_table(job)
        stock = await take_inventory(job, items, await alerts_path(job))
    now, covers = time.time(), stock.covers
    names = [
        each for each in stock.names if not expiring or each.expires_between(now, now + expiring)
    ]
    covers.mention()
    logger.info("%s", CAVEAT)
    covers.warn()
    failure = None
    if check and expiring and names:
        cause = f"{counted(len(names), 'name')} will not be covered in {period_text(expiring)}"
        failure = Error(cause, remedy="renew the certificates, or exclude the names with !NAME")
    bodies = [each.as_json() for each in names]
    result = InventoryResult(bodies, covers.complete, covers.covers_since, CAVEAT)
    lines = as_csv(names) if format == "csv" else _as_table(names, now, expiring)
    return Report(result, lines, failure, as_json=format == "json")


def _as_table(names: Sequence[WatchedName], now: float, expiring: float | None) -> Iterator[str]:
    if not names:
        within = f"expires within {period_text(expiring)}" if expiring else "has a certificate"
        yield f"No watched name {within}."
        return
    heading = "NAME", "EXPIRES (UTC)", "LEFT", "FIRST SEEN", "ISSUER"
    yield from columns([heading, *(_cells(each, now) for each in names)], fit=True)


def _cells(name: WatchedName, now: float) -> tuple[str, ...]:
    if not (cover := name.cover):
        return name.name, "-", "-", "-", "no certificate was seen"
    days, seconds = divmod(int(cover.not_after - now), 86_400)
    left = "expired" if days < 0 else f"{days}d" if days else f"{seconds // 3600}h"
    wildcard = f", as {cover.name}" if cover.name != name.name else ""
    expiry = time_text(cover.not_after)[:16].replace("T", " ")
    first_seen = time_text(name.first_seen)[:10] or "-"
    return (
        name.name,
        expiry or "-",
        left if expiry else "-",
        first_seen,
        short_name(cover.issuer) + wildcard,
    )
