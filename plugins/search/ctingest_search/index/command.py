"""`ctingest index`, and the maintainer through which `follow` and `optimize` keep the index."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress

import trio

from ctingest import Context, Error, Folder, Report, UsageError, byte_size, counted
from ctingest.coverage import count_keys
from ctingest.jobs import Job, interruptible, open_job
from ctingest_search.index.columns import IndexedColumns
from ctingest_search.index.manifest import FOLDER, NAME
from ctingest_search.index.update import Update, locked
from ctingest_search.results import IndexResult

logger = logging.getLogger("ctingest.search")


class IndexMaintainer:
    async def update(
        self, job: Job, check_cancelled: Callable[[], None], incremental: bool
    ) -> None:
        """Update the index, if there is one. A follower does not wait for another command."""
        folder = job.sink.require_table("the index").folder(FOLDER)
        if not await job.sink.call("read its index", lambda: _exists(folder)):
            return
        with ExitStack() as stack:
            lock = folder.lock() if incremental else locked(folder, check_cancelled)
            is_locked = await trio.to_thread.run_sync(stack.enter_context, lock)
            # It may have been dropped meanwhile.
            if is_locked and await job.sink.call("read its index", lambda: _exists(folder)):
                table, columns = await job.sink.snapshot(), IndexedColumns.of(job)
                await job.sink.call(
                    "update its index",
                    lambda: Update(table, folder, columns, check_cancelled, incremental).run(),
                )


async def run(context: Context, *, drop: bool) -> Report[IndexResult]:
    async with open_job(context) as job:
        folder = job.sink.require_table("the index").folder(FOLDER)
        if not await job.sink.exists():
            raise Error(f"there is no table at {job.sink.url}", remedy="check --table")

        async def work(check_cancelled: Callable[[], None]) -> IndexResult:
            with ExitStack() as stack:
                await trio.to_thread.run_sync(stack.enter_context, locked(folder, check_cancelled))
                if drop:
                    return await job.sink.call("delete its index", lambda: _drop(folder))
                return await _build(job, folder, check_cancelled)

        return Report(await interruptible(work))


async def _build(job: Job, folder: Folder, check_cancelled: Callable[[], None]) -> IndexResult:
    stored, columns = count_keys(await job.sink.coverage()), IndexedColumns.of(job)
    if not columns.origins:
        cause = f"{job.sink.url} has no column that can be indexed"
        raise UsageError(cause, remedy="use a table that was created with more --columns")

    def build() -> IndexResult:
        update = Update(job.sink.latest, folder, columns, check_cancelled)
        update.run(checks_bytes=True)
        rows, size = count_keys(update.keys), sum(folder.sizes().values())
        return IndexResult(
            update.added, rows, stored - rows, size, len(update.segments), [*columns.origins]
        )

    result = await job.sink.call("update its index", build)
    logger.info(
        "Indexed %s; the index has %s in %s, by %s",
        counted(result.added, "new row"),
        counted(result.rows, "row"),
        byte_size(result.bytes),
        ", ".join(result.columns),
    )
    if result.unindexed:
        text = "Searches scan %s in files that repeat a key; `ctingest optimize` ends that"
        logger.info(text, counted(result.unindexed, "row"))
    return result


def _drop(folder: Folder) -> IndexResult:
    sizes = folder.sizes()
    folder.delete([NAME])  # first, so that a kill leaves no index
    folder.delete(sizes)
    logger.info(
        "%s",
        f"Deleted the index ({byte_size(sum(sizes.values()))})" if sizes else "There is no index",
    )
    return IndexResult()


def _exists(folder: Folder) -> bool:
    with suppress(FileNotFoundError):
        folder.read(NAME)
        return True
    return False
