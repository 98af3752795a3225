"""Proving the stored rows of one log."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from ctingest import (
    Error,
    Progress,
    Span,
    counted,
)
from ctingest.coverage import IndexSet
from ctingest_ct_source.commands.verify_offline import WholeTree
from ctingest_ct_source.commands.verify_rows import CheckedWindow, Run, WindowCheck
from ctingest_ct_source.proofs.head_store import StoredHead
from ctingest_ct_source.proofs.proof import ProofEffort, ProofResult, indexes, prove
from ctingest_ct_source.source.session import Session

logger = logging.getLogger("ctingest.ct")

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


class LogCheck:
    """Proves the windows of one log in order, as they come from the workers."""

    def __init__(
        self,
        findings: LogFindings,
        proof: Session | StoredHead,
        columns: Sequence[str],
        deep: bool,
        progress: Progress,
    ) -> None:
        """A log that is offline for good is proved against its last stored head.

        That takes a copy from its first entry.
        """
        self.findings, self._proof, self._progress = findings, proof, progress
        if isinstance(proof, Session):
            proof.warn_if_unauthenticated()
            findings.size = size = proof.tree.head.size
        else:
            logger.info(
                "%s has closed, so it is checked against its last stored head", findings.url
            )
            findings.size, size = findings.held.bounds[1], proof.head.size
        self.reducer_for = partial(WindowCheck, proof.log, size, columns, deep)
        self._whole_tree = WholeTree(size)
        # Joined at the end, since joining for each window would cost more as they grow.
        self._bad: list[IndexSet] = []
        self._incomplete: list[IndexSet] = []
        self._foreign_misses = self._foreign_repeats = 0
        self._gives_proofs = False

    async def add(self, window: CheckedWindow) -> None:
        self._bad += filter(None, [window.bad])
        self._incomplete += filter(None, [window.incomplete])
        self._foreign_repeats += window.foreign_repeats
        self.findings.has_issuer_certificates |= window.has_issuer_certificates
        if isinstance(self._proof, Session):
            await self._prove(self._proof, window.runs)
        else:
            for run in window.runs:
                self._whole_tree.add(run)
        self._progress.done += window.rows

    def finish(self, error: Error | None) -> None:
        """Complete the findings, after the last window or a failure."""
        findings, proof, tree = self.findings, self._proof, self._whole_tree
        findings.bad, findings.error = IndexSet.union(self._bad), error
        findings.incomplete = IndexSet.union(self._incomplete)
        if error:
            return
        if self._foreign_repeats:
            repeats = counted(self._foreign_repeats, "key")
            logger.warning("%s: another program stored %s more than once", findings.url, repeats)
        if isinstance(proof, Session):
            proof.needs_issuers = findings.incomplete - findings.bad
        elif tree.root == proof.head.root:
            findings.verified = proof.head.size
        elif tree.root is not None and tree.is_all_ours:
            findings.bad |= IndexSet.spanning(0, proof.head.size)

    async def _prove(self, session: Session, runs: Sequence[Run]) -> None:
        ours, foreign = ProofResult(), ProofResult()
        for run in runs:
            if run.is_ours:
                await self._prove_ours(session, run, ours)
            elif self._foreign_misses < _FOREIGN_MISSES:
                before = len(foreign.proven)
                await prove(session.tree, run.start, run.hashes, foreign, ProofEffort.LEAST)
                self._foreign_misses = (
                    0 if len(foreign.proven) > before else self._foreign_misses + 1
                )
        self.findings.verified += len(indexes(ours.proven + foreign.proven))
        self._bad += filter(None, [indexes(ours.contradicted)])

    async def _prove_ours(self, session: Session, run: Run, result: ProofResult) -> None:
        tree, node = session.tree, (run.start, run.start + len(run.hashes))
        # With the worker's root the driver hashes nothing, and so keeps up with many workers.
        has_shortcut = run.root is not None and self._gives_proofs
        if has_shortcut and await tree.hash_of(node, run.hashes, ProofEffort.MOST) == run.root:
            result.proven.append(node)
        else:
            before = len(result.proven)
            await session.prove(tree, run.start, run.hashes, result)
            self._gives_proofs = len(result.proven) > before
