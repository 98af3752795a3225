"""Reading the rows of some files. It needs no open table, and can be pickled.

A plain scan reads one file at a time. A scan with a filter, or for scattered keys, works on several
threads in two steps: it finds where the wanted rows are, and then reads only those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import pyarrow as pa

from ctingest import Filter, Partition, Progress, columns_read_by, run_ahead
from ctingest.coverage import IndexSet, Keys, are_among
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files import reading, searching
from ctingest_delta_sink.files.columns import decode_base64
from ctingest_delta_sink.files.data_file import DataFile, count_rows
from ctingest_delta_sink.files.file_keys import Ints, ranks_among
from ctingest_delta_sink.files.footer import Footer, cached_footer, read_footer
from ctingest_delta_sink.summary.inspector import Inspector

# So that the threads share a large file, and its progress shows.
_GROUPS_PER_TASK = 64


@dataclass(frozen=True)
class _FoundRows:
    file: DataFile
    footer: Footer
    counts: Ints
    """How many each row group has."""
    choice: searching.Choice
    rows_searched: int = 0

    @classmethod
    def numbered(cls, file: DataFile, footer: Footer, numbers: IndexSet, searched: int = 0) -> Self:
        choice = partial(searching.with_numbers, numbers)
        return cls(file, footer, footer.count_rows(numbers), choice, searched)


@dataclass(frozen=True)
class Scan:
    """The fields from `keys` on are the arguments of `Snapshot.scan`."""

    inspector: Inspector
    schema: pa.Schema
    source_schema: pa.Schema
    candidates: Iterable[DataFile]
    keys: Keys | None
    columns: Sequence[str]
    where: Filter | None
    partitions: Callable[[Partition], bool]
    progress: Progress | None
    read_ahead: bool

    def __iter__(self) -> Iterator[pa.Table]:
        if progress := self.progress:
            progress.total = (progress.total or 0) + count_rows(self._files())
        progress = progress or Progress("")
        if self.where is not None:
            return self._read_found(self._find_by_filter(self.where, progress), self.columns)
        if self.read_ahead and self.keys is not None:
            tasks = (partial(self._find_by_keys, file, self.keys) for file in self._files())
            return self._read_found(run_ahead(tasks), dict.fromkeys([*self.columns, *KEY]))
        return self._read_each_file(progress)

    def _read_each_file(self, progress: Progress) -> Iterator[pa.Table]:
        keys = self.keys
        # Reading one column that is in the file gives the number of its rows.
        schema = self._nullable(dict.fromkeys([*self.columns, *(KEY[1:] if keys is None else KEY)]))
        for file in self._files():
            with self.inspector.reading(file.path):
                for rows in reading.read(self.inspector.store, file, schema, keys):
                    progress.done += len(rows)
                    if keys is not None and not (is_wanted := are_among(rows, keys)).all():
                        rows = rows.filter(is_wanted)
                    if len(rows):
                        yield decode_base64(rows, self.source_schema)

    def _find_by_filter(self, where: Filter, progress: Progress) -> Iterator[_FoundRows]:
        store, inputs = self.inspector.store, self._nullable(columns_read_by(where))

        def keeps(rows: pa.Table) -> object:
            return where(decode_base64(rows, self.source_schema))

        def search(file: DataFile, footer: Footer, groups: Sequence[int]) -> _FoundRows:
            with self.inspector.reading(file.path):
                numbers = searching.by_filter(store, file, footer, groups, inputs, keeps)
            return _FoundRows.numbered(file, footer, numbers, footer.rows_in(groups))

        def locate(file: DataFile) -> tuple[DataFile, Footer, list[int]]:
            with self.inspector.reading(file.path):
                footer = (read_footer if self.keys is None else cached_footer)(store, file)
                return file, footer, footer.groups_with(file, self.keys)

        def searches() -> Iterator[Callable[[], _FoundRows]]:
            for file, footer, groups in run_ahead(partial(locate, file) for file in self._files()):
                progress.done += file.rows - footer.rows_in(groups)
                for at in range(0, len(groups), _GROUPS_PER_TASK):
                    yield partial(search, file, footer, groups[at : at + _GROUPS_PER_TASK])

        for found in run_ahead(searches()):
            progress.done += found.rows_searched
            yield found

    def _find_by_keys(self, file: DataFile, keys: Keys) -> _FoundRows:
        store = self.inspector.store
        with self.inspector.reading(file.path):
            footer = cached_footer(store, file)
            if file.is_clustered:
                choice = partial(searching.with_keys, keys)
                return _FoundRows(file, footer, footer.count_keys(file, keys), choice)
            if file.is_sorted:
                numbers = ranks_among(file.keys, file.own_spelling_of(keys))
            else:
                groups, inputs = footer.groups_with(file, keys), self._nullable(KEY)
                keeps = partial(are_among, keys=keys)
                numbers = searching.by_filter(store, file, footer, groups, inputs, keeps)
        return _FoundRows.numbered(file, footer, numbers)

    def _read_found(
        self, results: Iterable[_FoundRows], columns: Iterable[str]
    ) -> Iterator[pa.Table]:
        store, schema = self.inspector.store, self._nullable(columns)

        def batches(found: _FoundRows, groups: Sequence[int]) -> Iterator[pa.Table]:
            file, footer = found.file, found.footer
            with self.inspector.reading(file.path):
                for rows in searching.read_rows(store, file, footer, schema, groups, found.choice):
                    yield decode_base64(rows, self.source_schema)

        def read(found: _FoundRows, groups: Sequence[int]) -> Iterable[pa.Table]:
            rows = batches(found, groups)
            # Another program's row group may be of any size, so it is read as it is consumed.
            return list(rows) if found.footer.has_small_groups else rows

        def reads() -> Iterator[Callable[[], Iterable[pa.Table]]]:
            for found in results:
                if found.counts.any():
                    runs = found.footer.runs_with(found.counts)
                    yield from (partial(read, found, run) for run in runs)
                else:  # An empty batch lets the caller stop a search that finds nothing.
                    yield lambda: [schema.empty_table()]

        for each in run_ahead(reads()):
            yield from each

    def _files(self) -> Iterator[DataFile]:
        return (file for file in self.candidates if self.partitions(file.partition))

    def _nullable(self, names: Iterable[str]) -> pa.Schema:
        return pa.schema(self.schema.field(name).with_nullable(True) for name in names)
