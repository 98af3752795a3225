"""A ctingest planner that finds gaps by subtracting sets of indexes, with no SQL engine."""

import ctingest
from ctingest.coverage import IndexSet, from_arrow, subtract, to_arrow, unite


class SetPlanner:
    def plan(self, wanted, coverage):
        """`wanted` has a span for each log, and `coverage` a table for main and for staging."""
        due = {span.source_url: IndexSet.covering([span]) for span in wanted}
        stored = unite(*map(from_arrow, coverage))
        return to_arrow(subtract(due, stored))


@ctingest.hookimpl
def ctingest_planner():
    return SetPlanner()
