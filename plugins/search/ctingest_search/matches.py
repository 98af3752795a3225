"""The matches of a search, sorted and deduplicated in DuckDB, which spills to disk if needed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_duckdb import shared_scratch
from ctingest_search import formats
from ctingest_search.query.pattern import Pattern
from ctingest_search.query.terms import rows_of, rows_with

_SCHEMA = pa.schema([*formats.SCHEMA, ("as_der", pa.binary()), ("tbs_sha256", pa.string())])
# Another program's time need not fit DuckDB's type.
_SCHEMA = _SCHEMA.set(_SCHEMA.get_field_index("seen"), pa.field("seen", pa.int64()))
_PENDING_BYTES = 32 << 20
# A key can be in both main and staging, and another program may have stored two rows for it.
_DISTINCT_KEYS = """
    SELECT * FROM found QUALIFY 1 = row_number() OVER (
        PARTITION BY source_url, cert_index ORDER BY seen, sha256, all_domains)
"""
# A precertificate and its certificate share tbs_sha256. A row that lacks it goes by its issuer and
# serial number, and one that lacks those too is never folded.
_UNIQUE_CERTIFICATES = """
    SELECT * FROM found QUALIFY 1 = row_number() OVER (
        PARTITION BY coalesce(
            nullif(tbs_sha256, ''),
            concat_ws(' ', issuer_aggregated, not_before, '')
                || coalesce(nullif(serial_number, ''), sha256),
            concat_ws(' ', source_url, cert_index))
        ORDER BY update_type = 'PrecertLogEntry', seen, source_url, cert_index, sha256)
"""


class Matches:
    """Either rows or names. They can be read once, which closes the database."""

    def __init__(self, pattern: Pattern | None, *, unique: bool, limit: int | None) -> None:
        self.is_empty = True
        self._db, self._pattern = shared_scratch(), pattern
        self._query, self._limit = _UNIQUE_CERTIFICATES if unique else _DISTINCT_KEYS, limit
        self._pending: list[pa.Table] = []
        self._pending_bytes, self._has_table = 0, False

    def add(self, rows: pa.Table) -> None:
        """A column that they lack is null."""
        present = rows.column_names
        columns = [
            rows[f.name].cast(f.type) if f.name in present else pa.nulls(len(rows), f.type)
            for f in _SCHEMA
        ]
        self._add(pa.table(columns, _SCHEMA))

    def add_names_of(self, rows: pa.Table) -> None:
        """The names that the pattern matches. All count in a row that was found by other means."""
        lists = rows["all_domains"].combine_chunks()
        hits = self._pattern.names.hits(lists.flatten()) if self._pattern else np.arange(0)
        is_wanted = ~rows_with(lists, hits)[rows_of(lists)]
        is_wanted[hits] = True
        self.add_names(pc.utf8_lower(lists.flatten().filter(is_wanted).fill_null("")).unique())

    def add_names(self, names: pa.Array) -> None:
        self._add(pa.table({"name": names}))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Newest first."""
        return self._stream(f"FROM ({self._query}) ORDER BY seen DESC, source_url, cert_index DESC")

    def names(self) -> Iterator[str]:
        """Each once, sorted."""
        query = "SELECT DISTINCT name FROM found WHERE name != '' ORDER BY name"
        return (name for batch in self._stream(query) for name in batch["name"].to_pylist())

    def close(self) -> None:
        self._db.close()

    def _add(self, rows: pa.Table) -> None:
        if len(rows):
            self.is_empty = False
            self._pending.append(rows)
            self._pending_bytes += rows.nbytes
        if self._pending_bytes >= _PENDING_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            self._db.register("pending", pa.concat_tables(self._pending))
            statement = "INSERT INTO found" if self._has_table else "CREATE TEMP TABLE found AS"
            self._db.execute(f"{statement} FROM pending")
            self._db.unregister("pending")
            self._pending, self._pending_bytes, self._has_table = [], 0, True

    def _stream(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._db:
            self._flush()
            if not self.is_empty:
                limited = query if self._limit is None else f"{query} LIMIT {self._limit:d}"
                yield from self._db.sql(limited).to_arrow_reader(4096)
