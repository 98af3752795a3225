"""Putting the rows of staged files in main, by adopting whole files wherever that can be done."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pyarrow as pa

from ctingest import Error, Progress, canonical_url
from ctingest_delta_sink.merge.merge_into import MergeInto
from ctingest_delta_sink.table import commits, data_files, rows
from ctingest_delta_sink.table.data_files import DataFile
from ctingest_delta_sink.table.snapshot import WRITERS, Table

_FILES_PER_COMMIT = 256


@dataclass
class MergeOperation:
    staging: Table
    main: Table
    progress: Progress
    check_cancelled: Callable[[], None]
    inserted: int = 0

    def run(self, *, adopting: bool) -> list[DataFile]:
        """Returns the staged files whose every key main now durably has."""
        staging, main = self.staging, self.main
        with ExitStack() as locks:
            if main.txlog.spans_tables:
                # A file that is compacted meanwhile could not leave staging as its rows reach main.
                locks.enter_context(staging.acquire_lock("upkeep", self.check_cancelled))
            staging.refresh()
            # Ours go first under either strategy, so that of two rows with one key the same wins.
            staged = sorted(staging.files.values(), key=_order)
            self.progress.total = sum(file.rows for file in staged)
            if staged:
                locks.enter_context(main.store.lock(WRITERS, shared=True))
                main.ensure(staging.schema, {})
                self._check_main()
                if main.txlog.spans_tables:
                    self._transfer(staged)
                else:
                    self._copy(staged, adopting=adopting)
        return staged

    def _check_main(self) -> None:
        """Staging's copy of a key is about to go, on the word of main's."""
        for file in rows.holding(self.main, self.staging.coverage):
            self.check_cancelled()
            with self.main.reading(file.path), suppress(FileNotFoundError):  # compacted just now
                data_files.check(self.main.store, file)

    def _transfer(self, staged: Sequence[DataFile]) -> None:
        """Each commit adds rows to main and takes their files from staging."""
        main = self.main
        for group in _groups(staged):
            main.refresh()
            adoptable, mixed, _ = self._sort_out(group)
            new = [self._link(file) for file in adoptable]
            claimed = dict(main.coverage)
            claimed |= {log: keys | main.held(log) for log, keys in data_files.keys_in(new).items()}
            new += rows.write_unclaimed(main, self._read(mixed), claimed)
            self._advance(_rows(group), commits.move(main, new, self.staging, group))

    def _copy(self, staged: Sequence[DataFile], *, adopting: bool) -> None:
        """Commit to main alone. The files stay in staging."""
        main, before = self.main, self.main.header
        adoptable, mixed, known = self._sort_out(staged) if adopting else ([], staged, [])
        self._advance(_rows(known), 0)
        for group in _groups(adoptable):
            self._advance(_rows(group), commits.append(main, [self._link(f) for f in group]))
        merge_into = MergeInto(main, self._advance)
        for part in self._read(mixed):
            merge_into.add(part)
        merge_into.finish()
        main.refresh()
        if main.header.id != before.id or any(
            keys - main.held(log) for log, keys in data_files.keys_in(staged).items()
        ):
            raise Error(f"{main} was changed under the merge; staging is intact, so merge again")
        # MERGE INTO syncs nothing, and nor may whoever else wrote main's copy of a key.
        main.store.sync(file.path for file in rows.holding(main, self.staging.coverage))
        main.txlog.sync(range(before.version, main.header.version + 1))

    def _sort_out(self, staged: Sequence[DataFile]) -> tuple[Sequence[DataFile], ...]:
        """The files that main can take as they are, those to be read, and those that it has."""
        main, spellings = self.main, self.main.spellings
        same_types = self.staging.schema.types == main.schema.types
        adoptable, mixed, known = [], [], []
        for file in staged:
            shared = [keys & main.held(url) for url, keys in file.keys.items()]
            if sum(map(len, shared)) == file.rows:
                known.append(file)
            elif (
                file.is_ours
                and same_types
                and not any(shared)
                and spellings.get(canonical_url(file.url), file.url) == file.url
            ):
                adoptable.append(file)
            else:
                mixed.append(file)
        return adoptable, mixed, known

    def _link(self, file: DataFile) -> DataFile:
        self.check_cancelled()
        with self.staging.reading(file.path):
            data_files.check(self.staging.store, file)
        adopted = file.renamed()
        self.main.store.adopt(self.staging.store, file.path, adopted.path)
        return adopted

    def _read(self, some: Sequence[DataFile]) -> Iterator[pa.Table]:
        for file in some:
            self.check_cancelled()
            with self.staging.reading(file.path):
                data_files.check(self.staging.store, file)
                yield from data_files.read(self.staging.store, file, self.main.schema)

    def _advance(self, rows: int, inserted: int) -> None:
        self.progress.done += rows
        self.inserted += inserted
        self.check_cancelled()


def _groups(some: Sequence[DataFile]) -> Iterator[Sequence[DataFile]]:
    return (some[at : at + _FILES_PER_COMMIT] for at in range(0, len(some), _FILES_PER_COMMIT))


def _rows(some: Sequence[DataFile]) -> int:
    return sum(file.rows for file in some)


def _order(file: DataFile) -> tuple[bool, list[tuple[str, int]], str]:
    starts = sorted((url, indexes.bounds[0]) for url, indexes in file.keys.items())
    return not file.is_ours, starts, file.path
