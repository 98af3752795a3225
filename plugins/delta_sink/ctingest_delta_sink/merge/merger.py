"""The merger: no row leaves staging before main has it."""

import logging
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from ctingest import Merged, Progress, Route, Settings, UsageError
from ctingest_delta_sink.merge import cleanup
from ctingest_delta_sink.merge.transfer import MergeOperation
from ctingest_delta_sink.table import pairing
from ctingest_delta_sink.table.snapshot import Table

logger = logging.getLogger("ctingest.delta")


class DeltaMerger:
    def __init__(self, route: Route, schema: pa.Schema, settings: Settings) -> None:
        self._open = partial(pairing.pair, route, schema, settings)
        self._dry_run = settings["dry-run"]
        self._adopting = settings["strategy"] == "auto"

    def pair(self) -> Route:
        with self._open() as (staging, main):
            return Route(main.url, staging.url)

    def merge(self, progress: Progress, check_cancelled: Callable[[], None]) -> Merged:
        with self._open() as (staging, main):
            if main.txlog.spans_tables and not self._adopting:
                raise UsageError(
                    "MERGE INTO would write _delta_log behind the catalog's back; leave "
                    "--strategy merge-into out"
                )
            if not staging.exists:
                logger.info("Nothing to merge: there is no Delta table at %s", staging)
                if not self._dry_run:
                    main.txlog.catch_up()
                    staging.txlog.finish_erasing()
                return Merged()
            if self._dry_run:
                return _dry_run(staging, main)
            # Merges of one staging table take turns: each deletes the files that the other reads.
            with staging.acquire_lock("merge", check_cancelled):
                return self._merge(MergeOperation(staging, main, progress, check_cancelled))

    def _merge(self, move: MergeOperation) -> Merged:
        staging, main = move.staging, move.main
        main.txlog.catch_up()
        staging.txlog.begin_write()
        staged = move.run(adopting=self._adopting)
        if not staged:
            logger.info("Nothing to merge: the staging table %s is empty", staging)
        move.check_cancelled()
        cleanup.clear(staging, staged, main)
        return Merged(move.inserted, sum(file.rows for file in staged) - move.inserted)


def _dry_run(staging: Table, main: Table) -> Merged:
    staging.refresh()
    main.refresh()
    fresh = sum(len(keys - main.held(url)) for url, keys in staging.coverage.items())
    return Merged(fresh, sum(file.rows for file in staging.files.values()) - fresh)
