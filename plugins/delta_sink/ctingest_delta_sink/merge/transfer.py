"""Adding staged rows to main. A staged file is adopted (linked or copied whole) if it can be."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import pyarrow as pa

from ctingest import Error, Progress, canonical_url, counted
from ctingest.coverage import IndexSet, count_keys, intersect, subtract, unite
from ctingest_delta_sink.files import inspection, reading
from ctingest_delta_sink.files.data_file import DataFile, count_rows, keys_in
from ctingest_delta_sink.maintenance import old_rows
from ctingest_delta_sink.merge.merge_into import MergeInto
from ctingest_delta_sink.table import commits, keep_policy, pairing
from ctingest_delta_sink.table.open_table import MAINTENANCE, WRITERS, OpenTable
from ctingest_delta_sink.table.rewriting import write_new_keys

logger = logging.getLogger("ctingest.delta")

_FILES_PER_COMMIT = 256


@dataclass
class MergeOperation:
    staging: OpenTable
    main: OpenTable
    progress: Progress
    check_cancelled: Callable[[], None]
    adopted: int = 0
    merged_into: int = 0
    appended: int = 0
    _verified: set[str] = field(default_factory=set)

    def run(self, *, adopts_files: bool) -> list[DataFile]:
        """Returns the staged files whose every key main now durably has."""
        staging, main = self.staging, self.main
        with ExitStack() as locks:
            if main.txlog.spans_tables:
                # A commit cannot remove from staging a file that has been compacted meanwhile.
                locks.enter_context(staging.acquire_lock(MAINTENANCE, self.check_cancelled))
            staging.check()
            # A fixed order, so that both strategies keep the same one of two rows with one key.
            staged = sorted(staging.all_files(), key=_order)
            self.progress.total = count_rows(staged)
            if staged:
                locks.enter_context(main.store.lock(WRITERS, shared=True))
                main.ensure(staging.schema, {})
                locks.callback(main.finish_writing)
                pairing.require_same_columns(staging, main)
                self._lower_floors()
                if main.txlog.spans_tables:
                    self._move_atomically(staged)
                else:
                    self._copy_to_main(staged, adopts_files=adopts_files)
        return staged

    def _lower_floors(self) -> None:
        main, staged = self.main, self.staging.coverage
        while (policy := pairing.merged_policy(self.staging, main)) != main.policy:
            old_rows.delete_and_set_policy(main, keep_policy.OWN, main.policy, policy, {})
            main.refresh()
        if count := count_keys(intersect(staged, main.given_up)):
            logger.info("Skipping %s that --keep has given up", counted(count, "staged row"))

    def _verify_main(self) -> None:
        """Verify those of main's files whose keys make staged rows be skipped, each once."""
        main = self.main
        while files := [
            file
            for file in main.files_with(self.staging.coverage)
            if file.path not in self._verified
        ]:
            for file in files:
                self.check_cancelled()
                try:
                    main.inspector.verify(file)
                except Error:
                    main.refresh()
                    if main.live([file.path]):
                        raise
                    break  # it was compacted just now, so the new file is verified instead
                self._verified.add(file.path)

    def _move_atomically(self, staged: Sequence[DataFile]) -> None:
        """Each commit adds rows to main and removes their files from staging."""
        main = self.main
        for group in _groups(staged):
            main.refresh()
            self._verify_main()
            adoptable, to_read, _ = self._classify(group)
            linked = [self._link(file) for file in adoptable]
            known = unite(main.accounted_for, keys_in(linked))
            new = [*linked, *write_new_keys(main, self._read(to_read), known, main.spellings)]
            self._count_files(group, linked, commits.move(main, new, self.staging, group))

    def _copy_to_main(self, staged: Sequence[DataFile], *, adopts_files: bool) -> None:
        """Commit to main only. The files stay in staging."""
        self._verify_main()
        main, before = self.main, self.main.header
        adoptable, to_read, known = self._classify(staged) if adopts_files else ([], staged, [])
        self._advance(count_rows(known))
        for group in _groups(adoptable):
            linked = [self._link(file) for file in group]
            self._count_files(group, linked, commits.append(main, linked))
        merge_into = MergeInto(main, self._count_piece)
        for part in self._read(to_read):
            merge_into.add(part)
        merge_into.finish()
        main.refresh()
        self._verify_main()
        if main.header.id != before.id or subtract(keys_in(staged), main.accounted_for):
            raise Error(
                f"{main} was changed during the merge", remedy="merge again (staging is intact)"
            )
        # MERGE INTO and other writers may not have synced the files that staging now relies on.
        main.store.sync(file.path for file in main.files_with(self.staging.coverage))
        main.txlog.sync(range(before.version, main.header.version + 1))

    def _classify(self, staged: Sequence[DataFile]) -> tuple[Sequence[DataFile], ...]:
        """The files to adopt, those to read row by row, and those whose keys main has already."""
        main, spellings = self.main, self.main.spellings
        same_types = all(f.type == main.schema.field(f.name).type for f in self.staging.schema)
        accounted_for, nothing = main.accounted_for, IndexSet.empty()
        adoptable, to_read, known = [], [], []
        for file in staged:
            shared = [
                keys & accounted_for.get(canonical_url(url), nothing)
                for url, keys in file.keys.items()
            ]
            if sum(map(len, shared)) == file.rows:
                known.append(file)
            elif file.is_ours and same_types and not any(shared) and file.is_spelled_as(spellings):
                adoptable.append(file)
            else:
                to_read.append(file)
        return adoptable, to_read, known

    def _link(self, file: DataFile) -> DataFile:
        self.check_cancelled()
        with self.staging.reading(file.path):
            inspection.verify_checksum(self.staging.store, file)
        adopted = file.renamed()
        self.main.store.adopt(self.staging.store, file.path, adopted.path)
        return adopted

    def _read(self, files: Sequence[DataFile]) -> Iterator[pa.Table]:
        for file in files:
            self.check_cancelled()
            with self.staging.reading(file.path):
                inspection.verify_checksum(self.staging.store, file)
                yield from reading.read(self.staging.store, file, self.main.schema)

    def _count_files(
        self, staged: Sequence[DataFile], linked: Sequence[DataFile], added: Sequence[DataFile]
    ) -> None:
        """A linked file is rewritten if another writer commits one of its keys first."""
        paths = {file.path for file in linked}
        self._verified |= {file.path for file in added}
        self.adopted += count_rows(file for file in added if file.path in paths)
        self.appended += count_rows(file for file in added if file.path not in paths)
        self._advance(count_rows(staged))

    def _count_piece(self, staged: int, merged_into: int, appended: int) -> None:
        self.merged_into += merged_into
        self.appended += appended
        self._advance(staged)

    def _advance(self, rows: int) -> None:
        self.progress.done += rows
        self.check_cancelled()


def _groups(files: Sequence[DataFile]) -> Iterator[Sequence[DataFile]]:
    return (files[at : at + _FILES_PER_COMMIT] for at in range(0, len(files), _FILES_PER_COMMIT))


def _order(file: DataFile) -> tuple[bool, list[tuple[str, int]], str]:
    starts = sorted((url, indexes.bounds[0]) for url, indexes in file.keys.items())
    return not file.is_ours, starts, file.path
