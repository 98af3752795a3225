"""The catalog's schema, and transactions on it. Times are Unix milliseconds."""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ctingest import FatalError, UsageError
from ctingest_catalog.db.engine import Engine, Row, not_ours
from ctingest_catalog.db.url import CatalogUrl

T = TypeVar("T")

SCHEMA_VERSION = 1
OPEN = 2**62
"""The `ended_in` of a live action."""

_TABLES = {
    "dl_catalog": "catalog_id TEXT NOT NULL, schema_version INTEGER NOT NULL",
    # The versions from `first_version` on are kept. Those up to `mirrored_version` are mirrored.
    "dl_tables": """
        table_id TEXT PRIMARY KEY, location TEXT NOT NULL UNIQUE, version BIGINT NOT NULL,
        first_version BIGINT NOT NULL, mirrored_version BIGINT NOT NULL""",
    "dl_versions": """
        table_id TEXT, version BIGINT, committed_at BIGINT NOT NULL, operation TEXT NOT NULL,
        has_checkpoint BOOLEAN NOT NULL, PRIMARY KEY (table_id, version)""",
    # An action is live from its version until the next action with the same subject.
    "dl_actions": """
        table_id TEXT, version BIGINT, ordinal INTEGER, kind TEXT NOT NULL, subject TEXT NOT NULL,
        ended_in BIGINT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (table_id, version, ordinal)""",
    "dl_mirror_status": """
        table_id TEXT, version BIGINT, state TEXT NOT NULL, attempts INTEGER NOT NULL,
        last_error TEXT, checksum TEXT NOT NULL, checkpoint_checksum TEXT,
        created_at BIGINT NOT NULL, attempted_at BIGINT, next_attempt_at BIGINT,
        mirrored_at BIGINT, PRIMARY KEY (table_id, version)""",
}
_INDEX = "CREATE INDEX dl_actions_in_force ON dl_actions (table_id, kind, ended_in, subject)"
_BATCH_SIZE = 500


def now() -> int:
    return time.time_ns() // 1_000_000


class Database:
    """For any thread. Nothing is created before `create`."""

    def __init__(self, url: CatalogUrl) -> None:
        self.url, self.id = url, ""
        self._engine = _connect(url)
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return str(self.url)

    def exists(self) -> bool:
        if not self.id and self._engine.exists():
            with self.reading():
                self.id = self._identify()
        return bool(self.id)

    def create(self) -> None:
        if self.exists():
            return
        with self.writing():
            self._engine.prepare()
            if not self._identify():
                for name, columns in _TABLES.items():
                    self.rows(f"CREATE TABLE {name} ({columns})")
                if self._engine.has_indexes:
                    self.rows(_INDEX)
                self.insert("dl_catalog", [(str(uuid.uuid4()), SCHEMA_VERSION)])
        self.exists()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._lock, self._engine.transaction(write=False):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._lock, self._engine.transaction(write=True):
            yield

    def rows(self, query: str, *parameters: object) -> list[Row]:
        return self._engine.execute(query, parameters)

    def rows_among(self, query: str, *parameters: object, values: Sequence[object]) -> list[Row]:
        """For a query with `IN ({})` after its last parameter."""
        return [
            row
            for some in _chunks(values)
            for row in self.rows(query.format(_marks(some)), *parameters, *some)
        ]

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        for some in _chunks(rows):
            values = ", ".join([f"({_marks(rows[0])})"] * len(some))
            self.rows(f"INSERT INTO {table} VALUES {values}", *(v for row in some for v in row))

    def close(self) -> None:
        with self._lock:
            self._engine.close()

    def _identify(self) -> str:
        if not (names := {name for (name,) in self.rows(self._engine.list_tables)}):
            return ""
        found = self.rows("SELECT * FROM dl_catalog") if "dl_catalog" in names else []
        if len(found) != 1 or len(found[0]) < 2 or not isinstance(found[0][1], int):
            raise not_ours(self.url)
        if found[0][1] > SCHEMA_VERSION:
            raise FatalError(
                f"the catalog {self} is from a newer release", remedy="upgrade ctingest"
            )
        return str(found[0][0])


def _connect(url: CatalogUrl) -> Engine:
    if url.engine == "sqlite":
        from ctingest_catalog.db.sqlite import Sqlite

        return Sqlite(url)
    if url.engine == "duckdb":
        from ctingest_catalog.db.duckdb import DuckDb

        return DuckDb(url)
    try:
        from ctingest_catalog.db.postgres import Postgres
    except ImportError:
        raise UsageError(
            f"the catalog {url} needs psycopg", remedy="install ctingest with its `postgres` extra"
        ) from None
    return Postgres(url)


def _chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[at : at + _BATCH_SIZE] for at in range(0, len(values), _BATCH_SIZE))


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
