import random
from functools import partial

import ibis
import pyarrow as pa
import pytest

from ctingest import Span
from ctingest.coverage import SCHEMA
from ctingest_staging import expression, planner
from ctingest_staging.planner import IbisPlanner


def runs(numbers):
    starts = sorted(n for n in numbers if n - 1 not in numbers)
    stops = sorted(n + 1 for n in numbers if n + 1 not in numbers)
    return zip(starts, stops, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_the_planner_equals_set_arithmetic(seed):
    rng = random.Random(seed)
    base = rng.choice([0, 2**32 - 20, 2**63 - 100])
    logs = [f"https://log.example/{number}'; --" for number in range(60)]
    wanted = [Span(url, *sorted(base + rng.randrange(50) for _ in "ab")) for url in logs[5:]]
    coverage = [
        [
            Span(url, start := base + rng.randrange(60), start + rng.choice([0, 1, 1, 1, 2, 5, 30]))
            for url in logs
            for _ in range(rng.choice([0, 1, 3, 20]))
        ]
        for _ in range(seed % 4)
    ]
    expected = []
    for span in sorted(wanted):
        lacking = set(range(span.start, span.stop))
        for held in (s for spans in coverage for s in spans if s.source_url == span.source_url):
            lacking -= set(range(held.start, held.stop))
        expected += [Span(span.source_url, *run) for run in runs(lacking)]
    tables = [
        pa.table([[getattr(s, name) for s in spans] for name in SCHEMA.names], SCHEMA)
        for spans in coverage
    ]
    found = IbisPlanner().plan(wanted, tables)
    assert [Span(**row) for row in found.to_pylist()] == expected


def test_the_compiled_query_is_kept_and_a_damaged_one_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    query = partial(planner._query.__wrapped__, names := ("main", "staging"))
    assert query() == expression.compiled(names)
    (kept,) = tmp_path.glob("ctingest/queries/*")
    kept.write_text(kept.read_text().replace("<", ">"))
    assert query() == (expected := expression.compiled(names))
    monkeypatch.delattr(expression, "compiled")
    assert query() == expected


def test_the_union_of_main_and_staging_is_in_the_ibis_expression():
    def table(*spans):
        return ibis.memtable(pa.table(list(zip(*spans, strict=True)), SCHEMA))

    main, staging = table(("log", 0, 3)), table(("log", 5, 8))
    found = expression.gaps(table(("log", 0, 10)), [main, staging]).to_pyarrow()
    assert [Span(**row) for row in found.to_pylist()] == [Span("log", 3, 5), Span("log", 8, 10)]
