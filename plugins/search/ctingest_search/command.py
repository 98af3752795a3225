"""`ctingest search`: find certificates by name."""

import logging
import time
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import trio

from ctingest import (
    Context,
    Error,
    KeepPolicy,
    Progress,
    Report,
    Settings,
    Span,
    SupportsFind,
    canonical_url,
    counted,
    state_filters,
)
from ctingest.coverage import IndexSet
from ctingest.jobs import Recipe, open_job
from ctingest_search import formats
from ctingest_search.matches import Matches
from ctingest_search.pattern import Pattern
from ctingest_search.results import SearchedRange, SearchResult

logger = logging.getLogger("ctingest.search")

_FILTERS = ("log", "issuer", "since", "until", "unexpired", "unique", "limit", "at-version")
_TBS_HASH = "tbs_sha256"
_MATCH_SCHEMA = formats.SCHEMA.append(pa.field(_TBS_HASH, pa.string()))
_NEEDS = {
    "issuer": ["issuer_aggregated"],
    "since": ["seen"],
    "until": ["seen"],
    "unexpired": ["not_after"],
    "unique": ["issuer_aggregated", "not_before", "serial_number", "sha256", "update_type"],
}


def run(context: Context) -> Report:
    settings = context.settings
    pattern = Pattern(settings["pattern"])
    filters = state_filters(settings, _FILTERS)
    matches = Matches(unique=settings["unique"], limit=settings["limit"])
    try:
        stored, policy = trio.run(_search, context, pattern, matches)
    except BaseException:
        matches.close()
        raise
    logs = [
        _searched_range(url, indexes, policy.floor_of(url))
        for url, indexes in sorted(stored.items())
    ]
    for log in logs:
        kept = f"; kept from {log.floor} on, as older entries are given up" if log.floor else ""
        logger.info("Searched %s%s", Span(log.source_url, log.start, log.stop), kept)
    if missing := sum(log.missing for log in logs):
        logger.warning(
            "the answer may be incomplete: %s missing; see `ctingest gaps`", counted(missing)
        )
    records = formats.records(matches.batches())
    data = {
        "results": map(formats.as_json, records),
        "complete": not missing,
        "logs": logs,
        "filters": filters,
    }
    show = formats.as_csv if settings["format"] == "csv" else formats.as_table
    return Report(
        data,
        matches.names() if settings["format"] == "names" else show(records),
        as_json=settings["format"] == "json",
        make_result=lambda: SearchResult(
            formats.as_arrow(matches.batches()), not missing, logs, filters
        ),
    )


def _searched_range(url: str, stored: IndexSet, floor: int) -> SearchedRange:
    start, stop = stored.bounds if stored else (floor, floor)
    missing = stop - (min(floor, start) if floor else start) - len(stored)
    return SearchedRange(url, start, stop, missing, floor)


async def _search(
    context: Context, pattern: Pattern, matches: Matches
) -> tuple[dict[str, IndexSet], KeepPolicy]:
    settings = context.settings
    since, until = (settings[name] for name in ("since", "until"))

    def partition_filter(partition: Mapping[str, str | None]) -> bool:
        date = partition.get("seen_date")
        return not date or not (
            (since and date < str(since.date())) or (until and date > str(until.date()))
        )

    async with open_job(context) as job:
        named = {job.log_url(text) for text in settings["log"]}
        await job.apply_version()
        job.sink.require_support(SupportsFind)
        job.sink.require_columns(["all_domains"], "search")
        tbs_recipe = job.recipe_for(_TBS_HASH) if settings["unique"] else None
        for name, needed in _NEEDS.items():
            if settings[name] and not (name == "unique" and tbs_recipe):
                job.sink.require_columns(needed, f"--{name}")
        columns = [name for name in formats.COLUMNS if name in job.sink.columns.names]
        if lacking := [name for name in formats.COLUMNS if name not in columns]:
            logger.info("The table lacks %s, so results have no value for them", ", ".join(lacking))
        stored, policy = await job.coverage(), job.sinks[-1].policy
        stored = dict.fromkeys(policy.floors, IndexSet.empty()) | stored
        stored = {url: keys for url, keys in stored.items() if not named or url in named}
        if not stored:
            raise Error(f"{job.sink.url} has no rows to search", remedy="check --table and --log")
        recipe = tbs_recipe or Recipe()
        columns = list(dict.fromkeys([*columns, *recipe.inputs]))
        with Progress("Searching", 0) as progress:
            for sink in job.sinks:
                async for found in sink.find(pattern, columns, partition_filter, progress):
                    rows = _normalize(recipe(found))
                    if len(kept := _apply_filters(rows, settings, list(stored))):
                        matches.add(_with_matches(kept, pattern))
    return stored, policy


def _normalize(rows: pa.Table) -> pa.Table:
    """A column that the table lacks is null."""
    for field in _MATCH_SCHEMA:
        if field.name not in rows.column_names:
            rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
    urls = rows["source_url"].combine_chunks().dictionary_encode()
    canonical = pa.array(map(canonical_url, urls.dictionary.to_pylist()), pa.string())
    changed = {"source_url": canonical.take(urls.indices), "seen": rows["seen"].cast(pa.int64())}
    return pa.table({name: changed.get(name, rows[name]) for name in _MATCH_SCHEMA.names})


def _apply_filters(rows: pa.Table, settings: Settings, logs: list[str]) -> pa.Table:
    conditions = [pc.is_in(rows["source_url"], pa.array(logs))]
    if settings["issuer"]:
        issuer = settings["issuer"].encode(errors="replace").decode()
        conditions.append(pc.match_substring(rows["issuer_aggregated"], issuer, ignore_case=True))
    for name, compare in (("since", pc.greater_equal), ("until", pc.less)):
        if settings[name]:
            conditions.append(compare(rows["seen"], round(settings[name].timestamp() * 1e6)))
    if settings["unexpired"]:
        conditions.append(pc.greater_equal(rows["not_after"], int(time.time())))
    return rows.filter(reduce(pc.and_, conditions))


def _with_matches(rows: pa.Table, pattern: Pattern) -> pa.Table:
    lists = rows["all_domains"].combine_chunks()
    hits = pattern.hits(names := lists.flatten())
    offsets = np.searchsorted(
        np.asarray(pc.list_parent_indices(lists))[hits], np.arange(len(rows) + 1)
    )
    matched = pa.ListArray.from_arrays(offsets.astype(np.int32), pc.utf8_lower(names.take(hits)))
    return rows.append_column("matched", matched)
