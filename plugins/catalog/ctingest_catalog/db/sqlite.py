"""A catalog in a SQLite file."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from ctingest import FatalError
from ctingest_catalog.db.engine import Row, locked, new_file, not_ours, unusable
from ctingest_catalog.db.url import CatalogUrl

_OLDEST_SQLITE = (3, 35)  # for RETURNING


class Sqlite:
    list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    has_indexes = True

    def __init__(self, url: CatalogUrl) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            cause = f"the catalog {url} needs SQLite 3.35, and Python has {sqlite3.sqlite_version}"
            raise FatalError(cause, remedy="use a newer Python build, or a duckdb:/// catalog")
        self._url = url
        self._db: sqlite3.Connection | None = None

    def exists(self) -> bool:
        return self._url.path.exists()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        try:
            self._db = self._db or self._connect(write)
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._db:
                yield
        except (sqlite3.Error, OSError) as error:
            self.close()
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith("SQLITE_BUSY"):
                raise locked(self._url) from None
            if name == "SQLITE_NOTADB":
                raise not_ours(self._url) from None
            raise unusable(self._url, error) from None

    def execute(self, query: str, parameters: Sequence[object]) -> list[Row]:
        assert self._db is not None
        return self._db.execute(query, parameters).fetchall()

    def prepare(self) -> None:
        """A write transaction is already exclusive."""

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _connect(self, write: bool) -> sqlite3.Connection:
        path = self._url.path
        if write and not path.exists():
            self._create()
        uri = f"{path.as_uri()}?mode=rw"
        db = sqlite3.connect(
            uri,
            timeout=self._url.lock_timeout,
            uri=True,
            isolation_level=None,
            check_same_thread=False,
        )
        db.execute("PRAGMA synchronous = FULL")
        return db

    def _create(self) -> None:
        """With a write-ahead log, readers and the writer do not wait for each other."""
        with new_file(self._url.path) as temporary, closing(sqlite3.connect(temporary)) as db:
            db.execute("PRAGMA journal_mode = WAL")
