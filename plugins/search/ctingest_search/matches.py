"""The matches of a search, sorted and deduplicated in DuckDB, which spills to disk if needed."""

from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa

from ctingest_duckdb import scratch_database

_PENDING_ROWS = 1 << 16
# A precertificate and its certificate share tbs_sha256. A row that lacks it goes by its issuer and
# serial number, and one that lacks those too is never folded.
_UNIQUE_CERTIFICATES = """
    SELECT * FROM found QUALIFY 1 = row_number() OVER (
        PARTITION BY coalesce(
            nullif(tbs_sha256, ''),
            concat_ws(' ', issuer_aggregated, not_before, '')
                || coalesce(nullif(serial_number, ''), sha256),
            concat_ws(' ', source_url, cert_index))
        ORDER BY update_type = 'PrecertLogEntry', seen, source_url, cert_index)
"""
# A key can be in both main and staging, and another program may have stored it twice.
_DISTINCT_KEYS = "SELECT DISTINCT ON (source_url, cert_index) * FROM found"


class Matches:
    """They can be read once, which closes the database."""

    def __init__(self, *, unique: bool, limit: int | None) -> None:
        self._resources = ExitStack()
        database = scratch_database("400MB", preserve_insertion_order=False, threads=2)
        self._db = self._resources.enter_context(database)
        self._query, self._limit = _UNIQUE_CERTIFICATES if unique else _DISTINCT_KEYS, limit
        self._pending: list[pa.Table] = []
        self._is_empty = True

    def add(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        if sum(map(len, self._pending)) >= _PENDING_ROWS:
            self._flush()

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Newest first."""
        order = "ORDER BY seen DESC, source_url, cert_index DESC"
        return self._stream(f"SELECT * EXCLUDE (matched, tbs_sha256) FROM ({self._query}) {order}")

    def names(self) -> Iterator[str]:
        """The names that matched, each once."""
        query = "SELECT DISTINCT unnest(matched) AS name FROM found ORDER BY name"
        return (name for batch in self._stream(query) for name in batch["name"].to_pylist())

    def close(self) -> None:
        self._resources.close()

    def _flush(self) -> None:
        if self._pending:
            self._db.register("pending", pa.concat_tables(self._pending))
            statement = "CREATE TABLE found AS" if self._is_empty else "INSERT INTO found"
            self._db.execute(f"{statement} FROM pending")
            self._db.unregister("pending")
            self._pending, self._is_empty = [], False

    def _stream(self, query: str) -> Iterator[pa.RecordBatch]:
        with self._resources:
            self._flush()
            if not self._is_empty:
                limited = query if self._limit is None else f"{query} LIMIT {self._limit:d}"
                yield from self._db.sql(limited).to_arrow_reader(4096)
