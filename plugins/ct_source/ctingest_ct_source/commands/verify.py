"""`ctingest verify`: prove the stored rows against each log's head, and repair those that fail."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import trio

from ctingest import (
    Context,
    Error,
    Progress,
    Report,
    Settings,
    Span,
    SupportsRead,
    SupportsReplace,
    UsageError,
    counted,
    first_error,
    state_filters,
)
from ctingest.coverage import IndexSet
from ctingest.jobs import Job, Scanner, open_job
from ctingest_ct_source.commands.verify_rows import LEAF_COLUMNS, CheckedWindow, Run, WindowCheck
from ctingest_ct_source.proofs.proof import ProofEffort, ProofResult, indexes, prove
from ctingest_ct_source.results import VerifyResult
from ctingest_ct_source.schema import schema_of
from ctingest_ct_source.source.connection import CTConnection
from ctingest_ct_source.source.session import Session

logger = logging.getLogger("ctingest.ct")

_WINDOW = 1 << 16
_LOGS_AT_ONCE = 4
# Another program's rows mostly cannot match, and asking about each would flood the log.
_FOREIGN_MISSES = 16


@dataclass
class LogFindings:
    """The findings on one log, in rows. A repeated key counts once."""

    url: str
    held: IndexSet
    verified: int = 0
    bad: IndexSet = field(default_factory=IndexSet.empty)
    repaired: IndexSet = field(default_factory=IndexSet.empty)
    incomplete: IndexSet = field(default_factory=IndexSet.empty)
    newly_incomplete: int = 0
    """Bad rows that a repair has replaced with incomplete ones."""
    has_issuer_certificates: bool = False
    size: int = 0
    error: Error | None = None

    @property
    def unverified(self) -> int:
        return len(self.held) - self.verified - len(self.bad)

    @property
    def incomplete_rows(self) -> int:
        return len(self.incomplete) + self.newly_incomplete

    def lines(self) -> Iterator[str]:
        counts = (
            f"{self.verified:,} verified, {self.unverified:,} unverified, {len(self.bad):,} bad"
        )
        start, stop = self.held.bounds if self.held else (0, 0)
        if missing := stop - start - len(self.held):
            counts += f"; {missing:,} not stored"
        if self.incomplete_rows:
            counts += f"; {self.incomplete_rows:,} incomplete"
        yield f"{Span(self.url, start, stop)}: {counts}"
        yield from (f"  bad       [{a}, {b})" for a, b in self.bad.spans())
        yield from (f"  repaired  [{a}, {b})" for a, b in self.repaired.spans())


def run(context: Context) -> Report:
    settings = context.settings
    if settings["verify"] == "off":  # a config file may set this for `run`
        context = replace(
            context, settings=Settings({**settings, "verify": "auto"}, settings.given)
        )
    filters = state_filters(settings, ["log", "logs"])
    all_findings = trio.run(_verify, context)
    bad, unverified = sum(len(a.bad) for a in all_findings), sum(a.unverified for a in all_findings)
    data = {
        "verified": sum(findings.verified for findings in all_findings),
        "unverified": unverified,
        "incomplete": (incomplete := sum(findings.incomplete_rows for findings in all_findings)),
        "bad": _spans((findings.url, findings.bad) for findings in all_findings),
        "repaired": _spans((findings.url, findings.repaired) for findings in all_findings),
        "filters": filters,
    }
    errors = [findings.error for findings in all_findings if findings.error]
    if incomplete:
        cause = f"{counted(incomplete, 'row lacks', 'rows lack')} an issuer's details"
        if settings["deep"] and settings["repair"]:
            errors.append(Error(cause, remedy="try again when the log serves its issuers"))
        else:
            logger.warning("%s; --deep --repair fetches them again", cause)
    if bad:
        remedy = "try again later" if settings["repair"] else "--repair fetches them again"
        errors.append(
            Error(f"{counted(bad, 'row')} of the table and the log disagree", remedy=remedy)
        )
    elif unverified and settings["verify"] == "strict" and not errors:
        cause = f"{counted(unverified, 'row')} could not be proved"
        errors.append(Error(cause, remedy="try again later, or use --verify auto"))
    lines = (line for findings in all_findings for line in findings.lines())
    return Report.of(VerifyResult, data, lines, first_error(reversed(errors)))


def _spans(found: Iterator[tuple[str, IndexSet]]) -> Iterator[Span]:
    return (Span(url, *span) for url, indexes in found for span in indexes.spans())


async def _verify(context: Context) -> list[LogFindings]:
    async with open_job(context) as job:
        if not isinstance(connection := job.connection, CTConnection):
            raise UsageError(
                "verify works only on CT logs", remedy="leave the other source's plugin out"
            )
        job.sink.require_support(SupportsRead)
        if context.settings["repair"]:
            job.sink.require_support(SupportsReplace)
        columns = _columns_to_check(job)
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
        limit = trio.CapacityLimiter(_LOGS_AT_ONCE)

        async def verify_log(findings: LogFindings) -> None:
            async with limit:
                try:
                    session = await connection.session(findings.url)
                    session.stores_unproven = False  # a repair must not make things worse
                    await _LogCheck(session, findings, progress).run(
                        scanner, columns, context.settings["deep"]
                    )
                    session.needs_issuers = findings.incomplete - findings.bad
                    if findings.has_issuer_certificates and context.settings["repair"]:
                        connection.keep_issuer_certificates()
                except Error as error:
                    findings.error = error

        wanted = {findings.url: findings.held for findings in all_findings}
        with Progress("Verifying", sum(map(len, wanted.values()))) as progress:
            async with job.scanner(wanted, _WINDOW) as scanner, trio.open_nursery() as nursery:
                for findings in all_findings:
                    nursery.start_soon(verify_log, findings)
        if context.settings["repair"]:
            await _repair(job, all_findings)
    return all_findings


def _columns_to_check(job: Job) -> list[str]:
    stored = job.sink.projection.schema.names
    if lacking := [name for name in LEAF_COLUMNS if name not in stored]:
        raise UsageError(
            f"{job.sink.url} lacks {', '.join(lacking)}, so its leaves cannot be rebuilt. Entries "
            "are proved while they are fetched, but nothing can prove afterwards that these rows "
            "are unchanged and are what the log signed",
            remedy="`ctingest gaps --check` still finds missing entries and lost files",
        )
    checked = schema_of(stored).names if job.context.settings["deep"] else [*LEAF_COLUMNS, "sha256"]
    return [name for name in checked if name in stored]


class _LogCheck:
    """Proves the windows of one log in order, as they come from the workers."""

    def __init__(self, session: Session, findings: LogFindings, progress: Progress) -> None:
        self._session, self._findings, self._progress = session, findings, progress
        # Joined at the end, since joining for each window would cost more as they grow.
        self._bad: list[IndexSet] = []
        self._incomplete: list[IndexSet] = []
        self._foreign_misses = self._foreign_repeats = 0
        self._gives_proofs = False

    async def run(self, scanner: Scanner, columns: Sequence[str], deep: bool) -> None:
        session, findings = self._session, self._findings
        session.warn_if_unauthenticated()
        findings.size = session.tree.head.size
        check = partial(WindowCheck, session.log, findings.size, columns, deep)
        try:
            await scanner.scan(findings.url, columns, check, self._add)
        finally:
            findings.bad = IndexSet.union(self._bad)
            findings.incomplete = IndexSet.union(self._incomplete)
        if self._foreign_repeats:
            repeats = counted(self._foreign_repeats, "key")
            logger.warning("%s: another program stored %s more than once", findings.url, repeats)

    async def _add(self, window: CheckedWindow) -> None:
        self._bad += filter(None, [window.bad])
        self._incomplete += filter(None, [window.incomplete])
        self._foreign_repeats += window.foreign_repeats
        self._findings.has_issuer_certificates |= window.has_issuer_certificates
        ours, foreign = ProofResult(), ProofResult()
        for run in window.runs:
            if run.is_ours:
                await self._prove_ours(run, ours)
            elif self._foreign_misses < _FOREIGN_MISSES:
                before = len(foreign.proven)
                await prove(self._session.tree, run.start, run.hashes, foreign, ProofEffort.LEAST)
                self._foreign_misses = (
                    0 if len(foreign.proven) > before else self._foreign_misses + 1
                )
        self._findings.verified += len(indexes(ours.proven + foreign.proven))
        self._bad += filter(None, [indexes(ours.contradicted)])
        self._progress.done += window.rows

    async def _prove_ours(self, run: Run, result: ProofResult) -> None:
        tree, node = self._session.tree, (run.start, run.start + len(run.hashes))
        # With the worker's root the driver hashes nothing, and so keeps up with many workers.
        has_shortcut = run.root is not None and self._gives_proofs
        if has_shortcut and await tree.hash_of(node, run.hashes, ProofEffort.MOST) == run.root:
            result.proven.append(node)
        else:
            before = len(result.proven)
            await self._session.prove(tree, run.start, run.hashes, result)
            self._gives_proofs = len(result.proven) > before


async def _repair(job: Job, all_findings: Sequence[LogFindings]) -> None:
    deep, wanted, beyond = job.context.settings["deep"], {}, {}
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
