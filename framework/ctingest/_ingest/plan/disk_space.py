"""Estimating the disk space that a run needs."""

from ctingest._base.console import logger
from ctingest._base.text import byte_size, counted
from ctingest._contracts.hints import SourceHints, hints_of
from ctingest._ingest.job import Job
from ctingest.coverage import Keys


async def report_disk_space(job: Job, wanted: Keys) -> None:
    """Estimate from the sink's own rows if it has enough, and else from the source's hint.

    A run stores each log apart, so it needs the whole space even if `optimize` later frees most.
    """
    handle, source = job.sink, hints_of(job.source, SourceHints)
    entries = sum(map(len, wanted.values()))
    if not entries or handle.table is None or handle.projection.filter:
        return
    columns = handle.projection.schema.names
    per_row, free = await handle.call("check its disk", handle.table.disk_usage)
    if per_row is None:
        with job.source_guard.calling("bytes_per_row()"):
            per_row = source.bytes_per_row(columns)
    if per_row is None:
        return
    needed = entries * per_row
    estimate = f"{counted(entries)} will take about {byte_size(needed)}"
    if free is not None and needed > free:
        logger.warning(
            "%s, but the disk of %s has only %s free; fetch fewer, or choose fewer --columns for "
            "a new table",
            *(estimate, handle.url, byte_size(free)),
        )
    else:
        logger.info("%s", estimate)
    if sum(map(bool, wanted.values())) == 1:
        return
    with job.source_guard.calling("bytes_per_shared_row()"):
        shared = source.bytes_per_shared_row(columns)
    if shared is not None and shared < per_row:
        logger.info(
            "If the logs have copies of the same entries, `ctingest optimize` then shrinks them to "
            "as little as %s",
            byte_size(entries * shared),
        )
