"""A catalog in a DuckDB file, which one process at a time can have open. So we take turns.

Whoever is connected holds the lock FILE.lock, and whoever is next holds FILE.next. Connecting is
slow, so a connection is kept until someone is next, or it has been idle for a moment.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from ctingest import disk
from ctingest_catalog.db.engine import Row, locked, new_file, not_ours, unusable
from ctingest_catalog.db.url import CatalogUrl

_IDLE, _GLANCE = 0.25, 0.01
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}


class DuckDb:
    list_tables = "SELECT table_name FROM duckdb_tables()"
    # It finds recent rows by the range of each block, and an index would only slow its writes.
    has_indexes = False

    def __init__(self, address: CatalogUrl) -> None:
        self._address = address
        self._lock, self._next = (Path(f"{address.path}.{name}") for name in ("lock", "next"))
        self._db: duckdb.DuckDBPyConnection | None = None
        self._turn = ExitStack()
        self._busy = threading.RLock()
        self._used = 0.0

    def exists(self) -> bool:
        return self._address.path.exists()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        with self._busy:
            try:
                if disk.is_locked(self._next):
                    self.close()
                self._db = self._db or self._take_turn(write)
                self._db.begin()
                yield
                self._db.commit()
            except (duckdb.Error, OSError) as error:
                self.close()
                raise unusable(self._address, error) from None
            except BaseException:
                self.close()  # which rolls back
                raise
            self._used = time.monotonic()

    def execute(self, query: str, parameters: Sequence[object]) -> list[Row]:
        assert self._db is not None
        return self._db.execute(query, parameters).fetchall()

    def prepare(self) -> None:
        """We have the file to ourselves."""

    def close(self) -> None:
        with self._busy, suppress(duckdb.Error):  # what was committed is in its write-ahead log
            self._db = None
            self._turn.close()

    def _take_turn(self, write: bool) -> duckdb.DuckDBPyConnection:
        deadline, path = time.monotonic() + self._address.patience, self._address.path

        def wait_for(attempt: Callable[[], bool]) -> None:
            while not attempt():
                if time.monotonic() > deadline:
                    raise locked(self._address)
                time.sleep(_GLANCE / 2)

        if not self._lock.exists() and path.exists():
            self._check_kind()  # before we leave files beside a stranger's
        with ExitStack() as queue:
            wait_for(lambda: _hold(self._next, queue))
            wait_for(lambda: _hold(self._lock, self._turn))
        if write and not path.exists():
            with new_file(path) as draft:
                duckdb.connect(draft, config=_CONFIG).close()
        self._check_kind()
        wait_for(self._connect)
        assert self._db is not None
        threading.Thread(target=self._give_way, args=[self._db], daemon=True).start()
        return self._db

    def _check_kind(self) -> None:
        """DuckDB would open a CSV or a SQLite file too."""
        with self._address.path.open("rb") as file:
            if file.read(12)[8:] != b"DUCK":
                raise not_ours(self._address)

    def _connect(self) -> bool:
        try:
            self._db = self._turn.enter_context(duckdb.connect(self._address.path, config=_CONFIG))
        except duckdb.IOException as error:
            if "lock" not in str(error).replace(self._address.target, ""):
                raise
        return self._db is not None

    def _give_way(self, db: duckdb.DuckDBPyConnection) -> None:
        while self._db is db:
            time.sleep(_GLANCE)
            with self._busy, suppress(OSError):
                idle = time.monotonic() - self._used > _IDLE
                if self._db is db and (idle or disk.is_locked(self._next)):
                    self.close()


def _hold(path: Path, stack: ExitStack) -> bool:
    with ExitStack() as attempt:
        if got := attempt.enter_context(disk.lock(path, wait=False)):
            stack.push(attempt.pop_all())
    return got
