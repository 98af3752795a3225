"""`ctingest show`: one certificate in full."""

import ssl
import sys
from collections.abc import Sequence

from ctingest import Context, Report, UsageError
from ctingest.jobs import open_job
from ctingest_search.results import ShowResult
from ctingest_search.show.finding import (
    failure_of,
    read_hash,
    require_pem,
    show_at_position,
    show_by_hash,
)
from ctingest_search.show.text import text_lines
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
        remedy = "give its HASH, or else one --log URL and --index N"
        raise UsageError("show needs one certificate", remedy=remedy)
    form, digits = "json" if json else format, fingerprint and read_hash(fingerprint)
    if form == "der" and sys.stdout and sys.stdout.isatty():
        raise UsageError("DER is not text", remedy="redirect it to a file, or use --format pem")
    async with open_job(context) as job:
        snapshot, logs = await SearchSnapshot.load(job), [job.log_url(text) for text in log]
        if digits:
            shown = await show_by_hash(snapshot, digits, logs)
        else:
            shown = await show_at_position(snapshot, logs[0], index or 0)
    if form == "pem":
        return Report(shown, require_pem(shown).splitlines())
    if form == "der":
        return Report(shown, binary=ssl.PEM_cert_to_DER_cert(require_pem(shown)))
    return Report(shown, text_lines(shown), failure_of(shown), as_json=form == "json")
