"""A sink for PostgreSQL: COPY into a temporary table, then insert the keys that are new."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from ctingest import Error, FatalError, Retryable, UsageError, coverage
from ctingest.coverage import IndexSet

DEFAULT_TABLE = "ct_entries"

# So that a server that has vanished is noticed within a minute. The URL's own values win.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 10}
_TIMEOUTS |= {"keepalives_count": 3}
# libpq would take the rest of such a password for a host or a port, and quote it or look it up.
_UNESCAPED_PASSWORD = re.compile(r"\w+://[^/:@]*:([^/@]*[^/@0-9\]][^/@]*/[^?]*|[^/]*@[^/?]*)@")
_TYPES = {
    pa.int32(): "int4",
    pa.int64(): "int8",
    pa.float64(): "float8",
    pa.bool_(): "bool",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.timestamp("us", "UTC"): "timestamptz",
    pa.list_(pa.string()): "text[]",
}
# In a run of consecutive indexes, the index minus its rank is constant.
_COVERAGE = """
    SELECT source_url, min(cert_index), max(cert_index) + 1 FROM (
        SELECT source_url, cert_index,
               cert_index - dense_rank() OVER (PARTITION BY source_url ORDER BY cert_index) AS run
        FROM {table}) AS keys
    GROUP BY source_url, run
"""
_DELETE = """
    DELETE FROM {table} WHERE source_url = {log} AND cert_index >= {start} AND cert_index < {stop}
"""
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0"


class PostgresSink:
    def __init__(self, url: str, schema: pa.Schema) -> None:
        if _UNESCAPED_PASSWORD.match(url):
            remedy = "write them as %2F and %40, or put the password in ~/.pgpass"
            raise UsageError("the password in a PostgreSQL URL has a / or an @", remedy=remedy)
        base, _, query = url.partition("?")
        parameters = [p for p in query.split("&") if p]
        named = [unquote(p.removeprefix("table=")) for p in parameters if p.startswith("table=")]
        self._url = (
            f"{base}?{'&'.join(p for p in parameters if not p.startswith('table='))}".rstrip("?")
        )
        self._name = named[-1] if named else DEFAULT_TABLE
        self._table = sql.Identifier(*self._name.split(".", 1))
        if unsupported := [field.name for field in schema if field.type not in _TYPES]:
            raise UsageError(
                f"PostgreSQL has no type for {', '.join(unsupported)}",
                remedy="leave it out with --columns",
            )
        self._types = {field.name: _TYPES[field.type] for field in schema}
        try:
            self._db = self._connect()
        except psycopg.Error as error:
            raise Error(
                f"cannot connect to {url}: {_first_line(error)}",
                remedy="check the URL and the server",
            ) from None

    def coverage(self) -> pa.Table:
        with self._transaction() as cursor:
            query = sql.SQL(_COVERAGE).format(table=self._table)
            spans = cursor.execute(query).fetchall() if self._exists(cursor) else []
        return pa.table([[span[n] for span in spans] for n in range(3)], coverage.SCHEMA)

    def coverage_interval(self) -> float:
        """`coverage` reads every key, and a row that is sent twice is only stored once."""
        return 24 * 3600.0

    def exists(self) -> bool:
        with self._transaction() as cursor:
            return self._exists(cursor)

    def stored_columns(self) -> set[str]:
        with self._transaction() as cursor:
            return self._columns(cursor)

    def identity(self) -> str:
        server = self._db.info
        return f"{server.user}@{server.host}:{server.port}/{server.dbname}/{self._name}"

    def write(self, batch: pa.Table) -> None:
        self.replace({}, [batch])

    def replace(self, keys: Mapping[str, IndexSet], batches: Sequence[pa.Table]) -> None:
        names = sql.SQL(", ").join(map(sql.Identifier, self._types))
        typed = sql.SQL(", ").join(
            sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(kind))
            for name, kind in self._types.items()
        )
        with self._transaction() as cursor:

            def run(statement: str, **values: object) -> None:
                literals = {name: sql.Literal(value) for name, value in values.items()}
                query = sql.SQL(statement)
                cursor.execute(
                    query.format(table=self._table, names=names, typed=typed, **literals)
                )

            if not self._exists(cursor):
                cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [self._name])
                run(
                    "CREATE TABLE IF NOT EXISTS {table}"
                    " ({typed}, PRIMARY KEY (source_url, cert_index))"
                )
            for log, indexes in keys.items():
                for start, stop in indexes.spans():
                    run(_DELETE, log=log, start=start, stop=stop)
            run("CREATE TEMPORARY TABLE ctingest_batch ({typed}) ON COMMIT DROP")
            with cursor.copy("COPY ctingest_batch FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(list(self._types.values()))
                for batch in batches:
                    for row in zip(*(_values(batch[name]) for name in self._types), strict=True):
                        copy.write_row(row)
            run(
                "INSERT INTO {table} ({names}) SELECT {names} FROM ctingest_batch"
                " ORDER BY source_url, cert_index ON CONFLICT (source_url, cert_index) DO NOTHING"
            )

    def close(self) -> None:
        self._db.close()

    def _connect(self) -> psycopg.Connection[Any]:
        settings: Any = _TIMEOUTS | conninfo_to_dict(self._url) | {"client_encoding": "utf8"}
        # A pooler in transaction mode cannot keep prepared statements.
        return psycopg.connect(**settings, prepare_threshold=None)

    def _columns(self, cursor: psycopg.Cursor[Any]) -> set[str]:
        return {name for (name,) in cursor.execute(_COLUMNS, [self._table.as_string(cursor)])}

    def _exists(self, cursor: psycopg.Cursor[Any]) -> bool:
        found = self._columns(cursor)
        if found and (lacking := [name for name in self._types if name not in found]):
            raise FatalError(
                f"the table {self._name} lacks {', '.join(lacking)}",
                remedy="choose its columns with --columns, or add ?table=ANOTHER to the URL",
            )
        return bool(found)

    @contextmanager
    def _transaction(self) -> Iterator[psycopg.Cursor[Any]]:
        try:
            if self._db.closed:
                self._db = self._connect()
            with self._db.transaction(), self._db.cursor() as cursor:
                yield cursor
        except (psycopg.OperationalError, psycopg.InternalError) as error:
            # Such as a deadlock, a full disk, or a failover, which leaves this server read-only.
            self._db.close()
            raise Retryable(_first_line(error)) from None
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedTable) as error:
            cause = f"cannot use the table {self._name}: {_first_line(error)}"
            raise Error(cause, remedy="check that it exists, and what this user may do") from None


def _values(column: pa.ChunkedArray) -> list[Any]:
    """PostgreSQL's text cannot hold a zero byte, which another program's rows may have."""
    values: list[Any] = column.to_pylist()
    texts = pc.list_flatten(column) if pa.types.is_list(column.type) else column
    if not pa.types.is_string(texts.type) or not pc.any(pc.match_substring(texts, "\0")).as_py():
        return values
    return [[_escaped(text) for text in v] if isinstance(v, list) else _escaped(v) for v in values]


def _escaped(text: str | None) -> str | None:
    return text and text.replace("\0", "\\x00")


def _first_line(error: psycopg.Error) -> str:
    return str(error).strip().partition("\n")[0]
