"""`ctingest search`: find certificates by name, address or hash."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

from ctingest import Context, Report, UsageError, state_filters, streamed
from ctingest.jobs import open_job
from ctingest_certificates.patterns.reader import read_patterns
from ctingest_search import formats
from ctingest_search.collect.identity import TBS, Identity
from ctingest_search.conditions import SearchQuery
from ctingest_search.results import NamesResult, SearchResult
from ctingest_search.search import search
from ctingest_search.snapshot import SearchSnapshot
from ctingest_shared.covers.time_range import TimeRange

logger = logging.getLogger("ctingest.search")

_FILTERS = (
    *("log", "sha256", "sha1", "serial", "spki", "issuer", "since", "until", "unexpired"),
    *("unique", "limit", "at-version", "added-by", "new-since"),
)
_LINES = {"csv": formats.as_csv, "jsonl": formats.as_json_lines, "pem": formats.as_pem}


async def run(
    context: Context,
    *,
    pattern: str | None,
    sha256: Sequence[str],
    sha1: Sequence[str],
    serial: Sequence[str],
    spki: Sequence[str],
    issuer: str | None,
    since: datetime | None,
    until: datetime | None,
    new_since: datetime | None,
    log: Sequence[str],
    unexpired: bool,
    added_by: int | None,
    unique: bool,
    entries: bool,
    limit: int | None,
    details: bool,
    no_index: bool,
    format: str,
    json: bool,
) -> Report:
    if not (pattern or sha256 or sha1 or serial or spki or issuer):
        remedy = "give a PATTERN, or --sha256, --sha1, --serial, --spki or --issuer"
        raise UsageError("there is nothing to search for", remedy=remedy)
    form = "json" if json else format
    if new_since and format not in ("table", "names", "json"):
        raise UsageError(
            f"--new-since lists names, which have no {format}", remedy="leave --format out"
        )
    is_for_people = form == "table" and context.is_command_line
    query = SearchQuery(
        patterns=read_patterns(pattern) if pattern else (),
        hex_values={"sha256": sha256, "sha1": sha1, "serial": serial, "spki": spki},
        issuers=[issuer] if issuer else (),
        times=TimeRange(since, until),
        unexpired=unexpired,
        added_by=added_by,
        unique=unique,
        counts_logs=is_for_people,
        limit=limit,
        lists_names=form == "names",
        with_details=details,
        with_der=form == "pem",
        # There, leaving them out would read as no address.
        with_addresses=is_for_people or form == "csv",
        with_hints=True,
    )
    filters = state_filters(context.settings, _FILTERS)
    async with open_job(context) as job:
        await job.apply_version()
        snapshot = await SearchSnapshot.load(job, uses_index=not no_index)
        query = replace(query, logs=set(map(job.log_url, log)))
        if new_since:
            report = await _report_new_names(snapshot, query, new_since, filters)
            return replace(report, as_json=form == "json")
        # A variable or the config file can turn `unique` off.
        folds_by_default = is_for_people and not (entries or "unique" in context.settings.given)
        if folds_by_default and Identity.of(job):
            query = replace(query, unique=True)
        answer = await search(snapshot, query)
    if folds_by_default and not query.unique:
        logger.info("The table lacks %s, so a certificate is shown once for each entry", TBS)
    for hint in answer.hints:
        logger.info("%s", hint)
    about = {**vars(answer.scope), "version": answer.version, "filters": filters}
    if query.lists_names:
        names = answer.names()
        return Report(NamesResult(streamed(names), **about), names, close=answer.close)

    def make_result() -> SearchResult:
        rows = formats.as_arrow(answer.results.batches(), formats.schema_of(details))
        return SearchResult(rows, **about)

    # Only one of the three forms is read.
    return Report(
        {"results": map(formats.as_json, answer.rows()), **about},
        _LINES.get(form, formats.as_table)(answer.rows()),
        as_json=form == "json",
        make_result=make_result,
        close=answer.close,
    )


async def _report_new_names(
    snapshot: SearchSnapshot, query: SearchQuery, since: datetime, filters: dict[str, object]
) -> Report[NamesResult]:
    # Imported late, as DuckDB takes longer than a whole lookup.
    from ctingest_search.new_names import find_new_names

    with ExitStack() as resources:
        found = await find_new_names(snapshot, query, since, resources)
        close = resources.pop_all().close
    about = {**vars(found.scope), "version": found.version, "filters": filters}
    if query.with_details:
        lines = (f"{n.name} {n.first_seen or '-'} {n.last_seen or '-'}" for n in found.names)
        return Report(NamesResult(streamed(found.names), **about), lines, close=close)
    names = (each.name for each in found.names)
    return Report(NamesResult(streamed(names), **about), names, close=close)
