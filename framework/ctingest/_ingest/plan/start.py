"""Turning `--from`, `--last` or `--since` into an index, for `run`, `gaps` and `follow`."""

from functools import partial

from ctingest._ingest.job import Job
from ctingest.notes.cutoffs import write_cutoff


async def requested_start(job: Job, log: str, stop: int) -> int | None:
    """Where the settings start a log whose range ends at `stop`, or None if they do not say.

    For `--since`, the source finds the index, with its `index_at`.
    """
    settings = job.context.settings
    if settings["since"]:
        return await job.logs.index_at(log, settings["since"])
    if settings["last"] is not None:
        return max(0, stop - int(settings["last"]))
    return None if settings["from"] is None else int(settings["from"])


async def record_cutoff(job: Job, log: str, index: int, time: float) -> None:
    """Record that a fetch starts at an index because all below it is older than a Unix time.

    Answers then cover that time, even if the log was quiet just then.
    """
    if index and job.sink.table is not None:
        write = partial(write_cutoff, await job.sink.notes(), log, index, time)
        await job.sink.call("record where a log starts", write)
