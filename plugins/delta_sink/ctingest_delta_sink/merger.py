"""The merger: first every staged row reaches main, and only then does any leave staging."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from ctingest import Error, Merged, Progress, Route, Settings, canonical_url
from ctingest_delta_sink import cleanup, commits, files, pairing, rows
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.merge_into import MergeInto
from ctingest_delta_sink.table import WRITERS, Table

log = logging.getLogger("ctingest.delta")

_FILES_PER_COMMIT = 256


class DeltaMerger:
    def __init__(self, route: Route, schema: pa.Schema, settings: Settings) -> None:
        self._staging, self._main = pairing.pair(route, schema, force=settings.get("force", False))
        self._dry_run = settings["dry-run"]
        self._adopting = settings["strategy"] == "auto"

    def pair(self) -> Route:
        return Route(self._main.url, self._staging.url)

    def merge(self, progress: Progress, checkpoint: Callable[[], None]) -> Merged:
        staging, main = self._staging, self._main
        if not staging.exists:
            log.info("Nothing to merge: there is no Delta table at %s", staging)
            if not self._dry_run:
                staging.log.finish_erasing()
            return Merged()
        if self._dry_run:
            staging.refresh()
            main.refresh()
            fresh = sum(len(keys - main.held(url)) for url, keys in staging.coverage.items())
            return Merged(fresh, sum(file.rows for file in staging.files.values()) - fresh)
        # Merges of one staging table take turns, as each deletes the files that the other reads.
        with staging.take_turn("merge", checkpoint):
            staging.refresh()
            staged = list(staging.files.values())
            progress.total = sum(file.rows for file in staged)
            move = _Move(staging, main, progress, checkpoint)
            if staged:
                with main.store.lock(WRITERS, shared=True):
                    main.ensure(staging.schema, {})
                    move.run(staged, adopting=self._adopting)
            else:
                log.info("Nothing to merge: the staging table %s is empty", staging)
            checkpoint()
            cleanup.clear(staging, staged, main)
        return Merged(move.inserted, progress.total - move.inserted)


class _Move:
    """Puts the rows of staged files in main. It takes nothing from staging."""

    def __init__(
        self, staging: Table, main: Table, progress: Progress, checkpoint: Callable[[], None]
    ) -> None:
        self.inserted = 0
        self._staging, self._main = staging, main
        self._progress, self._checkpoint = progress, checkpoint

    def run(self, staged: Sequence[DataFile], *, adopting: bool) -> None:
        # Ours go first under either strategy, so that of two rows with one key the same one wins.
        staged, main = sorted(staged, key=_order), self._main
        first_version = main.header.version
        identity = main.header.id
        # Staging's copy of a key is about to go, on the word of main's.
        for file in rows.holding(main, self._staging.coverage):
            self._checkpoint()
            with main.reading(file.path), suppress(FileNotFoundError):  # compacted just now
                files.check(main.store, file)
        rest = list(self._adopt_or_skip(staged)) if adopting else staged
        merge_into = MergeInto(self._main, self._advance)
        for file in rest:
            for part in self._read(file):
                merge_into.add(part)
        merge_into.finish()
        main.refresh()
        if main.header.id != identity or any(
            k - main.held(u) for f in staged for u, k in f.keys.items()
        ):
            raise Error(f"{main} was changed under the merge; staging is intact, so merge again")
        # MERGE INTO syncs nothing, and nor may whoever else wrote main's copy of a key.
        main.store.sync(file.path for file in rows.holding(main, self._staging.coverage))
        main.log.sync(range(first_version, main.header.version + 1))

    def _adopt_or_skip(self, staged: Sequence[DataFile]) -> Iterator[DataFile]:
        """Settle whole files where that is possible, and yield the others."""
        main, spellings = self._main, self._main.spellings
        same_types = self._staging.schema.types == main.schema.types
        adoptable = []
        for file in staged:
            shared = [keys & main.held(url) for url, keys in file.keys.items()]
            if sum(map(len, shared)) == file.rows:
                self._advance(file.rows, 0)
            elif (
                file.is_ours
                and same_types
                and not any(shared)
                and spellings.get(canonical_url(file.url), file.url) == file.url
            ):
                adoptable.append(file)
            else:
                yield file
        for start in range(0, len(adoptable), _FILES_PER_COMMIT):
            group = adoptable[start : start + _FILES_PER_COMMIT]
            inserted = commits.append(main, [self._link(file) for file in group])
            self._advance(sum(file.rows for file in group), inserted)

    def _link(self, file: DataFile) -> DataFile:
        self._checkpoint()
        with self._staging.reading(file.path):
            files.check(self._staging.store, file)
        adopted = file.renamed()
        self._main.store.adopt(self._staging.store, file.path, adopted.path)
        return adopted

    def _read(self, file: DataFile) -> Iterator[pa.Table]:
        with self._staging.reading(file.path):
            files.check(self._staging.store, file)
            yield from files.read(self._staging.store, file, self._main.schema)

    def _advance(self, rows: int, inserted: int) -> None:
        self._progress.done += rows
        self.inserted += inserted
        self._checkpoint()


def _order(file: DataFile) -> tuple[bool, list[tuple[str, int]], str]:
    starts = sorted((url, indexes.bounds[0]) for url, indexes in file.keys.items())
    return not file.is_ours, starts, file.path
