"""The times and the logs that a query's conditions name, which decide whether it is complete."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from sqlglot import exp

from ctingest import canonical_url
from ctingest_shared.covers.time_range import TimeRange

_TIME_COLUMN = re.compile(r"\b(seen|seen_date|first_seen|last_seen)\b")
_ANY_TIME = TimeRange(datetime.min.replace(tzinfo=UTC))
"""For a condition on the time that is not understood."""


def times_named(text: str, condition: exp.Expr | None) -> Iterator[TimeRange]:
    """`condition` is the text as parsed, if it could be."""
    if condition:
        yield from _times_in(condition)
    elif _TIME_COLUMN.search(text):
        yield _ANY_TIME


def logs_named(condition: exp.Expr) -> Iterator[str]:
    for each in _parts(condition):
        if isinstance(each, exp.EQ | exp.In) and each.this.unnest().name == "source_url":
            values = each.expressions or [each.expression]
            yield from (canonical_url(value.name) for value in values if value and value.is_string)


def _parts(condition: exp.Expr) -> Iterator[exp.Expr]:
    if isinstance(condition := condition.unnest(), exp.And | exp.Or):
        for part in condition.flatten():
            yield from _parts(part)
    else:
        yield condition


def _times_in(condition: exp.Expr) -> Iterator[TimeRange]:
    for part in _parts(condition):
        # One that compares the time with another column names no time. A plan calls the result of
        # a subquery SUBQUERY.
        columns = [each.name for each in part.find_all(exp.Column) if each.name != "SUBQUERY"]
        if len(columns) == 1 and _TIME_COLUMN.fullmatch(columns[0]) and not part.find(exp.Is):
            try:
                yield from _ranges(part)
            except (ValueError, OverflowError):
                yield _ANY_TIME


def _ranges(comparison: exp.Expr) -> list[TimeRange]:
    """Raises `ValueError` unless it plainly compares the time with constants."""
    column = comparison.this.unnest() if isinstance(comparison.this, exp.Expr) else None
    if not isinstance(column.this if isinstance(column, exp.Cast) else column, exp.Column):
        raise ValueError(comparison)
    match comparison:
        case exp.Between():
            low, high = _extent(comparison.args["low"]), _extent(comparison.args["high"])
            return [TimeRange(low[0], high[1])]
        case exp.EQ() | exp.In():
            values = comparison.expressions or [comparison.expression]
            return [TimeRange(*_extent(value)) for value in values]
        case exp.GTE() | exp.GT():
            start, stop = _extent(comparison.expression)
            return [TimeRange(since=start if isinstance(comparison, exp.GTE) else stop)]
        case exp.LT() | exp.LTE():
            start, stop = _extent(comparison.expression)
            return [TimeRange(until=start if isinstance(comparison, exp.LT) else stop)]
    raise ValueError(comparison)


def _extent(value: exp.Expr | None) -> tuple[datetime, datetime]:
    """The first moment of a date or a time, and the first after it."""
    literal = value.this if isinstance(value, exp.Cast) else value
    if not (literal and literal.is_string):
        raise ValueError(value)
    start = datetime.fromisoformat(literal.name)
    start = start.replace(tzinfo=start.tzinfo or UTC)
    return start, start + (timedelta(microseconds=1) if ":" in literal.name else timedelta(days=1))
