"""The SQLite file."""

import sqlite3
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from ctingest import Error, FatalError, UsageError
from ctingest.disk import atomic_write, lock, remedy_for
from ctingest_watch.certificate import organization_of
from ctingest_watch.store.schema import APPLICATION_ID, VERSION, upgrade_from

_PRIVATE = 0o600
# An alert can have tens of thousands of names.
_PAGE = 64


class AlertsFile:
    def __init__(self, path: Path) -> None:
        self.path, self._lock, self.version = path, threading.RLock(), VERSION
        self._is_in_transaction = False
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
            if acquired and (version := self.query("PRAGMA user_version")[0][0]) < VERSION:
                with self.transaction() as db:
                    db.create_function("organization_of", 1, organization_of)
                    db.executescript(upgrade_from(version))
            self.version = VERSION if acquired else self.version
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
        if tables and owner != APPLICATION_ID:
            raise self._not_ours()
        if version > VERSION:
            raise FatalError(f"{self.path} is from a newer release", remedy="upgrade ctingest")
        for suffix in ("", "-wal", "-shm"):
            _make_private(Path(f"{self.path}{suffix}"))
        self.version = version or VERSION
        if not tables:
            self._db.execute("PRAGMA journal_mode = WAL")
            try:
                self._db.executescript(upgrade_from(0))
            except sqlite3.OperationalError:  # another command may have been quicker
                self._db.rollback()
                if self._db.execute("PRAGMA user_version").fetchone()[0] != VERSION:
                    raise

    def _not_ours(self) -> UsageError:
        return UsageError(f"{self.path} is not an alerts file", remedy="give --alerts another")

    def query(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self.transaction() as db:
            return db.execute(query, values).fetchall()

    def in_pages(self, query: str, after: int, *values: object) -> Iterator[sqlite3.Row]:
        """The query's first column is a number, which has to be above its first parameter."""
        while rows := self.query(f"{query} LIMIT {_PAGE}", after, *values):
            yield from rows
            after = rows[-1][0]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Within another, it is part of that one."""
        with self._lock:
            if self._is_in_transaction:
                yield self._db
                return
            self._is_in_transaction = True
            try:
                with self._explaining_errors(), self._db:
                    yield self._db
            finally:
                self._is_in_transaction = False

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise self._not_ours() from None
            remedy = remedy_for(error, "fix that, or give --alerts another path")
            raise Error(f"cannot use the alerts file {self.path}: {error}", remedy=remedy) from None


@contextmanager
def reading(path: Path) -> Iterator[AlertsFile]:
    """An existing file. An earlier release may be using its own, so that is read from a copy."""
    with closing(AlertsFile(require_file(path))) as file:
        if file.version == VERSION:
            yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            file.copy_to(copy := Path(folder, path.name))
            with closing(AlertsFile(copy)) as upgraded, upgraded.locked():
                yield upgraded


@contextmanager
def changing(path: Path) -> Iterator[AlertsFile]:
    """An existing file, which a watcher may be using."""
    with closing(AlertsFile(require_file(path))) as file:
        if file.version < VERSION:
            with file.locked() as is_upgraded:
                if not is_upgraded:
                    cause = f"an earlier release is watching with {path}"
                    raise Error(cause, remedy="restart that command with this release")
        yield file


def require_file(path: Path) -> Path:
    if not path.exists():
        remedy = "check --table and --alerts, or add the follower's --no-table and --watchlist"
        raise Error(f"there is no alerts file at {path}", remedy=remedy)
    return path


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
