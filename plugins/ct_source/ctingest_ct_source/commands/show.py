"""`ctingest show`: one certificate in full."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import fields

import pyarrow as pa
import trio

from ctingest import Batch, Context, Error, Missing, Report, Span, UsageError, counted
from ctingest.jobs import Job, open_job
from ctingest_ct_source.commands.show_details import Row, describe, text_lines
from ctingest_ct_source.commands.show_positions import Finder, NotStored
from ctingest_ct_source.proofs.head_store import KeepingNoHeads
from ctingest_ct_source.results import ShowResult
from ctingest_ct_source.schema import SCHEMA
from ctingest_ct_source.source.connection import CTSource
from ctingest_ct_source.x509.certificate import read_certificate
from ctingest_search.seam import HexValues, pem_lines, records, require

logger = logging.getLogger("ctingest.ct")

# If the table has any of these, a fetched entry has to have the same value.
_COMPARED = ("sha256", "serial_number", "not_before", "not_after", "all_domains")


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
        row, is_proved = (rows[0], None) if is_stored else await _fetch_any(job, rows)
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


async def _fetch_any(job: Job, stored: Sequence[Row]) -> tuple[Row, bool]:
    """From the first of the rows' logs that serves it, since a log may have shut down."""
    for row in stored[:-1]:
        try:
            return await _fetch(job, row)
        except Error as error:
            logger.warning("%s (another log has it too)", error.cause)
    return await _fetch(job, stored[-1])


async def _fetch(job: Job, stored: Row) -> tuple[Row, bool]:
    """The whole row, and whether it was proved against the log's signed head."""
    log, index = stored["source_url"], stored["cert_index"]
    if not isinstance(job.source, CTSource):
        raise Error(f"{job.sink.url} lacks the certificate", remedy="use a table that has as_der")
    logger.info("The table has no certificates, so entry %d is fetched from %s", index, log)
    delivered: list[Batch | Missing] = []

    async def deliver(item: Batch | Missing) -> None:
        delivered.append(item)

    source = job.source.with_columns(SCHEMA.names)
    async with source.connect(KeepingNoHeads(job.notes)) as connection:
        if index >= await connection.size(log):
            raise Error(f"{log} does not have entry {index} now", remedy="try again later")
        await connection.fetch([Span(log, index, index + 1)], deliver)
    if isinstance(found := delivered[0], Missing):
        cause = f"cannot fetch entry {index} of {log}: {found.reason}"
        raise Error(cause, remedy=found.remedy or "try again later")
    (row,) = records(pa.table(found.rows).to_batches())
    earlier = read_certificate(row["as_der"]).as_read_earlier().all_domains
    expected = {**row, "all_domains": earlier} if stored.get("all_domains") == earlier else row
    if differing := [n for n in _COMPARED if stored.get(n, expected[n]) != expected[n]]:
        cause = f"entry {index} of {log} differs from the table's row in {', '.join(differing)}"
        raise Error(cause, remedy="either may be wrong; compare it with another log's copy")
    return row, bool(found.verified)
