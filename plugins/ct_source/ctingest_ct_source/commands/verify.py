"""`ctingest verify`: prove the stored rows against each log's head, and mend those that fail."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import trio

from ctingest import Context, Error, Progress, Report, Settings, Span, UsageError, counted
from ctingest.coverage import IndexSet
from ctingest.jobs import Job, cut, open_job
from ctingest_ct_source.commands.verify_rows import COLUMNS, StoredLeaf, stored_leaves
from ctingest_ct_source.proofs.proof import Effort, ProofResult, indexes, prove
from ctingest_ct_source.source.connection import CTConnection
from ctingest_ct_source.source.session import Session

logger = logging.getLogger("ctingest.ct")

_WINDOW = 1 << 16
_LOGS_AT_ONCE = 4
# Another program's rows mostly cannot match, and asking about each would flood the log.
_FOREIGN_MISSES = 16


@dataclass
class Audit:
    """The findings on one log, in rows. A repeated key counts once."""

    url: str
    held: IndexSet
    verified: int = 0
    bad: IndexSet = field(default_factory=IndexSet.spanning)
    repaired: IndexSet = field(default_factory=IndexSet.spanning)
    size: int = 0
    error: str | None = None
    foreign_misses: int = 0
    foreign_repeats: int = 0

    @property
    def unverified(self) -> int:
        return len(self.held) - self.verified - len(self.bad)

    def lines(self) -> Iterator[str]:
        counts = (
            f"{self.verified:,} verified, {self.unverified:,} unverified, {len(self.bad):,} bad"
        )
        start, stop = self.held.bounds if self.held else (0, 0)
        holes = stop - start - len(self.held)
        yield f"{Span(self.url, start, stop)}: {counts}" + f"; {holes:,} not stored" * bool(holes)
        yield from (f"  bad       [{a}, {b})" for a, b in self.bad.spans())
        yield from (f"  repaired  [{a}, {b})" for a, b in self.repaired.spans())


def run(context: Context) -> Report:
    settings = context.settings
    if settings["verify"] == "off":  # which a config file may say for the sake of `run`
        context = replace(
            context, settings=Settings({**settings, "verify": "auto"}, settings.given)
        )
    audits = trio.run(_verify, context)
    bad, unverified = sum(len(a.bad) for a in audits), sum(a.unverified for a in audits)
    data = {
        "verified": sum(audit.verified for audit in audits),
        "unverified": unverified,
        "bad": _as_json((audit.url, audit.bad) for audit in audits),
        "repaired": _as_json((audit.url, audit.repaired) for audit in audits),
    }
    failures = [audit.error for audit in audits if audit.error]
    if bad:
        remedy = "try again later" if settings["repair"] else "--repair fetches them again"
        failures.append(f"{counted(bad, 'row')} of the table and the log disagree; {remedy}")
    elif unverified and settings["verify"] == "strict" and not failures:
        failures.append(
            f"{counted(unverified, 'row')} could not be proved; try later, or drop strict"
        )
    for failure in failures[:-1]:
        logger.error("%s", failure)
    lines = (line for audit in audits for line in audit.lines())
    return Report(data, lines, failures[-1] if failures else None)


def _as_json(found: Iterator[tuple[str, IndexSet]]) -> Iterator[dict[str, object]]:
    return (
        {"source_url": url, "start": a, "stop": b} for url, each in found for a, b in each.spans()
    )


async def _verify(context: Context) -> list[Audit]:
    async with open_job(context) as job:
        if not isinstance(connection := job.connection, CTConnection):
            raise UsageError("verify works on CT logs alone; leave the other source's plugin out")
        job.sink.require("read", *["replace"] * context.settings["repair"])
        named = await connection.select(context.settings["log"])
        # Before any head is asked for, so that the head covers these rows.
        held = await job.sink.coverage()
        audits = [Audit(url, held[url]) for url in sorted(set(named) or held) if url in held]
        if not audits:
            raise Error(f"{job.sink.url} has no rows to verify; check --table and --log")
        limit = trio.CapacityLimiter(_LOGS_AT_ONCE)

        async def audit_one(audit: Audit) -> None:
            async with limit:
                try:
                    session = await connection.session(audit.url)
                    session.stores_unproven = False  # a repair must not make things worse
                    await _audit(job, session, audit, progress)
                except Error as error:
                    audit.error = str(error)

        with Progress("Verifying", sum(len(audit.held) for audit in audits)) as progress:
            async with trio.open_nursery() as nursery:
                for audit in audits:
                    nursery.start_soon(audit_one, audit)
        if context.settings["repair"] and any(audit.bad for audit in audits):
            await _repair(job, audits)
    return audits


async def _audit(job: Job, session: Session, audit: Audit, progress: Progress) -> None:
    session.warn_if_unauthenticated()
    audit.size, deep = session.tree.head.size, job.context.settings["deep"]
    for spans in cut(audit.url, audit.held, _WINDOW):
        window = Span(audit.url, spans[0].start, spans[-1].stop)
        expected = IndexSet.spanning(window.start, window.stop) & audit.held
        found: list[StoredLeaf] = []
        async for rows in job.sink.read(window, None if deep else COLUMNS):
            found += stored_leaves(
                session.log, rows.filter(expected.holds(rows["cert_index"])), deep=deep
            )
        # The table's metadata vouches for these, and no row is there.
        audit.bad |= expected - IndexSet.of([claim.index for claim in found])
        await _judge(session, audit, sorted(found, key=lambda claim: claim.index))
        progress.done += len(expected)
    if audit.foreign_repeats:
        repeats = counted(audit.foreign_repeats, "key")
        logger.warning("%s: another program stored %s more than once", audit.url, repeats)


async def _judge(session: Session, audit: Audit, found: Sequence[StoredLeaf]) -> None:
    uses = Counter(claim.index for claim in found)
    whole = [claim for claim in found if claim.leaf_hash and uses[claim.index] == 1]
    sound = [claim for claim in whole if 0 <= claim.index < audit.size]
    # A head can be stale, so it alone does not condemn a row that lies past it.
    fine = {c.index for c in whole if 0 <= c.index < audit.size or not c.was_moved}
    bad = {claim.index for claim in found if claim.is_ours} - fine
    audit.bad |= IndexSet.of(list(bad))
    audit.foreign_repeats += sum(count > 1 and index not in bad for index, count in uses.items())
    ours, foreign = ProofResult(), ProofResult()
    # Runs of our rows are proved apart from other rows, which so cannot spoil their proof.
    for (is_ours, _), group in groupby(
        enumerate(sound), lambda e: (e[1].is_ours, e[1].index - e[0])
    ):
        run = [claim for _, claim in group]
        hashes = [claim.leaf_hash or b"" for claim in run]
        if is_ours:
            await session.prove(session.tree, run[0].index, hashes, ours)
        elif audit.foreign_misses < _FOREIGN_MISSES:
            before = len(foreign.proven)
            await prove(session.tree, run[0].index, hashes, foreign, Effort.LEAST)
            audit.foreign_misses = 0 if len(foreign.proven) > before else audit.foreign_misses + 1
    audit.verified += len(indexes(ours.proven + foreign.proven))
    audit.bad |= indexes(ours.contradicted)


async def _repair(job: Job, audits: Sequence[Audit]) -> None:
    in_tree = {audit.url: audit.bad & IndexSet.spanning(0, audit.size) for audit in audits}
    beyond = {audit.url: audit.bad - in_tree[audit.url] for audit in audits}
    tally = await job.replace(in_tree, drop=beyond)
    for audit in audits:
        still = tally.outstanding.get(audit.url, IndexSet.spanning())
        audit.repaired, audit.bad = audit.bad - still, still
        audit.held -= beyond[audit.url]
        audit.verified += tally.verified[audit.url]
    for item in tally.missing()[:10]:
        logger.warning("%s could not be fetched again: %s", item.span, item.reason)
