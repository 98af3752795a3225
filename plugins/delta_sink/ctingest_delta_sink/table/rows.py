"""Reading a table's rows by key, and rewriting files without some keys."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import Filter, Progress, canonical_url
from ctingest.coverage import IndexSet, first_rows
from ctingest_delta_sink.schema import decode_base64, with_source_url
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.table import data_files
from ctingest_delta_sink.table.data_files import DataFile
from ctingest_delta_sink.table.snapshot import Table
from ctingest_delta_sink.txlog.diagnosis import reading

Keys = Mapping[str, IndexSet]
"""Indexes by the canonical URL of their log."""

_PIECE_BYTES = 96 << 20
_SEARCH_THREADS = min(os.cpu_count() or 1, 4)


def files_with(table: Table, keys: Keys) -> list[DataFile]:
    """The files that have any of the keys."""
    return [
        file
        for file in table.files.values()
        if any(
            (wanted := keys.get(canonical_url(url))) is not None and held.overlaps(wanted)
            for url, held in file.keys.items()
        )
    ]


def among(rows: pa.Table, keys: Keys) -> pa.Array:
    """For each row, whether its key is one of these."""
    found = np.zeros(len(rows), bool)
    indexes = np.asarray(rows["cert_index"].fill_null(-1))
    for url in rows["source_url"].unique().drop_null().to_pylist():
        if (wanted := keys.get(canonical_url(url))) is not None:
            same_log = np.asarray(pc.equal(rows["source_url"], url).fill_null(False))
            found |= same_log & wanted.holds(indexes)
    return pa.array(found)


@dataclass(frozen=True)
class Selection:
    """Every row with one of the keys, repeats included, in no order. It can be pickled."""

    store: Store
    files: Sequence[DataFile]
    keys: Keys
    schema: pa.Schema
    source_schema: pa.Schema
    lost_file_remedy: str

    def __iter__(self) -> Iterator[pa.Table]:
        for file in self.files:
            with reading(self.store, file.path, self.lost_file_remedy):
                for rows in data_files.read(self.store, file, self.schema):
                    if len(wanted := rows.filter(among(rows, self.keys))):
                        yield decode_base64(wanted, self.source_schema)


def select(table: Table, keys: Keys, columns: Sequence[str] | None) -> Selection:
    names = dict.fromkeys([*data_files.KEY, *columns]) if columns else table.schema.names
    schema, remedy = _nullable(table.schema, names), table.txlog.lost_file_remedy
    return Selection(
        table.store, files_with(table, keys), keys, schema, table.source_schema, remedy
    )


def find(
    table: Table,
    row_filter: Filter,
    columns: Sequence[str],
    files: Sequence[DataFile],
    progress: Progress,
) -> Iterator[pa.Table]:
    """The rows that a filter keeps. Its column is searched ahead, on several threads."""
    schema = _nullable(table.schema, columns)
    progress.total = (progress.total or 0) + sum(file.rows for file in files)

    def search(file: DataFile) -> tuple[DataFile, dict[int, Any]]:
        with table.reading(file.path):
            return file, data_files.search(
                table.store, file, _nullable(table.schema, [row_filter.column]), row_filter
            )

    def matches(file: DataFile, masks: dict[int, Any]) -> Iterator[pa.Table]:
        with table.reading(file.path):
            yield from data_files.read_matches(table.store, file, schema, masks)
        progress.done += file.rows

    with ThreadPoolExecutor(_SEARCH_THREADS) as threads:
        ahead: deque[Future[tuple[DataFile, dict[int, Any]]]] = deque()
        for file in files:
            ahead.append(threads.submit(search, file))
            if len(ahead) > 2 * _SEARCH_THREADS:
                yield from matches(*ahead.popleft().result())
        for each in ahead:
            yield from matches(*each.result())


def _nullable(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    return pa.schema(schema.field(name).with_nullable(True) for name in names)


def rewrite_without(table: Table, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Write a file's rows, without some keys, to new files. They are not committed."""
    with table.reading(file.path):
        batches = data_files.read(table.store, file, table.schema)
        for piece in _pieces(rows.filter(pc.invert(among(rows, keys))) for rows in batches):
            yield from _write_any(table, piece)


def write_new_keys(
    table: Table, batches: Iterable[pa.Table], known: dict[str, IndexSet]
) -> Iterator[DataFile]:
    """Write the first row of each key that is not `known` to new files, and add it to `known`."""
    spellings = table.spellings
    for rows in _pieces(batches):
        data_files.require_keys(rows)
        for url in rows["source_url"].unique().to_pylist():
            log, part = canonical_url(url), rows.filter(pc.equal(rows["source_url"], url))
            before = known.get(log, IndexSet.empty())
            indexes, firsts = first_rows(part)
            if len(fresh := firsts[~before.holds(indexes)]):
                kept = with_source_url(part.take(fresh), spellings.get(log, log))
                yield from data_files.write(table.store, kept, table.partition_by)
            known[log] = before | IndexSet.of(indexes)


def _pieces(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for rows in batches:
        held.append(rows)
        size += rows.nbytes
        if size >= _PIECE_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _write_any(table: Table, rows: pa.Table) -> Iterator[DataFile]:
    """Rows of any logs. Duplicate keys are kept, each in a different file."""
    data_files.require_keys(rows)
    for url in rows["source_url"].unique().to_pylist():
        rest = rows.filter(pc.equal(rows["source_url"], url))
        while len(rest):
            is_first = np.zeros(len(rest), bool)
            is_first[first_rows(rest)[1]] = True
            yield from data_files.write(table.store, rest.filter(is_first), table.partition_by)
            rest = rest.filter(~is_first)
