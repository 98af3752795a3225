"""How the built-in plugins connect to DuckDB. This is a library for them, and not a plugin."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection


def connect(path: Path | str = ":memory:", /, **settings: str | int | bool) -> Connection:
    """A connection that downloads no extension, reads no Python variable, and prints nothing."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    db = duckdb.connect(path, config={**offline, "python_enable_replacements": False, **settings})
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
