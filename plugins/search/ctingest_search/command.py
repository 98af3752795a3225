"""`ctingest search`: find certificates by name, address or hash."""

import logging

import trio

from ctingest import Context, Error, Report, Span, counted, state_filters
from ctingest.coverage import IndexSet
from ctingest.jobs import Job, open_job
from ctingest_search import formats
from ctingest_search.conditions import HEX_FLAGS, query_of, read_pattern, require
from ctingest_search.matches import Matches
from ctingest_search.query.pattern import Pattern
from ctingest_search.query.query import Query
from ctingest_search.results import NamesResult, SearchedRange, SearchResult
from ctingest_search.searcher import Request, Searcher
from ctingest_search.subdomains import SubdomainHint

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
    matches = Matches(pattern, unique=settings["unique"], limit=settings["limit"])
    try:
        logs = trio.run(_search, context, pattern, form, matches)
    except BaseException:
        matches.close()
        raise
    if missing := sum(log.missing for log in logs):
        logger.warning(
            "the answer may be incomplete: %s missing; see `ctingest gaps`", counted(missing)
        )
    if form == "names":
        names = matches.names()
        return Report(
            {}, names, make_result=lambda: NamesResult([*names], not missing, logs, filters)
        )
    records = formats.records(matches.batches())
    data = {
        "results": map(formats.as_json, records),
        "complete": not missing,
        "logs": logs,
        "filters": filters,
    }
    return Report(
        data,
        _LINES.get(form, formats.as_table)(records),
        as_json=form == "json",
        make_result=lambda: SearchResult(
            formats.as_arrow(matches.batches()), not missing, logs, filters
        ),
    )


async def _search(
    context: Context, pattern: Pattern | None, form: str, matches: Matches
) -> list[SearchedRange]:
    settings = context.settings
    async with open_job(context) as job:
        await job.apply_version()
        await (searcher := Searcher(job, uses_index=not settings["no-index"])).load()
        query, hint = query_of(job, pattern), SubdomainHint(pattern)
        columns = _names_columns(job) if form == "names" else _row_columns(job, form)
        if not _searched_ranges(searcher, query):
            raise Error(f"{job.sink.url} has no rows to search", remedy="check --table and --log")
        is_by_name = [term.column for clause in query.clauses for term in clause] == ["all_domains"]
        request = Request(
            query,
            columns,
            matches.add_names_of if form == "names" else matches.add,
            # Which copy of a certificate is kept depends on all of them.
            newest=None if settings["unique"] or form == "names" else settings["limit"],
            on_names=matches.add_names
            if form == "names" and is_by_name and not query.times
            else None,
            on_scanned=hint.on_scanned,
        )
        await searcher.search(request)
        for log in (logs := _searched_ranges(searcher, query)):
            kept = f"; kept from {log.floor} on, as older entries are given up" if log.floor else ""
            logger.info("Searched %s%s", Span(log.source_url, log.start, log.stop), kept)
        searcher.advise(query)
        if matches.is_empty and settings["limit"] != 0:
            await hint.give(searcher, query)
        return logs


def _names_columns(job: Job) -> list[str]:
    require(job, ["all_domains"], "--format names")
    return ["all_domains"]


def _row_columns(job: Job, form: str) -> list[str]:
    stored = job.sink.columns.names
    # The addresses are not worth reading every match's certificate for.
    columns = [name for name in formats.SCHEMA.names if name in stored]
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


def _searched_ranges(searcher: Searcher, query: Query) -> list[SearchedRange]:
    policy, ranges = searcher.job.sinks[-1].policy, []
    logs = {**dict.fromkeys(policy.floors, IndexSet.empty()), **searcher.stored}
    for url, stored in sorted(query.within_logs(logs).items()):
        floor = policy.floor_of(url)
        start, stop = stored.bounds if stored else (floor, floor)
        ranges.append(SearchedRange(url, start, stop, policy.count_missing(url, stored), floor))
    return ranges
