"""Fetching a certificate from its log, for a table that does not store `as_der`."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa
import trio

from ctingest import (
    Batch,
    Error,
    MetadataStore,
    Missing,
    Span,
    SupportsColumnChoice,
    UsageError,
    supports,
)
from ctingest.jobs import Job
from ctingest_certificates.formatting import Row, records
from ctingest_certificates.x509.certificate import read_certificate

logger = logging.getLogger("ctingest.search")

# If the table has any of these, a fetched entry has to have the same value.
_COMPARED = ("sha256", "serial_number", "not_before", "not_after", "all_domains")
_FETCHED = ("source_url", "cert_index", "update_type", "as_der", "chain", *_COMPARED)
# Every log is asked within this time, which is less than the server gives a query.
_REPLY_SECONDS = 20.0


async def fetch_any(job: Job, stored: Sequence[Row]) -> tuple[Row, bool]:
    """From the first of the rows' logs that serves it, since a log may have shut down or hang."""
    rows: dict[str, Row] = {}
    for row in stored:
        rows.setdefault(row["source_url"], row)
    found: list[tuple[Row, bool]] = []
    errors: dict[str, Error] = {}

    async def attempt(log: str, has_failed: trio.Event) -> None:
        try:
            found.append(await _fetch(job, rows[log]))
            nursery.cancel_scope.cancel()
        except Error as error:
            errors[log] = error
            has_failed.set()

    with trio.move_on_after(job.context.settings["retry-for"] + _REPLY_SECONDS):
        async with trio.open_nursery() as nursery:
            for log in rows:
                nursery.start_soon(attempt, log, has_failed := trio.Event())
                with trio.move_on_after(_REPLY_SECONDS / (len(rows) + 1)):
                    await has_failed.wait()
    if usage_errors := [each for each in errors.values() if isinstance(each, UsageError)]:
        raise usage_errors[0]
    failures = [errors.get(log) or Error(f"{log} did not answer in time") for log in rows]
    for failure in errors.values() if found else failures[:-1]:
        logger.warning("%s (another log has it too)", failure.cause)
    if not found:
        raise failures[-1]
    return found[0]


async def _fetch(job: Job, stored: Row) -> tuple[Row, bool]:
    """The whole row, and whether it was proved against the log's signed head."""
    log, index = stored["source_url"], stored["cert_index"]
    if not supports(job.source, SupportsColumnChoice):
        raise Error(f"{job.sink.url} lacks the certificate", remedy="use a table that has as_der")
    logger.info("The table has no certificates, so entry %d is fetched from %s", index, log)
    delivered: list[Batch | Missing] = []

    async def deliver(item: Batch | Missing) -> None:
        delivered.append(item)

    source = job.source.with_columns(_FETCHED)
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


@dataclass(frozen=True)
class KeepingNoHeads:
    """A `MetadataStore` for a command that stores no rows. Evidence against a log is still kept."""

    metadata: MetadataStore

    def read(self, prefix: str) -> dict[str, bytes]:
        return self.metadata.read(prefix)

    def write(self, name: str, data: bytes) -> None:
        if not name.startswith("heads/"):
            self.metadata.write(name, data)

    def delete(self, name: str) -> None:
        """Only heads are ever deleted."""

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return self.metadata.lock(name)

    def is_locked(self, name: str) -> bool:
        return self.metadata.is_locked(name)

    def locate(self, name: str) -> str:
        return self.metadata.locate(name)
