"""All that one process knows of one log while it works on it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from ctingest import Driver, Error
from ctingest.coverage import IndexSet
from ctingest_ct_source.model.entries import read_entry
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient, Retries
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs.head_verifier import HeadVerifier, UntrustedHead
from ctingest_ct_source.proofs.proof import ProofResult, SignedTree, indexes, prove
from ctingest_ct_source.protocols.downloader import Health, LogApi

logger = logging.getLogger("ctingest.ct")

_ACCUSATIONS = 5
_REST_FROM_PROOFS = 60.0


@dataclass
class Session:
    log: Log
    mode: str
    client: LogClient
    pages: LogApi
    trust: HeadVerifier
    absent: IndexSet = field(default_factory=IndexSet.spanning)
    """What an archive is known to lack."""
    driver: Driver | None = None
    """Set on a worker."""

    def __post_init__(self) -> None:
        self.health = Health()
        self._began = trio.current_time()
        self._warned: set[str] = set()
        self._suspects = IndexSet.spanning()
        self._ever_proved = False
        self._no_proofs_until = 0.0
        self.stores_unproven = self.mode != "strict"

    @property
    def tree(self) -> SignedTree:
        assert self.trust.tree is not None, "a session is handed out only after its first head"
        return self.trust.tree

    def suspect(self, contradicted: IndexSet) -> None:
        """The driver remembers these, since another worker may come to fetch them again."""
        if self.driver:
            self.driver.tell(contradicted)
        else:
            self._suspects |= contradicted

    async def suspects_among(self, wanted: IndexSet) -> IndexSet:
        found: IndexSet = await self.driver.ask(wanted) if self.driver else self._suspects & wanted
        return found

    async def refresh(self, seconds: float, first: SignedTreeHead | None = None) -> SignedTreeHead:
        """Get the latest head and check it. `first` is one that was just fetched."""
        fetched, sightings = [first] if first else [], 0

        async def attempt() -> SignedTreeHead:
            nonlocal sightings
            head = fetched.pop() if fetched else await self.pages.head()
            try:
                return (await self.trust.verify(head)).head
            except UntrustedHead as distrust:
                sightings += 1
                # Two signed heads that conflict cannot be an accident on the way.
                if sightings == _ACCUSATIONS or (self.log.key and len(distrust.heads) > 1):
                    raise await self.trust.record_misbehavior(distrust) from None
                raise

        try:
            return await self.client.retry(attempt, seconds)
        except FetchError as failure:
            if isinstance(failure, UntrustedHead) and sightings > 1:
                raise await self.trust.record_misbehavior(failure) from None
            raise Error(f"{self.log.url} is down: {failure}; try again later") from None

    async def prove(
        self, tree: SignedTree, start: int, hashes: Sequence[bytes], verdict: ProofResult
    ) -> None:
        """Judge leaves that ought to be right. "Could not prove" is said only after some tries."""
        patience = Retries(self.client.proof_patience)
        undecided = IndexSet.spanning(start, start + len(hashes))
        hopeless = trio.current_time() < self._no_proofs_until
        with suppress(FetchError):
            while True:
                found = ProofResult()
                for first, stop in undecided.spans():
                    await prove(tree, first, hashes[first - start : stop - start], found)
                verdict.proven += found.proven
                verdict.contradicted += found.contradicted
                self._ever_proved |= bool(found.proven)
                undecided -= indexes(found.proven + found.contradicted)
                if not undecided or hopeless:
                    return
                await patience.wait(FetchError(FetchErrorKind.ABSENT, "no proof"))
        if not self._ever_proved:
            self._no_proofs_until = self.client.rest(_REST_FROM_PROOFS)

    async def index_at(self, milliseconds: int) -> int:
        """An index below which no entry is that recent.

        Timestamps are not in order, but each entry is in the tree within the merge delay. So if one
        is older than the time by more than that delay, all before it are older than the time.
        """
        delay = self.log.merge_delay
        threshold = milliseconds - 1000 * (
            (60 if self.log.tiled else 86_400) if delay is None else delay
        )
        head = self.tree.head
        for low, high in (IndexSet.spanning(0, head.size) - self.absent).spans():
            end = high
            while low < high:
                middle = (low + high) // 2
                if await self._timestamp(middle, head) < threshold:
                    low = middle + 1
                else:
                    high = middle
            if low < end:
                return low
        return head.size

    def patience(self) -> float:
        """How long pages may wait for a proof: longer as the run goes on, to spare the log."""
        return min(max((trio.current_time() - self._began) / 10, 1), 300)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s: %s", self.log.url, text)

    def warn_if_unauthenticated(self) -> None:
        if self.mode != "off" and not self.log.key:
            self.warn_once("its key is not known, so its head is unauthenticated; pass --log-list")

    async def _timestamp(self, index: int, head: SignedTreeHead) -> int:
        try:
            leaf = await self.pages.leaf(index, head, self.client.retry_for)
        except FetchError as failure:
            raise Error(
                f"{self.log.url}: cannot read entry {index} to find --since: {failure}; try later, "
                "or use --from"
            ) from None
        return read_entry(leaf, b"").timestamp
