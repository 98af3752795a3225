"""`ctingest show`: one certificate in full."""

import logging
import sys
from dataclasses import fields

import trio

from ctingest import Context, Report, Span, UsageError, counted
from ctingest.jobs import Job, open_job
from ctingest_certificates.formatting import Row, pem_lines, records
from ctingest_certificates.patterns.terms import HexValues
from ctingest_search.conditions import require
from ctingest_search.results import ShowResult
from ctingest_search.show.details import describe, text_lines
from ctingest_search.show.fetching import fetch_any
from ctingest_search.show.positions import Finder, NotStored

logger = logging.getLogger("ctingest.search")


def run(context: Context) -> Report:
    settings = context.settings
    is_by_position = settings["index"] is not None and len(settings["log"]) == 1
    if not (settings["index"] is None if settings["fingerprint"] else is_by_position):
        remedy = "give its SHA256, or else one --log URL and --index N"
        raise UsageError("show needs one certificate", remedy=remedy)
    form = "json" if settings["json"] else settings["format"]
    if form == "der" and sys.stdout and sys.stdout.isatty():
        raise UsageError("DER is not text", remedy="redirect it to a file, or use --format pem")
    result, as_der = trio.run(_show, context)
    return Report(
        {field.name: getattr(result, field.name) for field in fields(result)},
        pem_lines(as_der) if form == "pem" else text_lines(result),
        as_json=form == "json",
        make_result=lambda: result,
        binary=as_der if form == "der" else None,
    )


async def _show(context: Context) -> tuple[ShowResult, bytes]:
    async with open_job(context) as job:
        finder = await Finder.open(job)
        if fingerprint := context.settings["fingerprint"]:
            rows = await _with_fingerprint(job, finder, fingerprint)
        else:
            rows = await _at_position(job, finder)
        is_stored = bool(rows[0].get("as_der"))
        row, is_proved = (rows[0], None) if is_stored else await fetch_any(job, rows)
        result = describe(row, is_proved)
        result = await finder.with_positions(result, rows)
    if finder.missing:
        text = "the list of entries may be incomplete: %s missing; see `ctingest gaps`"
        logger.warning(text, counted(finder.missing))
    return result, row["as_der"]


async def _with_fingerprint(job: Job, finder: Finder, fingerprint: str) -> list[Row]:
    require(job, ["sha256"], "show SHA256")
    logs = {job.log_url(text) for text in job.context.settings["log"]}
    if rows := await finder.find([[HexValues("sha256", [fingerprint])]], logs, whole=True):
        return rows
    remedy = "check it and --table; `ctingest search` also takes a key's hash or a serial number"
    if finder.missing:
        remedy = f"the table lacks {counted(finder.missing)}; see `ctingest gaps`"
    raise NotStored(
        f"{job.sink.url} has no certificate with the SHA-256 {fingerprint}", remedy=remedy
    )


async def _at_position(job: Job, finder: Finder) -> list[Row]:
    settings = job.context.settings
    log, index = job.log_url(settings["log"][0]), settings["index"]
    for sink in job.sinks:
        sink.require_table("show")
        async for rows in sink.read(Span(log, index, index + 1), finder.whole_columns):
            for row in records(rows.to_batches()):
                return [{**row, "source_url": log}]
    remedy = f"fetch it with `ctingest run --log {log} --from {index} --to {index + 1}`"
    raise NotStored(f"{job.sink.url} has no entry {index} of {log}", remedy=remedy)
