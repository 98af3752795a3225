"""`ctingest verify`: prove the stored rows against each log's head, and repair those that fail."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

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
from ctingest.jobs import Job, cut, open_job
from ctingest_ct_source.commands.verify_rows import (
    COLUMNS,
    StoredLeaf,
    has_issuer_certificates,
    stored_leaves,
)
from ctingest_ct_source.proofs.proof import ProofEffort, ProofResult, indexes, prove
from ctingest_ct_source.results import VerifyResult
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
    foreign_misses: int = 0
    foreign_repeats: int = 0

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
        await job.sink.check_storage()
        named = await connection.select(context.settings["log"])
        # Before any head is asked for, so that the head covers these rows.
        held = await job.sink.coverage()
        all_findings = [
            LogFindings(url, held[url]) for url in sorted(set(named) or held) if url in held
        ]
        if not all_findings:
            raise Error(f"{job.sink.url} has no rows to verify", remedy="check --table and --log")
        limit = trio.CapacityLimiter(_LOGS_AT_ONCE)

        async def verify_log(findings: LogFindings) -> None:
            async with limit:
                try:
                    session = await connection.session(findings.url)
                    session.stores_unproven = False  # a repair must not make things worse
                    await _verify_log(job, session, findings, progress)
                    session.needs_issuers = findings.incomplete - findings.bad
                    if findings.has_issuer_certificates:
                        connection.keep_issuer_certificates()
                except Error as error:
                    findings.error = error

        with Progress(
            "Verifying", sum(len(findings.held) for findings in all_findings)
        ) as progress:
            async with trio.open_nursery() as nursery:
                for findings in all_findings:
                    nursery.start_soon(verify_log, findings)
        if context.settings["repair"]:
            await _repair(job, all_findings)
    return all_findings


async def _verify_log(
    job: Job, session: Session, findings: LogFindings, progress: Progress
) -> None:
    session.warn_if_unauthenticated()
    findings.size, deep = session.tree.head.size, job.context.settings["deep"]
    for spans in cut(findings.url, findings.held, _WINDOW):
        window = Span(findings.url, spans[0].start, spans[-1].stop)
        expected = IndexSet.spanning(window.start, window.stop) & findings.held
        found: list[StoredLeaf] = []
        async for rows in job.sink.read(window, None if deep else COLUMNS):
            if job.context.settings["repair"] and not findings.has_issuer_certificates:
                findings.has_issuer_certificates = has_issuer_certificates(rows)
            found += stored_leaves(
                session.log, rows.filter(expected.holds(rows["cert_index"])), deep=deep
            )
        # The file names and statistics include these indexes, but no row has them.
        findings.bad |= expected - IndexSet.of([leaf.index for leaf in found])
        findings.incomplete |= IndexSet.of([leaf.index for leaf in found if leaf.is_incomplete])
        await _verify_leaves(session, findings, sorted(found, key=lambda leaf: leaf.index))
        progress.done += len(expected)
    if findings.foreign_repeats:
        repeats = counted(findings.foreign_repeats, "key")
        logger.warning("%s: another program stored %s more than once", findings.url, repeats)


async def _verify_leaves(
    session: Session, findings: LogFindings, found: Sequence[StoredLeaf]
) -> None:
    uses = Counter(leaf.index for leaf in found)
    intact = [leaf for leaf in found if leaf.leaf_hash and uses[leaf.index] == 1]
    in_tree = [leaf for leaf in intact if 0 <= leaf.index < findings.size]
    # A head can be stale, so a row past it is not bad for that alone.
    fine = {c.index for c in intact if 0 <= c.index < findings.size or not c.was_moved}
    bad = {leaf.index for leaf in found if leaf.is_ours} - fine
    findings.bad |= IndexSet.of(list(bad))
    findings.foreign_repeats += sum(count > 1 and index not in bad for index, count in uses.items())
    ours, foreign = ProofResult(), ProofResult()
    # Our rows are proved separately, so that another program's rows cannot fail their proof.
    for (is_ours, _), group in groupby(
        enumerate(in_tree), lambda e: (e[1].is_ours, e[1].index - e[0])
    ):
        run = [leaf for _, leaf in group]
        hashes = [leaf.leaf_hash or b"" for leaf in run]
        if is_ours:
            await session.prove(session.tree, run[0].index, hashes, ours)
        elif findings.foreign_misses < _FOREIGN_MISSES:
            before = len(foreign.proven)
            await prove(session.tree, run[0].index, hashes, foreign, ProofEffort.LEAST)
            findings.foreign_misses = (
                0 if len(foreign.proven) > before else findings.foreign_misses + 1
            )
    findings.verified += len(indexes(ours.proven + foreign.proven))
    findings.bad |= indexes(ours.contradicted)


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
