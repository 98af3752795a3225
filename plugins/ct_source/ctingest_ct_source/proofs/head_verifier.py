"""Deciding which head of a log to believe."""

import logging
import math
from collections.abc import Callable

import trio

from ctingest import Error, FatalError
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.model.tree_head import SignedTreeHead
from ctingest_ct_source.net.client import Retries
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.proofs.head_store import HeadStore, StoredHead
from ctingest_ct_source.proofs.proof import SignedTree, is_prefix

logger = logging.getLogger("ctingest.ct")

# Of heads that could never be shown consistent, we keep trying the newest few.
_MOST_KEPT = 4
_KEPT_EVERY = 30.0


class UntrustedHead(FetchError):
    """A head that must not be believed. It is asked for again before the log is accused."""

    def __init__(self, finding: str, *heads: SignedTreeHead) -> None:
        super().__init__(FetchErrorKind.REJECTED, finding)
        self.heads = heads


class HeadVerifier:
    """Holds the largest head that has passed the checks, and the tree under it."""

    def __init__(
        self,
        log: Log,
        mode: str,
        keeper: HeadStore,
        kept: list[StoredHead],
        tree_of: Callable[[SignedTreeHead], SignedTree],
        patience: float,
    ) -> None:
        self.tree: SignedTree | None = None
        self._log, self._mode, self._keeper, self._tree_of = log, mode, keeper, tree_of
        self._kept = kept
        # A head that was kept before the key was known counts only if the key bears it out.
        self._unsettled = [k.head for k in kept if not log.key or k.head.is_signed_by(log.key)]
        self._patience = patience
        self._keeping = trio.Lock()
        self._kept_at = -math.inf

    async def verify(self, head: SignedTreeHead) -> SignedTree:
        """Check a head that was just served. One smaller than the best so far is only stale."""
        checking = self._mode != "off"
        if checking and self._log.key and not head.is_signed_by(self._log.key):
            raise UntrustedHead("its head's signature does not hold under the log's key", head)
        heads = [*([self.tree.head] if self.tree else []), head, *self._unsettled]
        largest = max(heads, key=lambda each: each.size)
        tree = self.tree if self.tree and self.tree.head is largest else self._tree_of(largest)
        others = {(each.size, each.root): each for each in heads if each is not largest}
        unsettled = [
            old for old in others.values() if checking and not await self._agree(old, tree)
        ]
        self.tree, self._unsettled = tree, sorted(unsettled, key=lambda h: h.size)[-_MOST_KEPT:]
        return tree

    async def record_misbehavior(self, distrust: UntrustedHead) -> Error:
        place = await self._keeper.keep_evidence(self._log, str(distrust), *distrust.heads)
        remedy = "check the key in the log list"
        if len(distrust.heads) > 1:
            remedy = (
                f"if the log was reset on purpose, use a new table or delete {self._keeper.place}"
            )
        return FatalError(
            f"{self._log.url} is stopped: {distrust}; the evidence is in {place}, so report it to "
            f"the operator, or {remedy}"
        )

    async def keep(self, *, at_last: bool = False) -> None:
        """Store the head that rows are being proved against: at once, now and then, and at last."""
        async with self._keeping:
            age = trio.current_time() - self._kept_at
            due = age < math.inf if at_last else age > _KEPT_EVERY
            if self.tree is None or self._mode == "off" or not due:
                return
            head = self.tree.head
            current = [k for k in self._kept if (k.log, k.head.root) == (self._log, head.root)]
            current = current[:1] or [await self._keeper.keep(self._log, head)]
            needed = [k for k in self._kept if k.head in self._unsettled] + current
            await self._keeper.forget({k.name for k in self._kept} - {k.name for k in needed})
            self._kept, self._kept_at = needed, trio.current_time()

    async def _agree(self, old: SignedTreeHead, tree: SignedTree) -> bool:
        """True if the tree extends the old head, False if that cannot be told."""
        sizes = f"its heads of sizes {old.size} and {tree.head.size}"
        patience = Retries(self._patience)
        try:
            while (agrees := await is_prefix(old, tree)) is None:
                await patience.wait(
                    FetchError(FetchErrorKind.ABSENT, f"it will not prove {sizes} consistent")
                )
        except FetchError as failure:
            if self._mode == "strict":
                raise Error(
                    f"{self._log.url}: {failure}; try later, or use --verify auto"
                ) from None
            if self._patience or self.tree is None:
                self._patience = 0  # so that a follower neither waits nor warns at each poll
                logger.warning("%s: %s; going on with the larger", self._log.url, failure)
            return False
        if not agrees:
            raise UntrustedHead(f"{sizes} cannot both be true", old, tree.head)
        return True
