import random

import numpy as np
import pytest

from ctingest.coverage import IndexSet, from_arrow, to_arrow


def members(indexes):
    return {n for start, stop in indexes.spans() for n in range(start, stop)}


@pytest.mark.parametrize("seed", range(5))
def test_index_sets_behave_as_sets(seed):
    rng = random.Random(seed)
    for _ in range(100):
        a, b = (
            {n for n in range(40) if rng.random() < d} for d in rng.choices([0, 0.2, 0.8, 1], k=2)
        )
        x, y = (IndexSet.of(rng.sample(list(s) * 2, 2 * len(s))) for s in (a, b))
        assert (members(x), len(x), bool(x)) == (a, len(a), bool(a))
        assert x | y == IndexSet.of(list(a | b))
        assert x & y == IndexSet.of(list(a & b))
        assert x - y == IndexSet.of(list(a - b))
        assert x.overlaps(y) == bool(a & b)
        assert x.holds(range(42)).tolist() == [n in a for n in range(42)]


def test_spans_that_overlap_or_touch_are_joined_and_empty_ones_dropped():
    assert list(IndexSet.spanning([7, 0, 2, 20, 9, 30], [9, 5, 3, 20, 11, 25]).spans()) == [
        (0, 5),
        (7, 11),
    ]


def test_spellings_of_one_log_are_folded():
    spelt = {"https://CT.example/a/": IndexSet.of([1]), "https://ct.example/a": IndexSet.of([2])}
    other = {"https://ct.example/A": IndexSet.of([9])}
    assert (
        from_arrow(to_arrow(spelt | other)) == {"https://ct.example/a": IndexSet.of([1, 2])} | other
    )


def test_a_union_of_millions_of_spans_is_whole():
    parts = (IndexSet.of(np.arange(first, 4_500_000, 3)) for first in (2, 0, 1))
    assert list(IndexSet.union(parts).spans()) == [(0, 4_500_000)]
