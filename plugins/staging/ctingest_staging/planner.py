"""The gap planner: the query that `expression` describes, run on DuckDB."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import duckdb
import pyarrow as pa

from ctingest import Span, disk
from ctingest.coverage import SCHEMA


class IbisPlanner:
    def plan(self, wanted: Sequence[Span], coverage: Sequence[pa.Table]) -> pa.Table:
        with tempfile.TemporaryDirectory(prefix="ctingest-") as spill:
            config: dict[str, str | bool | int | float | list[str]] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": "512MB",
                "temp_directory": spill,
            }
            with duckdb.connect(config=config) as db:
                db.execute("SET enable_progress_bar = false")
                db.register("wanted", pa.Table.from_pylist(list(map(asdict, wanted)), SCHEMA))
                db.register("coverage", pa.concat_tables([SCHEMA.empty_table(), *coverage]))
                return db.sql(_query()).to_arrow_table()


@cache
def _query() -> str:
    """Loading Ibis takes longer than all the rest of a short run, so what it compiles is kept."""
    source = (files(__package__) / "expression.py").read_bytes()
    name = hashlib.sha256(source + f"{version('ibis-framework')} {duckdb.__version__}".encode())
    path = disk.cache_folder() / "queries" / f"gaps-{name.hexdigest()[:16]}.sql"
    with suppress(OSError, ValueError):
        query, _, checksum = path.read_text().rpartition("\n-- ")
        if checksum == hashlib.sha256(query.encode()).hexdigest():
            return query
    from ctingest_staging.expression import compiled

    query = compiled()
    with suppress(OSError):
        disk.publish(path, f"{query}\n-- {hashlib.sha256(query.encode()).hexdigest()}".encode())
    return query
