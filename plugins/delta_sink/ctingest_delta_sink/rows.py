"""Reading a table's rows by key, and writing files again without some of them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink import files
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.table import Table

Keys = Mapping[str, IndexSet]
"""Indexes by the canonical URL of their log."""

_REWRITE_BYTES = 64 << 20


def holding(table: Table, keys: Keys) -> list[DataFile]:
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


def select(table: Table, keys: Keys, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    """Every row with one of the keys, repeats included, in no order."""
    names = dict.fromkeys([*files.KEY, *columns]) if columns else table.schema.names
    schema = pa.schema(table.schema.field(name).with_nullable(True) for name in names)
    for file in holding(table, keys):
        with table.reading(file.path):
            for rows in files.read(table.store, file, schema):
                if len(wanted := rows.filter(among(rows, keys))):
                    yield wanted


def rewrite_without(table: Table, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """New files of ours with all the other rows of a file. They are not committed."""
    held: list[pa.Table] = []
    with table.reading(file.path):
        for rows in files.read(table.store, file, table.schema):
            held.append(rows.filter(pc.invert(among(rows, keys))))
            if sum(part.nbytes for part in held) >= _REWRITE_BYTES:
                yield from _write_any(table, pa.concat_tables(held))
                held = []
    if held:
        yield from _write_any(table, pa.concat_tables(held))


def _write_any(table: Table, rows: pa.Table) -> Iterator[DataFile]:
    """Rows of any logs. A key that repeats goes on repeating, each time in another file."""
    files.require_keys(rows)
    for url in rows["source_url"].unique().to_pylist():
        rest = rows.filter(pc.equal(rows["source_url"], url))
        while len(rest):
            is_first = np.zeros(len(rest), bool)
            is_first[np.unique(np.asarray(rest["cert_index"]), return_index=True)[1]] = True
            yield from files.write(table.store, rest.filter(is_first), table.partition_by)
            rest = rest.filter(~is_first)
