"""The merger: no row leaves staging before main has it."""

import logging
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from ctingest import Merged, Progress, Route, Settings, UsageError
from ctingest_delta_sink.merge import cleanup
from ctingest_delta_sink.merge.transfer import Move
from ctingest_delta_sink.table import pairing
from ctingest_delta_sink.table.snapshot import Table

log = logging.getLogger("ctingest.delta")


class DeltaMerger:
    def __init__(self, route: Route, schema: pa.Schema, settings: Settings) -> None:
        self._open = partial(pairing.pair, route, schema, settings)
        self._dry_run = settings["dry-run"]
        self._adopting = settings["strategy"] == "auto"

    def pair(self) -> Route:
        with self._open() as (staging, main):
            return Route(main.url, staging.url)

    def merge(self, progress: Progress, checkpoint: Callable[[], None]) -> Merged:
        with self._open() as (staging, main):
            if main.log.spans_tables and not self._adopting:
                raise UsageError(
                    "MERGE INTO would write _delta_log behind the catalog's back; leave "
                    "--strategy merge-into out"
                )
            if not staging.exists:
                log.info("Nothing to merge: there is no Delta table at %s", staging)
                if not self._dry_run:
                    main.log.catch_up()
                    staging.log.finish_erasing()
                return Merged()
            if self._dry_run:
                return _foresee(staging, main)
            # Merges of one staging table take turns: each deletes the files that the other reads.
            with staging.take_turn("merge", checkpoint):
                return self._merge(Move(staging, main, progress, checkpoint))

    def _merge(self, move: Move) -> Merged:
        staging, main = move.staging, move.main
        main.log.catch_up()
        staging.log.claim()
        staged = move.run(adopting=self._adopting)
        if not staged:
            log.info("Nothing to merge: the staging table %s is empty", staging)
        move.checkpoint()
        cleanup.clear(staging, staged, main)
        return Merged(move.inserted, sum(file.rows for file in staged) - move.inserted)


def _foresee(staging: Table, main: Table) -> Merged:
    staging.refresh()
    main.refresh()
    fresh = sum(len(keys - main.held(url)) for url, keys in staging.coverage.items())
    return Merged(fresh, sum(file.rows for file in staging.files.values()) - fresh)
