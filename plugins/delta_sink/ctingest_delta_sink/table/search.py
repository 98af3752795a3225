"""Searching a table's files on several threads, by a filter or by keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ctingest import Filter, Progress, canonical_url, columns_read_by, run_ahead
from ctingest.coverage import IndexSet
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files import reading, searching
from ctingest_delta_sink.files.columns import decode_base64
from ctingest_delta_sink.files.data_file import DataFile, Keys
from ctingest_delta_sink.files.searching import Footer
from ctingest_delta_sink.table.rows import RowSource, among, nullable

# So that the threads share a large file, and its progress shows.
_GROUPS_PER_TASK = 64


@dataclass(frozen=True)
class _Found:
    file: DataFile
    footer: Footer
    rows: IndexSet
    """By their numbers in the file."""
    rows_searched: int = 0


def find(
    table: RowSource,
    row_filter: Filter,
    columns: Sequence[str],
    files: Iterable[DataFile],
    keys: Keys | None,
    progress: Progress,
) -> Iterator[pa.Table]:
    """The rows that a filter keeps. With `keys`, it skips the row groups that have none of them."""
    inputs = nullable(table.schema, columns_read_by(row_filter))

    def keeps(rows: pa.Table) -> object:
        return row_filter(decode_base64(rows, table.source_schema))

    def search(file: DataFile, footer: Footer, groups: Sequence[int]) -> _Found:
        with table.reading(file.path):
            found = searching.by_filter(table.store, file, footer, groups, inputs, keeps)
        return _Found(file, footer, found, footer.rows_in(groups))

    def read_footer(file: DataFile) -> tuple[DataFile, Footer]:
        with table.reading(file.path):
            return file, searching.read_footer(table.store, file)

    def searches() -> Iterator[Callable[[], _Found]]:
        for file, footer in run_ahead(partial(read_footer, file) for file in files):
            groups = _groups_with(file, footer, keys)
            progress.done += file.rows - footer.rows_in(groups)
            for at in range(0, len(groups), _GROUPS_PER_TASK):
                yield partial(search, file, footer, groups[at : at + _GROUPS_PER_TASK])

    def counted(results: Iterable[_Found]) -> Iterator[_Found]:
        for found in results:
            progress.done += found.rows_searched
            yield found

    return _read(table, counted(run_ahead(searches())), columns)


def take(
    table: RowSource, keys: Keys, columns: Sequence[str], files: Iterable[DataFile]
) -> Iterator[pa.Table]:
    """The rows with some keys, which may be scattered."""

    def locate(file: DataFile) -> _Found:
        with table.reading(file.path):
            footer = searching.cached_footer(table.store, file)
            if file.is_ours:
                found = searching.by_rank(file, keys[canonical_url(file.url)])
            else:
                groups, inputs = _groups_with(file, footer, keys), nullable(table.schema, KEY)
                keeps = partial(among, keys=keys)
                found = searching.by_filter(table.store, file, footer, groups, inputs, keeps)
        return _Found(file, footer, found)

    return _read(table, run_ahead(partial(locate, file) for file in files), columns)


def _groups_with(file: DataFile, footer: Footer, keys: Keys | None) -> list[int]:
    groups = range(footer.metadata.num_row_groups)
    if keys is None:
        return list(groups)
    near = IndexSet.union(keys[log] for log, _, _ in file.bounds if log in keys)
    return [g for g in groups if reading.may_hold(footer.metadata.row_group(g), near)]


def _read(
    table: RowSource, results: Iterable[_Found], columns: Sequence[str]
) -> Iterator[pa.Table]:
    schema = nullable(table.schema, columns)

    def batches(found: _Found, groups: Sequence[int]) -> Iterator[pa.Table]:
        file, footer = found.file, found.footer
        with table.reading(file.path):
            for rows in searching.read_rows(table.store, file, footer, schema, groups, found.rows):
                yield decode_base64(rows, table.source_schema)

    def read(found: _Found, groups: Sequence[int]) -> Iterable[pa.Table]:
        rows = batches(found, groups)
        # Another program's row group may be of any size, so it is read as it is consumed.
        return list(rows) if found.footer.has_small_groups else rows

    def reads() -> Iterator[Callable[[], Iterable[pa.Table]]]:
        for found in results:
            if found.rows:
                yield from (partial(read, found, run) for run in found.footer.runs_with(found.rows))
            else:  # so that the caller can stop a search that finds nothing
                yield lambda: [schema.empty_table()]

    for each in run_ahead(reads()):
        yield from each
