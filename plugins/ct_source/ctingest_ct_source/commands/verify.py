"""`ctingest verify`: prove the stored rows against each log's head, and repair those that fail."""

import logging
from collections.abc import Iterator, Sequence

import trio

from ctingest import (
    Context,
    Error,
    FatalError,
    Progress,
    Report,
    Span,
    UsageError,
    counted,
    first_error,
    state_filters,
    streamed,
)
from ctingest.coverage import IndexSet
from ctingest.jobs import Job, open_job
from ctingest_ct_source.commands.verify_log import LogCheck, LogFindings
from ctingest_ct_source.commands.verify_rows import LEAF_COLUMNS
from ctingest_ct_source.proofs.head_store import StoredHead
from ctingest_ct_source.results import VerifyResult
from ctingest_ct_source.schema import schema_of
from ctingest_ct_source.source.connection import CTConnection
from ctingest_ct_source.source.session import Session

logger = logging.getLogger("ctingest.ct")

_WINDOW = 1 << 16
_LOGS_AT_ONCE = 4


async def run(context: Context, *, deep: bool, repair: bool) -> Report[VerifyResult]:
    settings = context.settings
    if settings["verify"] == "off":  # a config file may set this for `run`
        context = context.with_settings({"verify": "auto"})
    filters = state_filters(settings, ["log", "logs"])
    all_findings = await _verify(context, deep, repair)
    result = VerifyResult(
        verified=sum(findings.verified for findings in all_findings),
        unverified=sum(findings.unverified for findings in all_findings),
        incomplete=sum(findings.incomplete_rows for findings in all_findings),
        bad=_spans((findings.url, findings.bad) for findings in all_findings),
        repaired=_spans((findings.url, findings.repaired) for findings in all_findings),
        filters=filters,
    )
    errors = [findings.error for findings in all_findings if findings.error]
    if result.incomplete:
        rows_lack = counted(result.incomplete, "row lacks", "rows lack")
        cause = f"{rows_lack} an issuer's details or a name"
        if deep and repair:
            errors.append(Error(cause, remedy="try again when the log serves its issuers"))
        else:
            logger.warning("%s; --deep --repair fetches them again", cause)
    if bad := sum(len(findings.bad) for findings in all_findings):
        remedy = "try again later" if repair else "--repair fetches them again"
        errors.append(
            Error(f"{counted(bad, 'row')} of the table and the log disagree", remedy=remedy)
        )
    elif result.unverified and settings["verify"] == "strict" and not errors:
        cause = f"{counted(result.unverified, 'row')} could not be proved"
        errors.append(Error(cause, remedy="try again later, or use --verify auto"))
    lines = (line for findings in all_findings for line in findings.lines())
    return Report(result, lines, first_error(reversed(errors)))


def _spans(found: Iterator[tuple[str, IndexSet]]) -> list[Span]:
    return streamed(Span(url, *span) for url, indexes in found for span in indexes.spans())


async def _verify(context: Context, deep: bool, repair: bool) -> list[LogFindings]:
    async with open_job(context) as job:
        if not isinstance(connection := job.connection, CTConnection):
            raise UsageError(
                "verify works only on CT logs", remedy="leave the other source's plugin out"
            )
        job.sink.require_table("verify")
        columns = _columns_to_check(job, deep)
        await job.sink.check_storage()
        named = await connection.select(context.settings["log"])
        # Before any head is asked for, so that the head covers these rows.
        held = await job.sink.coverage()
        all_findings = [
            LogFindings(url, held[url]) for url in sorted(set(named) or held) if url in held
        ]
        if not all_findings and job.sink.policy.floors.keys() & set(
            named or job.sink.policy.floors
        ):
            logger.info("Nothing to verify: --keep has given up every row")
        elif not all_findings:
            raise Error(f"{job.sink.url} has no rows to verify", remedy="check --table and --log")
        known = {*held, *job.sink.policy.floors}
        if not context.settings["logs"] and (unknown := [u for u in named if u not in known]):
            raise Error(f"{job.sink.url} has no rows of {unknown[0]}", remedy="check --log")
        await _check_all(job, connection, all_findings, columns, deep)
        if repair and any(findings.has_issuer_certificates for findings in all_findings):
            connection.keep_issuer_certificates()
        if repair:
            await _repair(job, all_findings, deep)
    return all_findings


async def _check_all(
    job: Job,
    connection: CTConnection,
    all_findings: Sequence[LogFindings],
    columns: Sequence[str],
    deep: bool,
) -> None:
    limit, checks = trio.CapacityLimiter(_LOGS_AT_ONCE), dict[str, LogCheck]()

    async def prepare(findings: LogFindings) -> None:
        async with limit:
            try:
                proof = await _proof_for(job, connection, findings)
                checks[findings.url] = LogCheck(findings, proof, columns, deep, progress)
            except Error as error:
                findings.error = error

    wanted = {findings.url: findings.held for findings in all_findings}
    with Progress("Verifying", sum(map(len, wanted.values()))) as progress:
        async with job.scanner(wanted, _WINDOW) as scanner:
            async with trio.open_nursery() as nursery:
                for findings in all_findings:
                    nursery.start_soon(prepare, findings)
            readers = {url: (checks[url].reducer_for, checks[url].add) for url in sorted(checks)}
            errors = await scanner.scan_together(columns, readers)
    for url, check in checks.items():
        check.finish(errors.get(url))


async def _proof_for(
    job: Job, connection: CTConnection, findings: LogFindings
) -> Session | StoredHead:
    try:
        session = await connection.session(findings.url)
    except FatalError:
        raise
    except Error:
        last = await connection.stored_head(findings.url)
        if last is None or await job.closed_size(findings.url, findings.held) is None:
            raise
        return last
    session.stores_unproven = False  # a repair must not make things worse
    return session


def _columns_to_check(job: Job, deep: bool) -> list[str]:
    stored = job.sink.projection.schema.names
    if lacking := [name for name in LEAF_COLUMNS if name not in stored]:
        raise UsageError(
            f"{job.sink.url} lacks {', '.join(lacking)}, so its leaves cannot be rebuilt. Entries "
            "are proved while they are fetched, but nothing can prove afterwards that these rows "
            "are unchanged and are what the log signed",
            remedy="`ctingest gaps --check` still finds missing entries and lost files",
        )
    checked = schema_of(stored).names if deep else [*LEAF_COLUMNS, "sha256"]
    return [name for name in checked if name in stored]


async def _repair(job: Job, all_findings: Sequence[LogFindings], deep: bool) -> None:
    wanted, beyond = {}, {}
    for findings in all_findings:
        faulty = (findings.bad | findings.incomplete) if deep else findings.bad
        wanted[findings.url] = faulty & IndexSet.spanning(0, findings.size)
        beyond[findings.url] = findings.bad - wanted[findings.url]
    if not any([*wanted.values(), *beyond.values()]):
        return
    stats = await job.replace(wanted, drop=beyond)
    for findings in all_findings:
        url = findings.url
        refetched = wanted[url] - stats.outstanding.get(url, IndexSet.empty())
        repaired = refetched | beyond[url]
        findings.incomplete -= repaired
        findings.newly_incomplete = stats.incomplete[url]
        findings.verified += len(findings.bad & refetched)
        findings.repaired, findings.bad = repaired, findings.bad - repaired
        findings.held -= beyond[url]
    for item in stats.missing()[:10]:
        logger.warning("%s could not be fetched again: %s", item.span, item.reason)
