"""Wanted spans minus the union of all coverage, as one Ibis expression run on DuckDB."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict

import duckdb
import ibis
import pyarrow as pa

from ctingest import Span
from ctingest.coverage import SCHEMA

_COLUMNS = {"source_url": "string", "start": "int64", "stop": "int64"}


def gaps(wanted: ibis.Table, coverage: Sequence[ibis.Table]) -> ibis.Table:
    """The maximal spans of `wanted` that no row of `coverage` touches.

    Sorted by start, each covered span has a gap before it if it begins past all that came
    earlier. An empty span at the end of the wanted one reveals the last gap in the same way.

        wanted    |------------------------------|
        covered      ====   ======               |
                       ==      =======
        gaps      ...    ...          ...........
    """
    ends = wanted.mutate(start=wanted.stop)
    spans = ibis.union(ends, *(each.filter(each.start < each.stop) for each in coverage))
    bounds = wanted.rename(low="start", high="stop")
    spans = spans.join(bounds, "source_url")
    earlier = ibis.window(group_by="source_url", order_by="start", rows=(None, -1))
    reached = spans.stop.max().over(earlier).fill_null(spans.low)
    found = spans.select(
        "source_url",
        start=ibis.greatest(reached, spans.low),
        stop=ibis.least(spans.start, spans.high),
    )
    return found.filter(found.start < found.stop).order_by("source_url", "start")


class IbisPlanner:
    def plan(self, wanted: Sequence[Span], coverage: Sequence[pa.Table]) -> pa.Table:
        tables = {"wanted": pa.Table.from_pylist([asdict(span) for span in wanted], SCHEMA)}
        tables |= {f"coverage_{number}": table for number, table in enumerate(coverage)}
        first, *rest = (ibis.table(_COLUMNS, name) for name in tables)
        # Ibis only compiles: its own backend is slower to start and has no use for these settings.
        query = ibis.to_sql(gaps(first, rest), dialect="duckdb")
        with tempfile.TemporaryDirectory(prefix="ctingest-") as spill:
            config: dict[str, str | bool | int | float | list[str]] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": "512MB",
                "temp_directory": spill,
            }
            with duckdb.connect(config=config) as db:
                db.execute("SET enable_progress_bar = false")
                for name, table in tables.items():
                    db.register(name, table)
                return db.sql(query).to_arrow_table()
