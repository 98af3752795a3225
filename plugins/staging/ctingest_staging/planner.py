"""The gap planner: the query that `expression` describes, run on DuckDB."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import Span, disk
from ctingest.coverage import SCHEMA
from ctingest_shared.duckdb import scratch_database


class IbisPlanner:
    def plan(self, wanted: Sequence[Span], coverage: Sequence[pa.Table]) -> pa.Table:
        names = tuple(f"coverage_{number}" for number in range(len(coverage)))
        spans = pa.Table.from_pylist(list(map(asdict, wanted)), SCHEMA)
        urls = spans["source_url"].unique().sort()
        with scratch_database("256MB") as db:
            for name, table in zip(("wanted", *names), (spans, *coverage), strict=True):
                # Sorting millions of URLs would take most of the time and the memory.
                db.register(name, _with_logs(table, pc.index_in(table["source_url"], urls)))
            gaps = db.sql(_query(names)).to_arrow_table()
        return _with_logs(gaps, urls.take(gaps["source_url"]))


def _with_logs(spans: pa.Table, logs: pa.ChunkedArray) -> pa.Table:
    return pa.table([logs, spans["start"], spans["stop"]], SCHEMA.names)


@cache
def _query(coverage_names: tuple[str, ...]) -> str:
    """Importing Ibis takes longer than the rest of a short run, so its SQL is cached on disk."""
    source = (files(__package__) / "expression.py").read_text("utf-8")
    key = repr([source, coverage_names, version("ibis-framework"), duckdb.__version__])
    path = disk.cache_folder() / "queries" / f"gaps-{disk.short_hash(key)}.sql"
    with suppress(OSError, ValueError):
        query, _, checksum = path.read_text().rpartition("\n-- ")
        if checksum == disk.short_hash(query):
            return query
    from ctingest_staging.expression import compiled

    query = compiled(coverage_names)
    with suppress(OSError):
        disk.publish(path, f"{query}\n-- {disk.short_hash(query)}".encode())
    return query
