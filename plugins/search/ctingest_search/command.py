"""`ctingest search`: find certificates by name, address or hash."""

import logging
from dataclasses import replace
from typing import Any

import pyarrow as pa
import trio

from ctingest import Context, Error, Report, Span, state_filters
from ctingest.coverage import IndexSet, subtract
from ctingest.jobs import Job, TableView, open_job
from ctingest_certificates.formatting import records
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_search import formats
from ctingest_search.conditions import HEX_FLAGS, query_of, read_pattern, require
from ctingest_search.matches import Matches, MatchingNames
from ctingest_search.query.query import Query
from ctingest_search.results import NamesResult, SearchedRange, SearchResult, StreamedResult
from ctingest_search.searcher import Request, Searcher
from ctingest_search.subdomains import SubdomainHint
from ctingest_search.versions import added_after, latest_version

logger = logging.getLogger("ctingest.search")

_FILTERS = (
    "log",
    *HEX_FLAGS,
    "issuer",
    "since",
    "until",
    "unexpired",
    "unique",
    "limit",
    "at-version",
    "added-by",
)
_UNIQUE_WITHOUT_TBS = ["issuer_aggregated", "not_before", "serial_number", "sha256", "update_type"]
_LINES = {
    "table": formats.as_table,
    "csv": formats.as_csv,
    "jsonl": formats.as_json_lines,
    "pem": formats.as_pem,
}


def run(context: Context) -> Report:
    settings = context.settings
    pattern, form = read_pattern(settings), "json" if settings["json"] else settings["format"]
    filters = state_filters(settings, _FILTERS)
    unique, limit = settings["unique"], settings["limit"]
    matches = (
        MatchingNames(pattern, limit)
        if form == "names"
        else Matches(unique=unique, limit=limit, details=settings["details"])
    )
    try:
        answer = trio.run(_search, context, pattern, form, matches)
    except BaseException:
        matches.close()
        raise
    about = {**answer, "filters": filters}
    if isinstance(matches, MatchingNames):
        names = matches.names()
        return Report({}, names, make_result=lambda: NamesResult([*names], **about))

    def make_result() -> SearchResult | StreamedResult:
        if settings["streamed"]:
            return StreamedResult(matches.batches(), SearchResult(pa.table({}), **about))
        return SearchResult(formats.as_arrow(matches.batches(), matches.schema), **about)

    found = records(matches.batches())
    return Report(
        {"results": map(formats.as_json, found), **about},
        _LINES.get(form, formats.as_table)(found),
        as_json=form == "json",
        make_result=make_result,
    )


async def _search(
    context: Context, pattern: Pattern | None, form: str, matches: Matches | MatchingNames
) -> dict[str, Any]:
    """Fill `matches`, and return the fields of the result that say what was searched."""
    settings = context.settings
    async with open_job(context) as job:
        await job.apply_version()
        await (searcher := Searcher(job, uses_index=not settings["no-index"])).load()
        query, hint = query_of(job, pattern), SubdomainHint(pattern)
        asked = query.times
        if (version := settings["added-by"]) is not None:
            query = replace(query, keys=subtract(searcher.stored, await added_after(job, version)))
        if before := settings["page-until"]:
            query = replace(query, times=replace(asked, until=min(before, asked.until or before)))
        request = _request(job, query, form, matches)
        floors = dict.fromkeys(job.main.policy.floors, IndexSet.empty())
        if not query.within({**floors, **searcher.stored}):
            raise Error(f"{job.sink.url} has no rows to search", remedy="check --table and --log")
        await searcher.search(replace(request, on_scanned=hint.on_scanned))
        stored = query.within(searcher.stored)
        covers = await TableView.covers_of(job.sinks, stored, query.logs, [asked])
        for log in covers.logs:
            kept = f"; kept from {log.floor} on, as older entries are given up" if log.floor else ""
            logger.info("Searched %s%s", Span(log.source_url, log.start, log.stop), kept)
        covers.mention()
        covers.warn()
        searcher.advise(query)
        if matches.is_empty and settings["limit"] != 0:
            await hint.give(searcher, query)
        return {
            **covers.fields,
            "covers": covers.summary,
            "shortfalls": list(covers.shortfalls),
            "logs": [SearchedRange(**vars(log)) for log in covers.logs],
            "version": latest_version(job) if version is None else version,
        }


def _request(job: Job, query: Query, form: str, matches: Matches | MatchingNames) -> Request:
    if isinstance(matches, Matches):
        newest = matches.limit if matches.is_prunable else None
        return Request(
            query, _row_columns(job, form, matches.schema.names), matches.add_rows, newest
        )
    require(job, ["all_domains"], "--format names")
    columns = [term.column for clause in query.clauses for term in clause]
    needs_rows = columns != ["all_domains"] or query.times
    return Request(
        query, ["all_domains"], matches.add_rows, on_names=None if needs_rows else matches.add_names
    )


def _row_columns(job: Job, form: str, wanted: list[str]) -> list[str]:
    stored = job.sink.columns.names
    # The addresses are not worth reading every match's certificate for.
    columns = [name for name in wanted if name in stored]
    if lacking := [name for name in formats.COLUMNS if name not in stored]:
        logger.info("The table lacks %s, so results have no value for them", ", ".join(lacking))
    if form == "pem":
        require(job, ["as_der"], "--format pem")
        columns.append("as_der")
    if job.context.settings["unique"]:
        if job.recipe_for("tbs_sha256"):
            return [*columns, "tbs_sha256"]
        require(job, _UNIQUE_WITHOUT_TBS, "--unique")
    return columns
