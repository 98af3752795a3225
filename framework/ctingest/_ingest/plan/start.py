"""Where `--since`, `--last` and `--from` become an index, for `run`, `gaps` and `follow`."""

from ctingest._ingest.job import Job


async def requested_start(job: Job, log: str, end: int) -> int | None:
    """The index at which the user has asked to start, if any. `--last` counts back from `end`."""
    settings = job.context.settings
    if settings["since"]:
        return await job.logs.index_at(log, settings["since"])
    if settings["last"] is not None:
        return max(0, end - int(settings["last"]))
    return None if settings["from"] is None else int(settings["from"])
