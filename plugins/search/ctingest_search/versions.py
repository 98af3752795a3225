"""The versions of a table, by which a series of searches sees the same rows while it grows."""

from ctingest import Bookmark, Error, Snapshot, UsageError
from ctingest.jobs import Job
from ctingest_search.index.manifest import Keys


def latest_version(job: Job) -> int | None:
    """That of the snapshot which was searched."""
    snapshot = job.main.latest
    return snapshot.version if snapshot.id else None


async def added_after(job: Job, version: int) -> Keys:
    table, latest = job.main, latest_version(job) or 0
    if version > latest:
        raise UsageError(f"{table.url} has no version {version}", remedy=f"give one up to {latest}")

    def read(snapshot: Snapshot = table.latest) -> Keys | None:
        changes = snapshot.changes_since(Bookmark(snapshot.id or "", version))
        return changes.added() if changes else {}

    if (found := await table.call("read its history", read)) is None:
        raise HistoryExpired(
            f"{table.url} no longer knows what was added after version {version}",
            remedy="give a later one",
        )
    return found


class HistoryExpired(Error):
    """A vacuum has deleted some commits, or their files."""
