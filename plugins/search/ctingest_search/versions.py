"""The versions of a table, by which a series of searches sees the same rows while it grows."""

from ctingest import Error, SupportsHistory, UsageError
from ctingest.coverage import unite
from ctingest.jobs import Job
from ctingest_search.index.manifest import Keys


async def latest_version(job: Job) -> int | None:
    """As of the last `coverage`."""
    if not (table := job.sinks[-1]).supports(SupportsHistory):
        return None
    read = table.require_support(SupportsHistory).latest_version
    found = await table.call("give its version", read)
    return found[1] if found else None


async def added_after(job: Job, version: int) -> Keys:
    table, latest = job.sinks[-1], await latest_version(job) or 0
    history = table.require_support(SupportsHistory)
    if version > latest:
        raise UsageError(f"{table.url} has no version {version}", remedy=f"give one up to {latest}")

    def read() -> Keys | None:
        added = []
        for number in range(version + 1, latest + 1):
            if (keys := history.added_in(number, lambda partition: True)) is None:
                return None
            added.append(keys)
        return unite(*added)

    if (found := await table.call("read its history", read)) is None:
        raise HistoryExpired(
            f"{table.url} no longer knows what was added after version {version}",
            remedy="give a later one",
        )
    return found


class HistoryExpired(Error):
    """A vacuum has deleted some commits, or their files."""
