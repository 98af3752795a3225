"""How the built-in plugins connect to DuckDB. This is a library for them, and not a plugin."""

import atexit
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection

_CREATING = threading.Lock()


def connect(path: Path | str = ":memory:", /, **settings: str | int | bool) -> Connection:
    """A connection that downloads no extension, reads no Python variable, and prints nothing."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    db = duckdb.connect(path, config={**offline, "python_enable_replacements": False, **settings})
    return _without_progress_bar(db)


def shared_scratch() -> Connection:
    """A new connection to this process's scratch database, which is quicker than a new database.

    Its temporary tables are its own. All connections together spill to disk above 400 MB.
    """
    with _CREATING:
        return _without_progress_bar(_scratch_of(os.getpid()).cursor())


@cache
def _scratch_of(process: int) -> Connection:
    """For each process, since DuckDB's threads do not survive a fork."""
    folder = tempfile.TemporaryDirectory(prefix="ctingest-")
    atexit.register(folder.cleanup)
    limits: dict[str, str | int | bool] = {"memory_limit": "400MB", "threads": 2}
    return connect(temp_directory=folder.name, preserve_insertion_order=False, **limits)


def _without_progress_bar(db: Connection) -> Connection:
    # In a notebook that lacks ipywidgets the bar is already off, and turning it off raises.
    if db.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        db.execute("SET enable_progress_bar = false")
    return db


@contextmanager
def scratch_database(memory_limit: str, **settings: str | int | bool) -> Iterator[Connection]:
    """A database in memory, which spills to a temporary folder above `memory_limit`."""
    with (
        tempfile.TemporaryDirectory(prefix="ctingest-") as folder,
        connect(memory_limit=memory_limit, temp_directory=folder, **settings) as db,
    ):
        yield db
