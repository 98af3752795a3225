"""`ctingest index`, and the consumer through which `follow` and `optimize` keep the index."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import trio

from ctingest import (
    Backoff,
    Check,
    Consumer,
    Context,
    DiskPlan,
    Error,
    Folder,
    Report,
    Snapshot,
    UsageError,
    byte_size,
    counted,
)
from ctingest.coverage import count_keys
from ctingest.jobs import Job, command_line, interruptible, open_job
from ctingest_search.index.check import check_index
from ctingest_search.index.columns import IndexedColumns
from ctingest_search.index.manifest import FOLDER, NAME
from ctingest_search.index.update import Update, locked
from ctingest_search.results import IndexResult

logger = logging.getLogger("ctingest.search")

_SECONDS_BETWEEN_UPDATES = 10.0
# For a row's names and its TBS hash, and for its other hashes and its serial number.
_BYTES_FOR_NAMES, _BYTES_FOR_HASHES = 11, 11


class IndexConsumer(Consumer):
    """Updates the index if it exists, or `creates` it. A follower does only the cheap work."""

    name = "the index"
    backoff = Backoff(_SECONDS_BETWEEN_UPDATES, _SECONDS_BETWEEN_UPDATES)

    def __init__(self, *, incremental: bool, creates: bool = False) -> None:
        self._creates = creates
        self._incremental, self._is_first = incremental, True

    async def wait_until_due(self) -> None:
        while True:
            await trio.sleep(0 if self._is_first else _SECONDS_BETWEEN_UPDATES)
            self._is_first = False
            if await self._is_wanted():
                return

    async def catch_up(self, snapshot: Snapshot) -> None:
        if snapshot.id is None or not await self._is_wanted():
            return
        host, check_cancelled = self.host, self.host.check_cancelled
        folder = host.table.require_table("the index").folder(FOLDER)
        with ExitStack() as stack:
            # A follower does not wait for another command.
            lock = folder.lock() if self._incremental else locked(folder, check_cancelled)
            if await trio.to_thread.run_sync(stack.enter_context, lock) and await self._is_wanted():
                # That command may have indexed a later version.
                latest, columns = await host.load_snapshot(), IndexedColumns.of(host.job)
                make = partial(Update, latest, folder, columns, check_cancelled, self._incremental)
                await host.table.call("update its index", lambda: make().run())

    async def checks(self, job: Job) -> list[Check]:
        if job.staging or job.sink.table is None or not await job.sink.exists():
            return []
        is_running = await job.has_follower()
        snapshot, folder = job.sink.latest, job.sink.table.folder(FOLDER)
        if self._creates and not await job.sink.call("read its index", partial(_exists, folder)):
            return [Check("index", True, "the follower will build it")]
        mend = command_line(job.context, "index")
        check = partial(check_index, snapshot, folder, mend, is_followed=is_running)
        return [await job.sink.call("read its index", check)]

    async def plan_disk(self, job: Job, plan: DiskPlan) -> DiskPlan:
        if job.staging or job.sink.table is None:
            return plan
        exists = partial(_exists, job.sink.table.folder(FOLDER))
        if not (self._creates or await job.sink.call("read its index", exists)):
            return plan
        has_hashes = not {"sha256", "as_der"}.isdisjoint(plan.columns)
        size = _BYTES_FOR_NAMES + (_BYTES_FOR_HASHES if has_hashes else 0)
        return replace(plan, derived_bytes=plan.derived_bytes + size)

    async def _is_wanted(self) -> bool:
        table = self.host.table
        folder = table.require_table("the index").folder(FOLDER)
        if self.host.job.staging:
            return False
        if self._creates and IndexedColumns.of(self.host.job).origins:
            return True
        return await table.call("read its index", partial(_exists, folder))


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
    snapshot, columns = await job.sink.snapshot(), IndexedColumns.of(job)
    stored = count_keys(snapshot.coverage)
    if not columns.origins:
        cause = f"{job.sink.url} has no column that can be indexed"
        raise UsageError(cause, remedy="use a table that was created with more --columns")

    def build() -> IndexResult:
        update = Update(snapshot, folder, columns, check_cancelled)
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
