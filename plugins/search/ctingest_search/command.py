"""`ctingest search`: find certificates by name."""

import logging
import time
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import trio

from ctingest import Context, Error, Progress, Report, Settings, Span, canonical_url, counted
from ctingest.coverage import IndexSet
from ctingest.jobs import open_job
from ctingest_search import formats
from ctingest_search.pattern import Pattern
from ctingest_search.results import Results

logger = logging.getLogger("ctingest.search")


def run(context: Context) -> Report:
    settings = context.settings
    pattern = Pattern(settings["pattern"])
    results = Results(unique=settings["unique"], limit=settings["limit"])
    held = trio.run(_search, context, pattern, results)
    ranges = {url: Span(url, *indexes.bounds) for url, indexes in sorted(held.items())}
    holes = {url: len(span) - len(held[url]) for url, span in ranges.items()}
    for span in ranges.values():
        logger.info("Searched %s", span)
    if missing := sum(holes.values()):
        logger.warning(
            "the answer may be incomplete: %s missing; see `ctingest gaps`", counted(missing)
        )
    data = {
        "results": map(formats.as_json, results.rows()),
        "complete": not missing,
        "logs": [
            {"source_url": url, "start": span.start, "stop": span.stop, "missing": holes[url]}
            for url, span in ranges.items()
        ],
    }
    show = formats.as_csv if settings["format"] == "csv" else formats.as_table
    lines = results.names() if settings["format"] == "names" else show(results.rows())
    return Report(data, lines, as_json=settings["format"] == "json")


async def _search(context: Context, pattern: Pattern, results: Results) -> dict[str, IndexSet]:
    settings = context.settings
    since, until = (settings[name] for name in ("since", "until"))

    def may_hold(partition: Mapping[str, str | None]) -> bool:
        date = partition.get("seen_date")
        return not date or not (
            (since and date < str(since.date())) or (until and date > str(until.date()))
        )

    async with open_job(context) as job:
        named = {job.source.log_url(text) for text in settings["log"]}
        held = {
            url: keys for url, keys in (await job.coverage()).items() if not named or url in named
        }
        if not held:
            raise Error(f"{job.sink.url} has no rows to search; check --table and --log")
        with Progress("Searching", 0) as progress:
            for sink in job.sinks:
                sink.require("find")
                async for rows in sink.find(pattern, formats.COLUMNS, may_hold, progress):
                    if len(kept := _narrow(_tidy(rows), settings, list(held))):
                        results.add(_with_matches(kept, pattern))
    return held


def _tidy(rows: pa.Table) -> pa.Table:
    urls = rows["source_url"].combine_chunks().dictionary_encode()
    spelt = pa.array(map(canonical_url, urls.dictionary.to_pylist()), pa.string())
    changed = {"source_url": spelt.take(urls.indices), "seen": rows["seen"].cast(pa.int64())}
    return pa.table({name: changed.get(name, rows[name]) for name in formats.COLUMNS})


def _narrow(rows: pa.Table, settings: Settings, logs: list[str]) -> pa.Table:
    tests = [pc.is_in(rows["source_url"], pa.array(logs))]
    if settings["issuer"]:
        issuer = settings["issuer"].encode(errors="replace").decode()
        tests.append(pc.match_substring(rows["issuer_aggregated"], issuer, ignore_case=True))
    for name, compare in (("since", pc.greater_equal), ("until", pc.less)):
        if settings[name]:
            tests.append(compare(rows["seen"], round(settings[name].timestamp() * 1e6)))
    if settings["unexpired"]:
        tests.append(pc.greater_equal(rows["not_after"], int(time.time())))
    return rows.filter(reduce(pc.and_, tests))


def _with_matches(rows: pa.Table, pattern: Pattern) -> pa.Table:
    lists = rows["all_domains"].combine_chunks()
    hits = pattern.hits(names := lists.flatten())
    offsets = np.searchsorted(
        np.asarray(pc.list_parent_indices(lists))[hits], np.arange(len(rows) + 1)
    )
    matched = pa.ListArray.from_arrays(offsets.astype(np.int32), pc.utf8_lower(names.take(hits)))
    return rows.append_column("matched", matched)
