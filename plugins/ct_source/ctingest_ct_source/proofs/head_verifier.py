"""Verifying a log's signed tree heads: their signatures, and their consistency with each other."""

import logging
import math
from collections.abc import Callable

import trio

from ctingest import Error, FatalError
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import retries_for
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs.head_store import HeadStore, StoredHead
from ctingest_ct_source.proofs.proof import SignedTree, is_prefix

logger = logging.getLogger("ctingest.ct")

# Heads that the log has not yet proved consistent are retried, but only the oldest, which the
# first rows were proved against, and the newest few.
_NEWEST_UNCONFIRMED_HEADS = 3
_STORE_INTERVAL = 30.0
_EARLIER_HEADS = 64
_TRY_OR_COPY = "try later, or if the log was replaced on purpose, copy it into a new table"


class UntrustedHead(FetchError):
    """A head that failed verification. It is fetched again before evidence is recorded."""

    def __init__(self, finding: str, *heads: SignedTreeHead) -> None:
        super().__init__(FetchErrorKind.REJECTED, finding)
        self.heads = heads


class HeadVerifier:
    """Holds the largest head that has passed the checks, and the tree under it."""

    def __init__(
        self,
        log: Log,
        mode: str,
        store: HeadStore,
        stored: list[StoredHead],
        tree_of: Callable[[SignedTreeHead], SignedTree],
        proof_timeout: float,
    ) -> None:
        self.tree: SignedTree | None = None
        self._log, self._mode, self._store, self._tree_of = log, mode, store, tree_of
        self._stored = stored
        self._of_other_keys = [k for k in stored if log.key and not k.head.is_signed_by(log.key)]
        self._unconfirmed = [k.head for k in stored if k not in self._of_other_keys]
        self.signed_at = 0.0
        """The Unix time of the newest head that has passed the checks."""
        self._proof_timeout = proof_timeout
        self._created: list[StoredHead] = []
        self._storing = trio.Lock()
        self._stored_at = -math.inf

    async def verify(self, head: SignedTreeHead) -> SignedTree:
        """Check a head that was just served. One smaller than the best so far is only stale."""
        checking = self._mode != "off"
        if checking and self._log.key and not head.is_signed_by(self._log.key):
            raise UntrustedHead("its head's signature does not match the log's key", head)
        heads = [*([self.tree.head] if self.tree else []), head, *self._unconfirmed]
        largest = max(heads, key=lambda each: each.size)
        tree = self.tree if self.tree and self.tree.head is largest else self._tree_of(largest)
        others = {(each.size, each.root): each for each in heads if each is not largest}
        unconfirmed = [
            old
            for old in others.values()
            if checking and not await self._check_earlier_head(old, tree)
        ]
        if self.tree is None and head in unconfirmed:
            # If only one replica were stale, the log could still prove the two heads consistent.
            cause = f"{self._log.url} has shrunk from {largest.size} to {head.size}, and will not"
            raise Error(f"{cause} prove that it is the same log", remedy=_TRY_OR_COPY)
        while self._of_other_keys:
            await self._check_other_key(self._of_other_keys[-1], tree)
            self._of_other_keys.pop()
        unconfirmed.sort(key=lambda each: each.size)
        oldest, later = unconfirmed[:1], unconfirmed[1:]
        self.tree, self._unconfirmed = tree, oldest + later[-_NEWEST_UNCONFIRMED_HEADS:]
        self.signed_at = max(self.signed_at, head.timestamp(self._log.key) / 1000)
        return tree

    async def record_misbehavior(self, untrusted: UntrustedHead) -> Error:
        place = await self._store_evidence(str(untrusted), *untrusted.heads)
        remedy = "check the key in the log list"
        if len(untrusted.heads) > 1:
            remedy = (
                "if the log was replaced on purpose, copy it into a new table and keep this one "
                "for the earlier entries"
            )
        return FatalError(
            f"{self._log.url} is stopped: {untrusted} (the evidence is in {place})",
            remedy=untrusted.remedy or f"report it to the operator, or {remedy}",
        )

    async def store(self, *, final: bool = False) -> None:
        """Store the head that rows are proved against: first, periodically, and at the end."""
        async with self._storing:
            age = trio.current_time() - self._stored_at
            due = age < math.inf if final else age > _STORE_INTERVAL
            # The head of a log that has closed shows later, when it is offline, that it is whole.
            due |= final and self._log.is_read_only and bool(self._stored)
            if self.tree is None or self._mode == "off" or not due:
                return
            head = self.tree.head
            extends = self._earlier_heads(head)
            same = (k for k in self._stored if (k.log, k.head.root) == (self._log, head.root))
            current = [k for k in same if not k.proved_nothing and k.extends >= extends][:1]
            if current and age == math.inf and not final:
                # It may be main's, and a staging table needs a head of its own.
                first = current[0]
                current = [await self._store.store(first.log, first.head, extends=first.extends)]
            if not current:
                current = [await self._store.store(self._log, head, extends=extends)]
                # Rows may have been proved under an earlier head, which this one now stands for.
                if all(k.proved_nothing for k in self._stored):
                    self._created += current
            needed = [k for k in self._stored if k.head in self._unconfirmed] + current
            await self._store.delete({k.name for k in self._stored} - {k.name for k in needed})
            self._stored, self._stored_at = needed, trio.current_time()

    def _earlier_heads(self, head: SignedTreeHead) -> frozenset[tuple[int, bytes]]:
        """With these, a merge can often compare two tables without asking the log."""
        if self._unconfirmed:
            return frozenset()
        earlier = {each for stored in self._stored for each in stored.known} - {
            (head.size, head.root)
        }
        return frozenset(sorted(earlier)[-_EARLIER_HEADS:])

    async def mark_as_unproved(self) -> None:
        """Record that the log proved no entry under an unauthenticated head of this process."""
        for each in self._created:
            if each in self._stored and not each.log.key:
                await self._store.store(
                    each.log, each.head, proved_nothing=True, extends=each.extends
                )
                await self._store.delete({each.name})

    async def _check_earlier_head(self, old: SignedTreeHead, tree: SignedTree) -> bool:
        """Like `_is_proved_consistent`, but a missing proof is a warning, or in strict an error."""
        if await self._is_proved_consistent(old, tree):
            return True
        cause = f"{self._log.url}: it will not prove {_sizes(old, tree)} consistent"
        if self._mode == "strict":
            raise Error(cause, remedy="try later, or use --verify auto")
        if self._proof_timeout or self.tree is None:
            self._proof_timeout = 0  # so that a follower neither waits nor warns at each poll
            logger.warning("%s; continuing with the larger", cause)
        return False

    async def _check_other_key(self, old: StoredHead, tree: SignedTree) -> None:
        """Require the tree to extend a stored head that the current key did not sign."""
        url, is_larger = self._log.url, old.head.size > tree.head.size
        if not is_larger and await self._is_proved_consistent(old.head, tree):
            logger.warning("%s has a new key; its tree is consistent with the stored head", url)
        elif old.proved_nothing and not old.log.key:
            # Anyone could have made that head, and no row depends on it.
            finding = "its key did not sign the head that was stored earlier"
            place = await self._store_evidence(finding, old.head, tree.head)
            logger.warning("%s: %s (see %s); run `ctingest verify`", url, finding, place)
        elif is_larger:
            finding = "its key did not sign the stored head, and its tree is too small to extend it"
            untrusted = UntrustedHead(finding, old.head, tree.head)
            untrusted.remedy = _TRY_OR_COPY
            raise untrusted
        else:
            cause = f"{url} has a new key, and will not prove {_sizes(old.head, tree)} consistent"
            raise Error(cause, remedy=_TRY_OR_COPY)

    async def _is_proved_consistent(self, old: SignedTreeHead, tree: SignedTree) -> bool:
        """False if the log gives no proof. Raises if the heads contradict each other."""
        retries = retries_for(self._proof_timeout)
        while (is_consistent := await is_prefix(old, tree)) is None:
            if not await retries.wait_async():
                return False
        if not is_consistent:
            raise UntrustedHead(f"{_sizes(old, tree)} cannot both be true", old, tree.head)
        return True

    async def _store_evidence(self, finding: str, *heads: SignedTreeHead) -> str:
        keys = [each.log.key for each in self._of_other_keys if each.log.key]
        return await self._store.store_evidence(self._log, finding, heads, keys)


def _sizes(old: SignedTreeHead, tree: SignedTree) -> str:
    return f"its heads of sizes {old.size} and {tree.head.size}"
