"""`watch --dry-run`: what a list would give as a new one. It stores and sends nothing."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from trio import to_thread

from ctingest import Report, columns, counted, streamed
from ctingest.jobs import Job
from ctingest_search.query.query import Query
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_shared.covers.answer import find_covers
from ctingest_shared.covers.time_range import TimeRange
from ctingest_watch.judge import Judge
from ctingest_watch.messages.alert import Body
from ctingest_watch.messages.summary import ItemTally
from ctingest_watch.results import WatchResult
from ctingest_watch.rules.rules import Rules
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.store.progress import Lookback
from ctingest_watch.store.triage import Selection, Status, Triage
from ctingest_watch.watcher import check_table

logger = logging.getLogger("ctingest.watch")


async def dry_run(job: Job) -> Report:
    check_table(job)
    rules, since = await to_thread.run_sync(Rules, job), job.context.settings["watch-since"]
    with ExitStack() as resources:
        folder = resources.enter_context(tempfile.TemporaryDirectory())
        file = resources.enter_context(closing(AlertsFile(Path(folder, "alerts.sqlite"))))
        judge = Judge(rules, file, [], None, lambda kinds: None)
        lookback = Lookback(0, rules.watchlist.items, {}, time.time(), since and since.timestamp())
        searcher, query = Searcher(await SearchSnapshot.load(job)), Query([rules.matcher.terms])
        check = partial(judge.check, lookback=lookback)
        await searcher.search(SearchRequest(query, rules.columns, check))
        searcher.advise(query)
        await to_thread.run_sync(judge.judge_earlier)
        covers = await find_covers(job.sinks, searcher.snapshot.stored, (), [TimeRange(since)])
        covers.mention()
        covers.warn()

        def bodies(status: Status) -> Iterator[Body]:
            return (each.body for each in Triage(file).listed(Selection(status)))

        alerts = await to_thread.run_sync(ItemTally, bodies("all"))
        silenced = await to_thread.run_sync(ItemTally, bodies("silenced"))
        close = resources.pop_all().close
    items = [
        {
            "item": item,
            "alerts": alerts.counts[item],
            "silenced": silenced.counts[item],
            "examples": alerts.examples(item),
        }
        for item in sorted(
            {*rules.watchlist.items, *alerts.counts}, key=lambda s: (-alerts.counts[s], s)
        )
    ]
    result = WatchResult(
        streamed(bodies("all")), silenced.total, 0, covers.complete, covers.covers_since, items
    )
    return Report(result, _lines(items, alerts.total), omit=["undelivered"], close=close)


def _lines(items: list[Body], total: int) -> Iterator[str]:
    found = [each for each in items if each["alerts"] or each["silenced"]]
    rows = [
        (each["item"], f"{each['alerts']:,}", f"{each['silenced']:,}", " ".join(each["examples"]))
        for each in found
    ]
    if rows:
        yield from columns([("ITEM", "ALERTS", "SILENCED", "SUCH AS"), *rows], fit=True)
    if idle := len(items) - len(found):
        yield f"{counted(idle, 'item')} matched no unexpired certificate."
    yield f"As a new list, it would give {counted(total, 'alert')}. Nothing was stored or sent."
