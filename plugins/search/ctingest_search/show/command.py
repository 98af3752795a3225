"""`ctingest show`: one certificate in full."""

import ssl
import sys
from collections.abc import Sequence

from ctingest import Context, Report, UsageError
from ctingest.jobs import open_job
from ctingest_search.results import ShowResult
from ctingest_search.show.details import text_lines
from ctingest_search.show.finding import show_at_position, show_by_hash
from ctingest_search.snapshot import SearchSnapshot


async def run(
    context: Context,
    *,
    fingerprint: str | None,
    log: Sequence[str],
    index: int | None,
    format: str,
    json: bool,
) -> Report[ShowResult]:
    if not (index is None if fingerprint else index is not None and len(log) == 1):
        remedy = "give its SHA256, or else one --log URL and --index N"
        raise UsageError("show needs one certificate", remedy=remedy)
    form = "json" if json else format
    if form == "der" and sys.stdout and sys.stdout.isatty():
        raise UsageError("DER is not text", remedy="redirect it to a file, or use --format pem")
    async with open_job(context) as job:
        snapshot, logs = await SearchSnapshot.load(job), [job.log_url(text) for text in log]
        if fingerprint:
            shown = await show_by_hash(snapshot, fingerprint, logs)
        else:
            shown = await show_at_position(snapshot, logs[0], index or 0)
    return Report(
        shown,
        shown.pem.splitlines() if form == "pem" else text_lines(shown),
        as_json=form == "json",
        binary=ssl.PEM_cert_to_DER_cert(shown.pem) if form == "der" else None,
    )
