"""Finding, in DuckDB's plan for a query, which columns and dates it needs."""

import json
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from ctingest_shared.covers.time_range import TimeRange
from ctingest_shared.duckdb import Connection
from ctingest_sql.aggregates import IDENTITY
from ctingest_sql.question import logs_named, times_named

_COMPARISONS = {exp.EQ: operator.eq, exp.GT: operator.gt, exp.GTE: operator.ge}
_COMPARISONS |= {exp.LT: operator.lt, exp.LTE: operator.le}
# A row on the same date as a time may be before or after it, so < and > include that date.
_OF_TIMES = {**_COMPARISONS, exp.GT: operator.ge, exp.LT: operator.le}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_UTC_TIME = re.compile(r"(\d{4}-\d\d-\d\d) [\d:.]+\+00")

Node = Mapping[str, Any]


@dataclass(frozen=True)
class Needs:
    columns: set[str]
    conditions: Sequence[Sequence[exp.Expr]]
    """For each scan of the table, what all the rows that it uses satisfy."""
    times: Sequence[TimeRange]
    """The times of logging that the query's conditions name."""
    logs: set[str]
    """The logs that they name."""
    has_aggregate: bool
    """Whether it reads the view `certificates` or `names`."""

    def has_date(self, date: str) -> bool:
        """False only if no row of that date can affect the result."""
        return any(all(_may_hold(each, date) for each in scan) for scan in self.conditions)


def find_needs(db: Connection, query: str) -> Needs:
    ((_, plan),) = db.execute(f"EXPLAIN (FORMAT JSON) {query}").fetchall()
    columns, conditions = set[str](), []
    roots = json.loads(plan)
    for scan, filters in (each for root in roots for each in _scans(root, ())):
        projected = scan.get("Projections", [])
        columns.update([projected] if isinstance(projected, str) else projected)
        conditions.append([parsed for text in filters if (parsed := _parse(text))])
    texts = [text for root in roots for text in _filters(root)]
    times = [each for text in texts for each in times_named(text, _parse(text))]
    logs = {log for parsed in map(_parse, texts) if parsed for log in logs_named(parsed)}
    return Needs(columns, conditions, times, logs, IDENTITY in plan)


def _filters(node: Node) -> Iterator[str]:
    """Every condition in the plan, also one that is applied after a join or a grouping."""
    for key in ("Expression", "Conditions", "Condition"):
        found = node["extra_info"].get(key, [])
        yield from [found] if isinstance(found, str) else found
    for child in node["children"]:
        yield from _filters(child)


def _scans(node: Node, filters: tuple[str, ...]) -> Iterator[tuple[Node, tuple[str, ...]]]:
    """Each scan of the table, with the filters that are applied directly to its rows."""
    details = node["extra_info"]
    if "ARROW_SCAN" in node["name"]:
        yield details, filters
    is_filter = node["name"] == "FILTER" and isinstance(details.get("Expression"), str)
    for child in node["children"]:
        yield from _scans(child, (*filters, details["Expression"]) if is_filter else ())


def _parse(text: str) -> exp.Expr | None:
    try:
        return sqlglot.parse_one(text, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


def _may_hold(condition: exp.Expr, date: str) -> bool:
    """What is not a plain comparison of `seen` or `seen_date` may hold on any date."""
    condition = condition.unnest()
    if isinstance(condition, exp.And | exp.Or):
        combine = all if isinstance(condition, exp.And) else any
        return combine(_may_hold(part, date) for part in condition.flatten())
    if isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        bounds = (exp.GTE, condition.args["low"]), (exp.LTE, condition.args["high"])
        return all(_may_compare(kind, condition.this, bound, date) for kind, bound in bounds)
    if isinstance(condition, exp.In) and condition.expressions:
        return any(_may_compare(exp.EQ, condition.this, v, date) for v in condition.expressions)
    if type(condition) in _COMPARISONS:
        return _may_compare(type(condition), condition.this, condition.expression, date)
    return True


def _may_compare(kind: Any, left: exp.Expr, right: exp.Expr, date: str) -> bool:
    literal = right.this if isinstance(right, exp.Cast) else right
    is_cast_to_date = isinstance(left, exp.Cast) and left.to.is_type("date")
    column = left.this if is_cast_to_date else left
    if not (isinstance(column, exp.Column) and literal.is_string):
        return True
    if column.name in ("seen", "seen_date") and is_cast_to_date:
        return not _DATE.fullmatch(literal.name) or _COMPARISONS[kind](date, literal.name)
    if column.name == "seen_date":
        return bool(_COMPARISONS[kind](date, literal.name))
    if column.name == "seen" and (time := _UTC_TIME.fullmatch(literal.name)):
        return bool(_OF_TIMES[kind](date, time[1]))
    return True
