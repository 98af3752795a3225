"""Wanted spans minus the union of all coverage, as one Ibis expression."""

import ibis

_COLUMNS = {"source_url": "string", "start": "int64", "stop": "int64"}


def gaps(wanted: ibis.Table, coverage: ibis.Table) -> ibis.Table:
    """The maximal spans of `wanted` that no row of `coverage` touches.

    Sorted by start, each covered span has a gap before it if it begins past all that came
    earlier. An empty span at the end of the wanted one reveals the last gap in the same way.

        wanted    |------------------------------|
        covered      ====   ======               |
                       ==      =======
        gaps      ...    ...          ...........
    """
    ends = wanted.mutate(start=wanted.stop)
    spans = ibis.union(ends, coverage.filter(coverage.start < coverage.stop))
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


def compiled() -> str:
    """Over the tables `wanted` and `coverage`. Ibis only compiles: its backend is slow to start."""
    tables = (ibis.table(_COLUMNS, name) for name in ("wanted", "coverage"))
    return str(ibis.to_sql(gaps(*tables), dialect="duckdb"))
