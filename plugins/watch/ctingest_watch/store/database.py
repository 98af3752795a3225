"""The SQLite file and its schema."""

import sqlite3
import stat
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from ctingest import Error, FatalError, UsageError
from ctingest.disk import atomic_write, lock, remedy_for

VERSION = 2
_PRIVATE = 0o600
_APPLICATION_ID = int.from_bytes(b"CTal")
_SCHEMA = f"""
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
    CREATE TABLE IF NOT EXISTS lineages (source_url TEXT PRIMARY KEY, ids TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS watchlist (
        path BLOB NOT NULL, items TEXT NOT NULL, channels TEXT NOT NULL,
        has_table INTEGER NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
"""
# Version 1 counted rows as checked whose names had been read in part, so they get a lookback.
_FROM_VERSION_1 = """
    DELETE FROM lookbacks WHERE id IN (SELECT lookback FROM items WHERE item = '(unparsed)');
    DELETE FROM items WHERE item = '(unparsed)';
    INSERT INTO lookbacks (keys, added)
        SELECT * FROM (
            SELECT CAST(json_group_object(log.key, json(log.value)) AS BLOB) AS keys,
                CAST(strftime('%s') AS REAL)
            FROM checked, json_each(CAST(checked.keys AS TEXT)) AS log
            WHERE json_array_length(log.value, '$[0]') AND EXISTS (SELECT 1 FROM items))
        WHERE keys != CAST('{}' AS BLOB);
    INSERT INTO items SELECT '(unparsed)', last_insert_rowid() WHERE changes();
"""


class AlertsFile:
    def __init__(self, path: Path) -> None:
        self.path, self._lock, self.version = path, threading.Lock(), VERSION
        with self._explaining_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            _create_private(path)
            self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Yields whether this is the one command that watches with it. If so, it is upgraded."""
        with self.lock(Path(f"{self.path}.lock")) as acquired:
            if acquired and self.query("PRAGMA user_version")[0][0] < VERSION:
                with self.transaction() as db:
                    db.executescript(f"BEGIN IMMEDIATE; {_FROM_VERSION_1} {_SCHEMA} COMMIT;")
                self.version = VERSION
            yield acquired

    def lock(self, path: Path) -> AbstractContextManager[bool]:
        """Whoever can read a lock file can hold it, so it is private too."""
        with self._explaining_errors():
            _create_private(path)
            _make_private(path)
        return lock(path, wait=False)

    def copy_to(self, path: Path) -> None:
        """It is safe while another command uses this file. One that is at `path` is kept."""
        with (
            self.transaction() as db,
            suppress(FileExistsError),
            atomic_write(path, overwrite=False) as temporary,
        ):
            _create_private(temporary)
            with closing(sqlite3.connect(temporary)) as copy:
                db.backup(copy)

    def _prepare(self) -> None:
        query = "SELECT *, (SELECT count(*) FROM sqlite_schema)"
        query += " FROM pragma_application_id, pragma_user_version"
        owner, version, tables = self._db.execute(query).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise self._not_ours()
        if version > VERSION:
            raise FatalError(f"{self.path} is from a newer release", remedy="upgrade ctingest")
        for suffix in ("", "-wal", "-shm"):
            _make_private(Path(f"{self.path}{suffix}"))
        self.version = version or VERSION
        if not tables:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")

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


def _create_private(path: Path) -> None:
    """SQLite gives the files beside a database its mode."""
    # Closing a file that exists would release the locks that SQLite has on it in this process.
    with suppress(FileExistsError):
        path.touch(_PRIVATE, exist_ok=False)


def _make_private(path: Path) -> None:
    """A file that its owner has opened to a group, and to nobody else, stays so."""
    with suppress(FileNotFoundError):
        if path.stat().st_mode & stat.S_IRWXO:
            path.chmod(_PRIVATE)
