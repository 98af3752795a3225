"""Choosing rows by key, and rewriting files without some keys."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import canonical_url
from ctingest.coverage import IndexSet, first_rows
from ctingest_delta_sink.files import reading, writing
from ctingest_delta_sink.files.columns import by_url, with_source_url
from ctingest_delta_sink.files.data_file import DataFile, Keys
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_shared.batches import joined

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


def rewrite_without(table: OpenTable, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Write a file's rows, without some keys, to new files. They are not committed."""
    with table.reading(file.path):
        batches = reading.read(table.store, file, table.schema)
        for piece in _pieces(rows.filter(pc.invert(among(rows, keys))) for rows in batches):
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
                yield from writing.write(table.store, kept, table.partition_by)
            known[log] = before | IndexSet.of(indexes)


def _pieces(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for piece in joined(batches, _PIECE_BYTES):
        yield piece
        # A piece is copied several times, and Arrow would keep all that memory for seconds.
        pa.default_memory_pool().release_unused()


def _write_any(table: OpenTable, rows: pa.Table) -> Iterator[DataFile]:
    """Rows of any logs. Duplicate keys are kept, each in a different file."""
    for _, rest in by_url(rows):
        while len(rest):
            is_first = np.zeros(len(rest), bool)
            is_first[first_rows(rest)[1]] = True
            yield from writing.write(table.store, rest.filter(is_first), table.partition_by)
            rest = rest.filter(~is_first)
