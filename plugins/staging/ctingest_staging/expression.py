"""Wanted spans minus the union of all coverage, as one Ibis expression."""

from collections.abc import Sequence

import ibis

# The planner passes each log as a number.
_COLUMNS = {"source_url": "int32", "start": "int64", "stop": "int64"}


def gaps(wanted: ibis.Table, coverage: Sequence[ibis.Table]) -> ibis.Table:
    """The maximal spans of `wanted` that no table of `coverage`, such as main and staging, covers.

    Sorted by start, each covered span has a gap before it if it starts after the end of all
    earlier ones. An empty span added at the end of `wanted` finds the last gap in the same way.

        wanted    |------------------------------|
        covered      ====   ======               |
                       ==      =======
        gaps      ...    ...          ...........
    """
    ends = wanted.mutate(start=wanted.stop)
    spans = ibis.union(ends, *(table.filter(table.start < table.stop) for table in coverage))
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


def compiled(coverage_names: Sequence[str]) -> str:
    """The SQL over `wanted` and the named tables. Ibis's own backend is too slow to start."""
    wanted, *coverage = (ibis.table(_COLUMNS, name) for name in ("wanted", *coverage_names))
    return str(ibis.to_sql(gaps(wanted, coverage), dialect="duckdb"))
