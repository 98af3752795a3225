"""A catalog in a DuckDB file, which only one process at a time can have open.

The connected process holds the lock FILE.lock, and the next in line holds FILE.next. Connecting
is slow, so a connection is kept until another process is waiting, or it has been idle briefly.
"""

import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import duckdb

from ctingest import Backoff, disk
from ctingest_catalog.db.engine import Row, locked, new_file, not_ours, unusable
from ctingest_catalog.db.url import CatalogUrl
from ctingest_shared.duckdb import connect

_IDLE_TIMEOUT, _POLL_INTERVAL = 0.25, 0.01
_BACKOFF = Backoff(0.005, 0.005)


class DuckDb:
    list_tables = "SELECT table_name FROM duckdb_tables()"
    # It finds recent rows by the range of each block, and an index would only slow its writes.
    has_indexes = False

    def __init__(self, url: CatalogUrl) -> None:
        self._url = url
        self._lock, self._next = (Path(f"{url.path}.{name}") for name in ("lock", "next"))
        self._db: duckdb.DuckDBPyConnection | None = None
        self._resources = ExitStack()
        self._busy = threading.RLock()
        self._used = 0.0
        # A daemon thread that is inside DuckDB when Python shuts down aborts the process. So at
        # exit, the main thread waits for any transaction, and lets no other begin.
        weakref.finalize(self, self._busy.acquire)

    def exists(self) -> bool:
        return self._url.path.exists()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        with self._busy:
            try:
                if disk.is_locked(self._next):
                    self.close()
                self._db = self._db or self._acquire_and_connect(write)
                self._db.begin()
                yield
                self._db.commit()
            except (duckdb.Error, OSError) as error:
                self.close()
                raise unusable(self._url, error) from None
            except BaseException:
                self.close()  # which rolls back
                raise
            self._used = time.monotonic()

    def execute(self, query: str, parameters: Sequence[object]) -> list[Row]:
        assert self._db is not None
        return self._db.execute(query, parameters).fetchall()

    def prepare(self) -> None:
        """No other process has the file open."""

    def close(self) -> None:
        with self._busy, suppress(duckdb.Error):  # what was committed is in its write-ahead log
            self._db = None
            self._resources.close()

    def _acquire_and_connect(self, write: bool) -> duckdb.DuckDBPyConnection:
        deadline, path = time.monotonic() + self._url.lock_timeout, self._url.path

        def hold(try_lock: Callable[[], AbstractContextManager[bool]], stack: ExitStack) -> None:
            timeout = deadline - time.monotonic()
            if not stack.enter_context(
                disk.wait_for_lock(try_lock, timeout=timeout, backoff=_BACKOFF)
            ):
                raise locked(self._url)

        if not self._lock.exists() and path.exists():
            self._check_kind()  # before we create lock files beside another program's file
        with ExitStack() as queue:
            hold(partial(disk.lock, self._next, wait=False), queue)
            hold(partial(disk.lock, self._lock, wait=False), self._resources)
        if write and not path.exists():
            with new_file(path) as temporary:
                connect(temporary).close()
        self._check_kind()
        hold(self._try_connect, self._resources)
        assert self._db is not None
        # The thread must not hold the connection, or it would be the one to destroy it.
        self._resources.callback((closed := threading.Event()).set)
        threading.Thread(target=self._release_when_idle, args=[closed], daemon=True).start()
        return self._db

    def _check_kind(self) -> None:
        """DuckDB would open a CSV or a SQLite file too."""
        with self._url.path.open("rb") as file:
            if file.read(12)[8:] != b"DUCK":
                raise not_ours(self._url)

    @contextmanager
    def _try_connect(self) -> Iterator[bool]:
        """DuckDB has its own lock on the file, which another program may hold."""
        try:
            self._db = connect(self._url.path, threads=1)
        except duckdb.IOException as error:
            if "lock" not in str(error).replace(self._url.target, ""):
                raise
        with self._db or nullcontext():
            yield self._db is not None

    def _release_when_idle(self, closed: threading.Event) -> None:
        while not closed.wait(_POLL_INTERVAL):
            with self._busy, suppress(OSError):
                idle = time.monotonic() - self._used > _IDLE_TIMEOUT
                if not closed.is_set() and (idle or disk.is_locked(self._next)):
                    self.close()
