"""Whether two tables hold the same history of a log, as far as their stored heads show."""

from collections.abc import Sequence

from ctingest import Error
from ctingest_ct_source.proofs.head_store import StoredHead
from ctingest_ct_source.proofs.proof import SignedTree, is_prefix


def compare_stored(
    ours: Sequence[StoredHead], theirs: Sequence[StoredHead], stop: int
) -> bool | None:
    """Whether they agree below an index, or None if only the log can tell. The largest is last."""
    roots = {each.head.size: each.head.root for each in ours}
    if any(roots.get(each.head.size, each.head.root) != each.head.root for each in theirs):
        return False
    one, other = ours[-1], theirs[-1]
    shared = max((size for size, _ in one.known & other.known), default=0)
    return True if shared >= min(stop, one.head.size, other.head.size) else None


async def compare_with_log(one: StoredHead, other: StoredHead, tree: SignedTree) -> bool:
    """Raises unless the log's present tree shows whether the two heads agree."""
    verdicts = {
        await is_prefix(each.head, tree) if each.head.size <= tree.head.size else None
        for each in (one, other)
    }
    if True not in verdicts or None in verdicts:
        sizes = f"its heads of sizes {one.head.size} and {other.head.size}"
        raise Error(f"{one.log.url} does not prove {sizes} consistent", remedy="try later")
    return False not in verdicts
