"""A data file's Parquet metadata, and which of its row groups have some keys."""

import base64
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import isal_zlib
from numpy.typing import NDArray

from ctingest.coverage import IndexSet, Keys
from ctingest_delta_sink.files.columns import parquet_path
from ctingest_delta_sink.files.data_file import BOUNDED_KEY, GROUPS_KEY, DamagedFile, DataFile
from ctingest_delta_sink.files.file_keys import Ints, count_below, ranks_among
from ctingest_delta_sink.storage.base import Store

_GROUPS_PER_READ = 16
# A parsed footer takes about ten times its stored size.
_CACHED_FOOTER_BYTES = 8 << 20
_GROUP_NUMBER = np.dtype("<u2")
_NO_GROUPS = np.empty(0, _GROUP_NUMBER)


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData

    @cached_property
    def edges(self) -> Ints:
        """The number of each row group's first row, and then the number of rows."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return np.cumsum([0, *(group.num_rows for group in groups)])

    @cached_property
    def has_small_groups(self) -> bool:
        return BOUNDED_KEY in (self.metadata.metadata or {})

    @cached_property
    def column_paths(self) -> set[str]:
        return {column.path for column in self.metadata.schema}

    @cached_property
    def dictionary_paths(self) -> list[str]:
        """The columns that the first row group stores with a dictionary, as Parquet names them."""
        group = self.metadata.row_group(0)
        columns = map(group.column, range(group.num_columns))
        return [column.path_in_schema for column in columns if column.has_dictionary_page]

    def rows_in(self, groups: Sequence[int]) -> int:
        return int(np.diff(self.edges)[list(groups)].sum())

    def groups_with(self, file: DataFile, keys: Keys | None) -> list[int]:
        """The row groups that may have any of the keys. None stands for all keys."""
        groups = range(self.metadata.num_row_groups)
        if keys is None or len(groups) == 1:
            return list(groups)
        if not file.is_clustered:
            near = IndexSet.union(file.own_spelling_of(keys).values())
            return [g for g in groups if _may_hold(self.metadata.row_group(g), near)]
        return list(self.count_keys(file, keys).nonzero()[0].tolist())

    def count_keys(self, file: DataFile, keys: Keys) -> Ints:
        """How many of the keys each row group of a clustered file has."""
        ranks = ranks_among(file.keys, file.own_spelling_of(keys))
        if self.metadata.num_row_groups == 1:
            return np.array([len(ranks)])
        groups = [self._group_of_each_key[start:stop] for start, stop in ranks.spans()]
        return np.bincount(np.concatenate([_NO_GROUPS, *groups]), minlength=len(self.edges) - 1)

    def count_rows(self, numbers: IndexSet) -> Ints:
        """How many of the rows with these numbers each row group has."""
        return np.diff(count_below(numbers, self.edges))

    def runs_with(self, counts: Ints) -> Iterator[list[int]]:
        """The row groups that have any wanted rows, a row group's worth at a time."""
        shares = counts / np.maximum(np.diff(self.edges), 1)
        run, total = list[int](), 0.0
        for group in shares.nonzero()[0].tolist():
            run.append(group)
            if (total := total + max(shares[group], 1 / _GROUPS_PER_READ)) >= 1:
                yield run
                run, total = [], 0.0
        if run:
            yield run

    @cached_property
    def _group_of_each_key(self) -> NDArray[np.uint16]:
        try:
            data = isal_zlib.decompress(base64.b64decode(self.metadata.metadata[GROUPS_KEY]))
        except (isal_zlib.error, KeyError):  # type: ignore[misc]  # the stub has it as an instance
            data = b""
        groups = np.frombuffer(data, _GROUP_NUMBER)
        if len(groups) != self.metadata.num_rows or groups.max() >= self.metadata.num_row_groups:
            raise DamagedFile("its footer does not say which row group has each key")
        return groups


def encode_groups(group_of_each_key: NDArray[np.integer]) -> bytes:
    """The value of `GROUPS_KEY`."""
    return base64.b64encode(
        isal_zlib.compress(group_of_each_key.astype(_GROUP_NUMBER).tobytes(), 3)
    )


def read_footer(store: Store, file: DataFile) -> Footer:
    with store.open(file.path, size=file.size) as stream:
        return Footer(pq.read_metadata(stream))


cached_footer = cachetools.cached(
    cachetools.LRUCache(_CACHED_FOOTER_BYTES, lambda footer: footer.metadata.serialized_size),
    key=lambda store, file: (str(store), file.path, file.size),
    lock=threading.Lock(),
)(read_footer)
"""For lookups, which parsing a large file's footer would dominate. A file never changes."""


def with_dictionaries(schema: pa.Schema, footer: Footer) -> pa.Schema:
    """The schema in which a file's repetitive text is read without being copied for each row."""

    def encoded(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind):
            return pa.list_(kind.value_field.with_type(encoded(kind.value_type)))
        return pa.dictionary(pa.int32(), kind) if kind == pa.string() else kind

    paths = footer.dictionary_paths
    return pa.schema(
        f.with_type(encoded(f.type)) if parquet_path(f) in paths else f for f in schema
    )


def _may_hold(group: pq.RowGroupMetaData, indexes: IndexSet) -> bool:
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema == "cert_index" and column.is_stats_set:
            statistics = column.statistics
            if statistics.has_min_max:
                after = indexes.stops.searchsorted(statistics.min, side="right")
                return bool(after < len(indexes.starts) and indexes.starts[after] <= statistics.max)
    return True
