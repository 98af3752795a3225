"""Reading a table's rows by key, and rewriting files without some keys."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import Progress, canonical_url
from ctingest.coverage import IndexSet, first_rows
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files import reading, writing
from ctingest_delta_sink.files.columns import decode_base64, require_keys, with_source_url
from ctingest_delta_sink.files.data_file import DataFile, Keys, Partition, count_rows
from ctingest_delta_sink.summary.inspector import Inspector
from ctingest_delta_sink.table.snapshot import Table

_PIECE_BYTES = 32 << 20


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

    inspector: Inspector
    files: Sequence[DataFile]
    keys: Keys
    schema: pa.Schema
    source_schema: pa.Schema

    def __iter__(self) -> Iterator[pa.Table]:
        near = IndexSet.union(self.keys.values())
        for file in self.files:
            with self.inspector.reading(file.path):
                for rows in reading.read(self.inspector.store, file, self.schema, near):
                    is_wanted = among(rows, self.keys)
                    wanted = rows.filter(is_wanted) if is_wanted.false_count else rows
                    if len(wanted):
                        yield decode_base64(wanted, self.source_schema)


def select(table: Table, keys: Keys, columns: Sequence[str] | None) -> Selection:
    names = dict.fromkeys([*KEY, *columns]) if columns else table.schema.names
    schema = nullable(table.schema, names)
    return Selection(table.inspector, table.files_with(keys), keys, schema, table.source_schema)


@dataclass(frozen=True)
class Scan:
    """Every row of some files. It needs no open table."""

    inspector: Inspector
    files: Callable[[], Iterable[DataFile]]
    keys: Keys | None
    """If set, the only rows that are wanted."""
    schema: pa.Schema
    source_schema: pa.Schema
    progress: Progress

    def __iter__(self) -> Iterator[pa.Table]:
        self.progress.total = (self.progress.total or 0) + count_rows(self.files())
        for file in self.files():
            with self.inspector.reading(file.path):
                for rows in reading.read(self.inspector.store, file, self.schema):
                    self.progress.done += len(rows)
                    wanted = rows.filter(among(rows, self.keys)) if self.keys else rows
                    yield decode_base64(wanted, self.source_schema)


def scan(
    table: Table,
    logs: Collection[str],
    columns: Sequence[str],
    partition_filter: Callable[[Partition], bool],
    progress: Progress,
) -> Scan:
    keys, listing = {log: table.held(log) for log in logs} or None, table.listing()

    def files() -> Iterator[DataFile]:
        for file in listing:
            has_log = not logs or any(log in logs for log, _, _ in file.bounds)
            if has_log and partition_filter(file.partition):
                yield file

    # Reading one column that is in the file gives the number of its rows.
    schema = nullable(table.schema, dict.fromkeys([*(KEY if keys else KEY[1:]), *columns]))
    return Scan(table.inspector, files, keys, schema, table.source_schema, progress)


def nullable(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    return pa.schema(schema.field(name).with_nullable(True) for name in names)


def rewrite_without(table: Table, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Write a file's rows, without some keys, to new files. They are not committed."""
    with table.reading(file.path):
        batches = reading.read(table.store, file, table.schema)
        for piece in _pieces(rows.filter(pc.invert(among(rows, keys))) for rows in batches):
            yield from _write_any(table, piece)


def write_new_keys(
    table: Table, batches: Iterable[pa.Table], known: Keys, spellings: Mapping[str, str]
) -> Iterator[DataFile]:
    """Write the first row of each key that is not `known` to new files."""
    known = dict(known)
    for rows in _pieces(batches):
        require_keys(rows)
        for url in rows["source_url"].unique().to_pylist():
            log, part = canonical_url(url), rows.filter(pc.equal(rows["source_url"], url))
            before = known.get(log, IndexSet.empty())
            indexes, firsts = first_rows(part)
            if len(fresh := firsts[~before.holds(indexes)]):
                kept = with_source_url(part.take(fresh), spellings.get(log, log))
                yield from writing.write(table.store, kept, table.partition_by)
            known[log] = before | IndexSet.of(indexes)


def _pieces(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for rows in batches:
        held.append(rows)
        size += rows.nbytes
        if size >= _PIECE_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
            # A piece is copied several times, and Arrow would keep all that memory for seconds.
            pa.default_memory_pool().release_unused()
    if held:
        yield pa.concat_tables(held)


def _write_any(table: Table, rows: pa.Table) -> Iterator[DataFile]:
    """Rows of any logs. Duplicate keys are kept, each in a different file."""
    require_keys(rows)
    for url in rows["source_url"].unique().to_pylist():
        rest = rows.filter(pc.equal(rows["source_url"], url))
        while len(rest):
            is_first = np.zeros(len(rest), bool)
            is_first[first_rows(rest)[1]] = True
            yield from writing.write(table.store, rest.filter(is_first), table.partition_by)
            rest = rest.filter(~is_first)
