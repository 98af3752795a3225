"""Estimating the disk space that a run needs."""

from ctingest._base.console import logger
from ctingest._base.text import byte_size, counted
from ctingest._contracts.hints import SourceHints, hints_of
from ctingest._ingest.job import Job


async def report_disk_space(job: Job, entries: int) -> None:
    """By the sink's own rows if it has enough, and else by what the source expects."""
    handle, source = job.sink, hints_of(job.source, SourceHints)
    if not entries or handle.table is None or handle.projection.filter:
        return
    per_row, free = await handle.call("check its disk", handle.table.disk_usage)
    if per_row is None:
        with job.source_guard.calling("bytes_per_row()"):
            per_row = source.bytes_per_row(handle.projection.schema.names)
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
