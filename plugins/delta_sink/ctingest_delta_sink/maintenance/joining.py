"""Writing one new file from the rows that some keys have in other files of ours.

It reads twice. First a few narrow columns give each row its place. Then whole row groups are read,
each once, in the order in which they are needed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ctingest.coverage import IndexSet, Keys
from ctingest_delta_sink.files import reading, writing
from ctingest_delta_sink.files.clustering import Clustering, Period, arrange, period_of
from ctingest_delta_sink.files.data_file import (
    DamagedFile,
    DataFile,
    has_any,
    log_of,
    path_of,
    united,
)
from ctingest_delta_sink.files.file_keys import Ints, Ranks, ranks_among
from ctingest_delta_sink.files.footer import cached_footer, with_dictionaries
from ctingest_delta_sink.maintenance.reordering import reordered
from ctingest_delta_sink.storage.base import concurrently
from ctingest_delta_sink.table.open_table import OpenTable


@dataclass(frozen=True)
class _Group:
    """A row group of an old file, and the ranks of the rows that are wanted from it."""

    file: DataFile
    number: int
    ranks: Ints


class FileJoiner:
    def __init__(
        self, table: OpenTable, files: Sequence[DataFile], keys: Keys, *, is_clustered: bool
    ) -> None:
        """The keys are spelled as in the files, which have each of them once."""
        self._table, self._keys, self._is_clustered = table, keys, is_clustered
        self._by_log = united([keys], log_of)
        self._files = [file for file in files if has_any(file.keys, self._by_log)]
        self._clustering = table.clustering if is_clustered else Clustering()
        self._ranks = Ranks(keys)

    def write(self, on_rows: Callable[[int], None], previous: Period | None) -> DataFile:
        """`on_rows` is called often, with how many more rows have been read. It may raise.

        Its period starts after the previous file's, or else the two would be joined once more.
        """
        table, partition = self._table, self._files[0].partition
        groups, places, row_bytes, period = self._plan(partial(on_rows, 0))
        if period and previous:
            period = max(period[0], previous[1]), max(period[1], previous[1])
        largest = max(self._files, key=lambda file: file.rows)
        with table.reading(largest.path):
            schema = with_dictionaries(table.file_schema, cached_footer(table.store, largest))

        def batches() -> Iterator[tuple[pa.Table, Ints]]:
            reads = concurrently(
                table.store, lambda g: self._read(g.file, g.number, schema), groups
            )
            for group, (rows, _) in zip(groups, reads, strict=True):
                on_rows(len(rows))
                yield rows.cast(schema), places[group.ranks]

        # It is named like a data file, so that vacuum deletes one that a kill leaves.
        temporary_file = partial(table.store.draft, path_of(partition, self._keys, period, 0))
        rows = reordered(batches(), row_bytes, temporary_file)
        return writing.write_stream(table.store, rows, partition, self._keys, period)

    def _plan(self, check: Callable[[], None]) -> tuple[list[_Group], Ints, Ints, Period | None]:
        """The row groups in order, the place of each rank, and the bytes at each place."""
        times, items, row_bytes = np.zeros((3, len(self._ranks)), np.int64)
        clustering, groups = self._clustering, list[_Group]()
        schema = pa.schema(map(self._table.schema.field, clustering.columns))
        for file in self._files:
            with self._table.reading(file.path):
                footer, first = cached_footer(self._table.store, file), len(groups)
                numbers = footer.groups_with(file, self._by_log)
                reads = concurrently(
                    self._table.store, partial(self._read, file, schema=schema), numbers
                )
                for number, (rows, ranks) in zip(numbers, reads, strict=True):
                    check()
                    about = footer.metadata.row_group(number)
                    times[ranks], items[ranks] = clustering.times(rows), clustering.items(rows)
                    row_bytes[ranks] = about.total_byte_size // about.num_rows + 1
                    groups += [_Group(file, number, ranks)] if len(ranks) else []
                self._require_its_keys(file, groups[first:])
        order, first_times = arrange(times, items)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        groups.sort(key=lambda group: places[group.ranks].min())
        period = period_of(first_times) if self._is_clustered else None
        return groups, places, row_bytes[order], period

    def _read(self, file: DataFile, number: int, schema: pa.Schema) -> tuple[pa.Table, Ints]:
        """The wanted rows of a row group, and their ranks."""
        store = self._table.store
        with self._table.reading(file.path), store.open(file.path, size=file.size) as stream:
            footer = cached_footer(store, file)
            rows = pa.concat_tables(reading.read_group(store, stream, footer, number, file, schema))
        is_wanted = (ranks := self._ranks.of(rows)) >= 0
        return rows if is_wanted.all() else rows.filter(is_wanted), ranks[is_wanted]

    def _require_its_keys(self, file: DataFile, groups: Sequence[_Group]) -> None:
        """The new file claims the keys that the old ones claim, so each must have them."""
        found = np.sort(np.concatenate([np.zeros(0, np.int64), *(each.ranks for each in groups)]))
        claimed = ranks_among(self._keys, file.keys)
        if len(found) != len(claimed) or IndexSet.of(found) != claimed:
            raise DamagedFile("its rows are not those that its name gives")
