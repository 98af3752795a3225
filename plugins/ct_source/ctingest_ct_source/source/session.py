"""One process's state for one log: its client, its verified head, and finding a time's index."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import trio

from ctingest import Driver, Error
from ctingest.coverage import IndexSet
from ctingest.jobs import flush_interval
from ctingest_ct_source.model.entries import read_entry
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import LogClient, retries_for, retry
from ctingest_ct_source.net.http import FetchError
from ctingest_ct_source.proofs.head_verifier import HeadVerifier, UntrustedHead
from ctingest_ct_source.proofs.proof import ProofResult, SignedTree, indexes, prove
from ctingest_ct_source.protocols.downloader import DownloadHealth, LogApi

logger = logging.getLogger("ctingest.ct")

_ATTEMPTS_BEFORE_EVIDENCE = 5
_NO_PROOFS_PAUSE = 60.0


@dataclass
class Session:
    log: Log
    mode: str
    client: LogClient
    api: LogApi
    heads: HeadVerifier
    absent: IndexSet = field(default_factory=IndexSet.empty)
    """The entries of the zips that an archive lacks."""
    driver: Driver | None = None
    """Set on a worker."""
    is_archive: bool = False

    def __post_init__(self) -> None:
        self.health = DownloadHealth()
        self._began = trio.current_time()
        self._warned: set[str] = set()
        self._suspects = IndexSet.empty()
        self.has_proved = False
        self._no_proofs_until = 0.0
        self.stores_unproven = self.mode != "strict"
        self.needs_issuers = IndexSet.empty()
        """Entries that may not be stored with an issuer missing."""

    @property
    def tree(self) -> SignedTree:
        assert self.heads.tree is not None, "a session is used only after its first head"
        return self.heads.tree

    @property
    def has_proved_nothing(self) -> bool:
        """Whether this process asked for proofs of entries, and never got one."""
        return self._no_proofs_until > 0 and not self.has_proved

    def suspect(self, contradicted: IndexSet) -> None:
        """Record entries that contradicted the head. The driver tells later workers of them."""
        if self.driver:
            self.driver.tell(contradicted)
        else:
            self._suspects |= contradicted

    async def suspects_among(self, wanted: IndexSet) -> IndexSet:
        found: IndexSet = await self.driver.ask(wanted) if self.driver else self._suspects & wanted
        return found

    async def refresh(self, seconds: float, first: SignedTreeHead | None = None) -> SignedTreeHead:
        """Get the latest head and check it. `first` is one that was just fetched."""
        fetched, bad_heads = [first] if first else [], 0

        async def attempt() -> SignedTreeHead:
            nonlocal bad_heads
            head = fetched.pop() if fetched else await self.api.head()
            try:
                return (await self.heads.verify(head)).head
            except UntrustedHead as untrusted:
                bad_heads += 1
                # Two signed heads that conflict cannot be a transmission error.
                if bad_heads == _ATTEMPTS_BEFORE_EVIDENCE or (
                    self.log.key and len(untrusted.heads) > 1
                ):
                    raise await self.heads.record_misbehavior(untrusted) from None
                raise

        try:
            return await retry(attempt, seconds)
        except FetchError as error:
            if isinstance(error, UntrustedHead) and bad_heads > 1:
                raise await self.heads.record_misbehavior(error) from None
            raise error.as_error(self.log.url, "try again later") from None

    async def prove(
        self, tree: SignedTree, start: int, hashes: Sequence[bytes], result: ProofResult
    ) -> None:
        """Verify leaves that should be in the tree. A proof that is not served is retried."""
        retries = retries_for(self.client.proof_timeout)
        undecided = IndexSet.spanning(start, start + len(hashes))
        expects_no_proofs = trio.current_time() < self._no_proofs_until
        while True:
            found = ProofResult()
            for first, stop in undecided.spans():
                await prove(tree, first, hashes[first - start : stop - start], found)
            result.proven += found.proven
            result.contradicted += found.contradicted
            self.has_proved |= bool(found.proven)
            undecided -= indexes(found.proven + found.contradicted)
            if not undecided or expects_no_proofs:
                return
            if not await retries.wait_async():
                break
        if not self.has_proved:
            self._no_proofs_until = self.client.pause_proofs(_NO_PROOFS_PAUSE)

    async def index_at(self, milliseconds: int) -> int:
        """Bisect the log for an index such that all earlier entries are older than the time.

        Timestamps are not in order, but each entry is in the tree within the merge delay. So if one
        is older than the time by more than that delay, all before it are older than the time.
        """
        threshold = milliseconds - 1000 * self.log.assumed_merge_delay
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

    def flush_interval(self) -> float:
        return flush_interval(trio.current_time() - self._began)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s: %s", self.log.url, text)

    def warn_if_unauthenticated(self) -> None:
        if self.mode != "off" and not self.log.key:
            self.warn_once("its key is not known, so its head is unauthenticated; pass --log-list")

    async def _timestamp(self, index: int, head: SignedTreeHead) -> int:
        try:
            leaf = await self.api.leaf(index, head, self.client.retry_for)
        except FetchError as error:
            raise Error(
                f"{self.log.url}: cannot read entry {index} to find where a time begins: {error}",
                remedy=error.remedy or "try later, or use --from",
            ) from None
        return read_entry(leaf, b"").timestamp
