"""Writing the files that take the place of others. Nothing here commits.

A change data feed shows each row of a file that a commit removes as deleted, and each row of a
file that it adds as inserted. So in a table that has one, the rows that are to go are first moved
to files of their own, by a commit that is marked as changing no row.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ctingest import canonical_url
from ctingest.coverage import IndexSet, Keys, are_among, count_keys, first_rows, subtract
from ctingest_delta_sink.files import reading, writing
from ctingest_delta_sink.files.columns import by_url, with_source_url
from ctingest_delta_sink.files.data_file import DataFile, keys_in
from ctingest_delta_sink.files.footer import read_footer, with_dictionaries
from ctingest_delta_sink.files.inspection import scan_keys
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_shared.batches import joined

_PIECE_BYTES = 32 << 20


def rewrite_without(table: OpenTable, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Write a file's rows, without some keys, to new files. They are not committed.

    A clustered file keeps its order, so that it stays as small.
    """
    store, schema = table.store, table.file_schema
    with table.reading(file.path):
        if not (file.is_clustered and scan_keys(store, file) == file):
            yield from rewrite_by_url(table, file, keys)
        elif left := subtract(file.keys, file.own_spelling_of(keys)):
            batches = reading.read(store, file, with_dictionaries(schema, read_footer(store, file)))
            kept = (rows.filter(~are_among(rows, keys)) for rows in batches)
            yield writing.write_stream(store, kept, file.partition, left, file.period)


def rewrite_by_url(table: OpenTable, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Like `rewrite_without`, to sorted files. The rows may be any, whatever the name says."""
    with table.reading(file.path):
        batches = reading.read(table.store, file, table.schema)
        for piece in _pieces(rows.filter(~are_among(rows, keys)) for rows in batches):
            yield from _write_any(table, piece)


def write_new_keys(
    table: OpenTable, batches: Iterable[pa.Table], known: Keys, spellings: Mapping[str, str]
) -> Iterator[DataFile]:
    """Write the first row of each key that is not `known` to new files."""
    known = dict(known)
    for rows in _pieces(batches):
        for url, part in by_url(rows):
            log = canonical_url(url)
            before = known.get(log, IndexSet.empty())
            indexes, firsts = first_rows(part)
            if len(fresh := firsts[~before.holds(indexes)]):
                kept = with_source_url(part.take(fresh), spellings.get(log, log))
                yield from _write(table, kept)
            known[log] = before | IndexSet.of(indexes)


def all_or_none(table: OpenTable, written: Iterable[DataFile]) -> list[DataFile]:
    """Write files. After a failure they are deleted, since the disk may be full."""
    files: list[DataFile] = []
    try:
        for file in written:
            files.append(file)
    except BaseException:
        table.store.delete(file.path for file in files)
        raise
    return files


def split(table: OpenTable, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Write all of a file's rows again, those with one of the keys apart from the others."""
    yield from rewrite_without(table, file, keys)
    yield from rewrite_without(table, file, subtract(keys_in([file]), keys))


def has_other_rows(file: DataFile, keys: Keys) -> bool:
    # Another program's file may have rows with no key.
    is_all_keyed = file.rows == count_keys(file.keys)
    return bool(subtract(keys_in([file]), keys)) or not is_all_keyed


@dataclass
class Replacements:
    """The new files for those that lose some keys. Each is written once, for all attempts."""

    table: OpenTable
    keys: Keys
    _written: dict[tuple[str, bool], list[DataFile]] = field(default_factory=dict)

    def of(self, files: Sequence[DataFile], *, is_split: bool) -> list[DataFile]:
        """With `is_split`, the rows that have the keys are written too."""
        write = split if is_split else rewrite_without

        def new_files() -> Iterator[DataFile]:
            for file in files:
                written = self._written.setdefault((file.path, is_split), [])
                if not written:
                    for new in write(self.table, file, self.keys):
                        written.append(new)
                        yield new

        all_or_none(self.table, new_files())
        return [new for file in files for new in self._written[file.path, is_split]]


def _pieces(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for piece in joined(batches, _PIECE_BYTES):
        yield piece
        # A piece is copied several times, and Arrow would keep all that memory for seconds.
        pa.default_memory_pool().release_unused()


def _write(table: OpenTable, rows: pa.Table) -> list[DataFile]:
    return writing.write(table.store, rows, table.partition_by, table.clustering)


def _write_any(table: OpenTable, rows: pa.Table) -> Iterator[DataFile]:
    """Rows of any logs. Duplicate keys are kept, each in a different file."""
    for _, rest in by_url(rows):
        while len(rest):
            is_first = np.zeros(len(rest), bool)
            is_first[first_rows(rest)[1]] = True
            yield from _write(table, rest.filter(is_first))
            rest = rest.filter(~is_first)
