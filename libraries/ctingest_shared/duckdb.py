"""How the built-in plugins connect to DuckDB."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from ctingest import Error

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


@contextmanager
def out_of_space(work: str, remedy: str) -> Iterator[None]:
    """Turn a lack of memory, or of room for temporary files, into an `Error` about some work."""
    try:
        yield
    except (duckdb.Error, OSError, MemoryError) as error:
        # A failure in a stream of results arrives as Arrow's OSError, with DuckDB's text.
        text, folder = str(error), tempfile.gettempdir()
        if re.search("No space left|quota exceeded|File too large|max_temp_directory_size", text):
            cause = f"{work} needs more temporary space than {folder} has"
            raise Error(cause, remedy=f"set TMPDIR to a larger folder, or {remedy}") from None
        if isinstance(error, MemoryError) or "Out of Memory Error" in text:
            raise Error(f"{work} needs too much memory", remedy=remedy) from None
        raise
