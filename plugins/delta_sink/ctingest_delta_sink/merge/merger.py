"""The merger. No row is removed from staging before main has it durably."""

import logging
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from ctingest import Merged, Progress, Route, Settings, UsageError, counted
from ctingest_delta_sink.files.data_file import count_rows
from ctingest_delta_sink.merge import cleanup
from ctingest_delta_sink.merge.transfer import MergeOperation
from ctingest_delta_sink.table import pairing
from ctingest_delta_sink.txlog.base import Catalog

logger = logging.getLogger("ctingest.delta")


class DeltaMerger:
    def __init__(
        self, route: Route, schema: pa.Schema, settings: Settings, catalog: Catalog | None
    ) -> None:
        force, retry_for = settings.get("force", False), settings["retry-for"]
        self._open = partial(pairing.pair, route, schema, catalog, force=force, retry_for=retry_for)
        self._adopts_files = settings["strategy"] == "auto"

    def pair(self) -> Route:
        with self._open() as (staging, main):
            return Route(main.url, staging.url)

    def merge(self, progress: Progress, check_cancelled: Callable[[], None]) -> Merged:
        with self._open() as (staging, main):
            if main.txlog.spans_tables and not self._adopts_files:
                raise UsageError(
                    "MERGE INTO writes _delta_log directly, which a catalog does not allow",
                    remedy="leave --strategy merge-into out",
                )
            if not staging.exists:
                logger.info("Nothing to merge: there is no Delta table at %s", staging)
                main.txlog.catch_up()
                staging.txlog.finish_erasing()
                return Merged(adopted=0, merge_into=0, appended=0)
            # One merge at a time, because each deletes the files that another would read.
            with staging.acquire_lock("merge", check_cancelled):
                return self._merge(MergeOperation(staging, main, progress, check_cancelled))

    def _merge(self, operation: MergeOperation) -> Merged:
        staging, main = operation.staging, operation.main
        main.txlog.catch_up()
        staging.txlog.begin_write()
        staging.tracker.saves_periodically = False  # it is about to be deleted
        staged = operation.run(adopts_files=self._adopts_files)
        if not staged:
            logger.info("Nothing to merge: the staging table %s is empty", staging)
        if operation.appended and not self._adopts_files:
            logger.warning(
                "%s appended without MERGE INTO, which would have read too much of main "
                "into memory; the result is the same",
                counted(operation.appended, "row was", "rows were"),
            )
        operation.check_cancelled()
        cleanup.clear(staging, staged, main)
        counts = operation.adopted, operation.merged_into, operation.appended
        return Merged(sum(counts), count_rows(staged) - sum(counts), *counts)
