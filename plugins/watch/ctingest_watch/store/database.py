"""The SQLite file and its schema."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctingest import Error, FatalError, UsageError
from ctingest.disk import remedy_for

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"CTal")
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS checked (source_url TEXT PRIMARY KEY, keys BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS lookbacks (
        id INTEGER PRIMARY KEY AUTOINCREMENT, keys BLOB NOT NULL, added REAL NOT NULL, since REAL);
    CREATE TABLE IF NOT EXISTS items (item TEXT PRIMARY KEY, lookback INTEGER);
    CREATE TABLE IF NOT EXISTS alerts (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, found REAL NOT NULL,
        state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'silenced')),
        body TEXT NOT NULL, as_der BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS pending ON alerts (state) WHERE state = 'pending';
    CREATE TABLE IF NOT EXISTS outbox (
        channel TEXT NOT NULL, number INTEGER NOT NULL, failures INTEGER NOT NULL DEFAULT 0,
        log TEXT, PRIMARY KEY (channel, number));
    CREATE INDEX IF NOT EXISTS notices ON outbox (channel, log, number) WHERE log NOT NULL;
    CREATE TABLE IF NOT EXISTS channels (channel TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS turns ON outbox (channel, failures, number);
    CREATE TABLE IF NOT EXISTS troubles (source_url TEXT PRIMARY KEY);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class Database:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        with self._explaining_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _prepare(self) -> None:
        query = "SELECT *, (SELECT count(*) FROM sqlite_schema)"
        query += " FROM pragma_application_id, pragma_user_version"
        owner, version, tables = self._db.execute(query).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise self._not_ours()
        if version > VERSION:
            raise FatalError(f"{self.path} is from a newer release", remedy="upgrade ctingest")
        if not tables:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(_SCHEMA)

    def _not_ours(self) -> UsageError:
        return UsageError(f"{self.path} is not an alerts file", remedy="give --alerts another")

    def query(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self.transaction() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explaining_errors(), self._db:
            yield self._db

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise self._not_ours() from None
            remedy = remedy_for(error, "fix that, or give --alerts another path")
            raise Error(f"cannot use the alerts file {self.path}: {error}", remedy=remedy) from None
