"""The matches of a search, sorted and folded in DuckDB, which spills to disk if they are many."""

import tempfile
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

_PENDING_ROWS = 1 << 16
# A precertificate and its certificate share issuer and serial number, and differ in their hashes.
_FOLDED = """
    SELECT * FROM found QUALIFY 1 = row_number() OVER (
        PARTITION BY issuer_aggregated, not_before, coalesce(nullif(serial_number, ''), sha256)
        ORDER BY update_type = 'PrecertLogEntry', seen, source_url, cert_index)
"""
# A key can be in both main and staging, and another program may have repeated it.
_DISTINCT = "SELECT DISTINCT ON (source_url, cert_index) * FROM found"


class Results:
    def __init__(self, *, unique: bool, limit: int | None) -> None:
        self._spill = tempfile.TemporaryDirectory(prefix="ctingest-")
        self._db = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": "400MB",
                "preserve_insertion_order": False,
                "temp_directory": self._spill.name,
                "threads": 2,
            }
        )
        self._db.execute("SET enable_progress_bar = false")
        self._chosen, self._limit = _FOLDED if unique else _DISTINCT, limit
        self._pending: list[pa.Table] = []
        self._is_empty = True

    def add(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        if sum(map(len, self._pending)) >= _PENDING_ROWS:
            self._flush()

    def rows(self) -> Iterator[dict[str, Any]]:
        """Newest first."""
        order = "ORDER BY seen DESC, source_url, cert_index DESC"
        return self._stream(f"SELECT * EXCLUDE (matched) FROM ({self._chosen}) {order}")

    def names(self) -> Iterator[str]:
        """The names that matched, each once."""
        query = "SELECT DISTINCT unnest(matched) AS name FROM found ORDER BY name"
        return (row["name"] for row in self._stream(query))

    def _flush(self) -> None:
        if self._pending:
            self._db.register("pending", pa.concat_tables(self._pending))
            self._db.execute(
                f"{'CREATE TABLE found AS' if self._is_empty else 'INSERT INTO found'} FROM pending"
            )
            self._db.unregister("pending")
            self._pending, self._is_empty = [], False

    def _stream(self, query: str) -> Iterator[dict[str, Any]]:
        with self._spill, self._db:
            self._flush()
            if not self._is_empty:
                limited = query if self._limit is None else f"{query} LIMIT {self._limit:d}"
                for batch in self._db.sql(limited).to_arrow_reader(4096):
                    yield from batch.to_pylist()
