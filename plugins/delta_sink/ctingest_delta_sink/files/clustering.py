"""The order that makes the rows of one item, such as a certificate, adjacent.

Compression then finds what those rows share. The order decides nothing else, so two items that
are taken for one lose no row.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal.isal_zlib import crc32

from ctingest import CLUSTER_BY, CLUSTER_TIME
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files.file_keys import Ints

Period = tuple[int, int]
"""The Unix seconds between which the middle half of a file's rows lie, by `first_times`."""

_LAST_SECOND = 10**12 - 1


@dataclass(frozen=True)
class Clustering:
    """Without both of the columns, rows stay in the order of their keys."""

    time_column: str | None = None
    item_column: str | None = None

    @classmethod
    def of(cls, source: pa.Schema, table: pa.Schema) -> "Clustering":
        """What a source's schema asks for, as far as the table has the columns."""
        metadata = source.metadata or {}
        time, items = (metadata.get(key, b"").decode() for key in (CLUSTER_TIME, CLUSTER_BY))
        item = next((name for name in items.split(",") if name in table.names), None)
        return cls(time, item) if item and time in table.names else cls()

    @property
    def columns(self) -> list[str]:
        """Those that it reads, with the key."""
        return [*KEY, *filter(None, [self.time_column, self.item_column])]

    def times(self, rows: pa.Table) -> Ints:
        """In Unix milliseconds."""
        if self.time_column is None:
            return np.zeros(len(rows), np.int64)
        times = rows[self.time_column].cast(pa.timestamp("ms", "UTC"), safe=False)
        return np.asarray(times.cast(pa.int64()).fill_null(0))

    def items(self, rows: pa.Table) -> Ints:
        """A hash that is the same for all the rows of an item."""
        if self.item_column is None:
            return np.zeros(len(rows), np.int64)
        column = rows[self.item_column]
        if pa.types.is_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        values = column.cast(pa.binary()).fill_null(b"").combine_chunks().dictionary_encode()
        hashes = np.fromiter(map(crc32, values.dictionary.to_pylist()), np.int64)
        return np.asarray(hashes[np.asarray(values.indices)])


def first_times(times: Ints, items: Ints) -> Ints:
    """For each row, the earliest time that its item has among these rows."""
    distinct, numbers = np.unique(items, return_inverse=True)
    earliest = np.full(len(distinct), np.iinfo(np.int64).max)
    np.minimum.at(earliest, numbers, times)
    return earliest[numbers]


def arrange(times: Ints, items: Ints) -> tuple[Ints, Ints]:
    """The numbers of some rows in their clustered order, and their `first_times` in that order."""
    firsts = first_times(times, items)
    order = np.lexsort((times, items, firsts))
    return order, firsts[order]


def period_of(sorted_times: Ints) -> Period:
    quartiles = sorted_times[[len(sorted_times) // 4, len(sorted_times) * 3 // 4]]
    start, stop = (quartiles // 1000).clip(0, _LAST_SECOND).tolist()
    return start, stop
