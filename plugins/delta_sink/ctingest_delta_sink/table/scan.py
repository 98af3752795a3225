"""Reading the rows of some files. It needs no open table, and can be pickled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ctingest import Filter, Progress
from ctingest.coverage import IndexSet
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files import reading
from ctingest_delta_sink.files.columns import decode_base64
from ctingest_delta_sink.files.data_file import DataFile, Keys, Partition, count_rows
from ctingest_delta_sink.table import search
from ctingest_delta_sink.table.rows import RowSource, among, nullable


@dataclass(frozen=True)
class Scan:
    """The arguments are those of `Snapshot.scan`."""

    source: RowSource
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
            arguments = self.where, self.columns, self._files(), self.keys, progress
            return search.find(self.source, *arguments)
        if self.read_ahead and self.keys is not None:
            return search.take(self.source, self.keys, self.columns, self._files())
        return self._one_file_at_a_time(progress)

    def _files(self) -> Iterator[DataFile]:
        return (file for file in self.candidates if self.partitions(file.partition))

    def _one_file_at_a_time(self, progress: Progress) -> Iterator[pa.Table]:
        source, keys = self.source, self.keys
        # Reading one column that is in the file gives the number of its rows.
        names = dict.fromkeys([*self.columns, *(KEY[1:] if keys is None else KEY)])
        schema = nullable(source.schema, names)
        near = None if keys is None else IndexSet.union(keys.values())
        for file in self._files():
            with source.reading(file.path):
                for rows in reading.read(source.store, file, schema, near):
                    progress.done += len(rows)
                    if keys is not None and (is_wanted := among(rows, keys)).false_count:
                        rows = rows.filter(is_wanted)
                    if len(rows):
                        yield decode_base64(rows, source.source_schema)
