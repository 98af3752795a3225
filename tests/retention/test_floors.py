"""How far a floor rises."""

import random

import numpy as np
import pyarrow as pa
import pytest

from ctingest.coverage import IndexSet
from ctingest_retention.floors import FloorSearch

NOW, CUTOFF, DELAY = 1000, 500, 100
TIMES = {"V": 300, "o": 450, "y": 700, "F": 10**9, "0": 0, "n": None}


def floor_of(times, window, given_up=0):
    search = FloorSearch(NOW, CUTOFF, DELAY, IndexSet.spanning(0, given_up))
    items = sorted(times.items())
    for at in range(0, len(items), window):
        indexes, seconds = zip(*reversed(items[at : at + window]), strict=True)
        seen = pa.array(seconds, pa.timestamp("s", "UTC"))
        search.add(pa.table({"cert_index": indexes, "time": seen}))
        if search.has_ended:
            break
    return search.floor


@pytest.mark.parametrize("window", [1, 3, 100])
@pytest.mark.parametrize(
    "picture",
    [
        "VVoo|yy",
        "VVoo|",
        "|yVVV",
        "Vo|yooo",
        "..VV..VVo|y",
        "VV|..ooo",
        "|..ooy",
        "VVV|...",
        "VV|..yy",
        "VFVV|y",
        "VnVV|y",
        "VV|Fooy",
        "VV|..0yy",
        "|yy00",
    ],
)
def test_the_floor(picture, window):
    """V is older than the period and the delay, o old, y young, F future, and . a hole."""
    times = {i: TIMES[kind] for i, kind in enumerate(picture.replace("|", "")) if kind != "."}
    assert floor_of(times, window) == picture.index("|")


def test_what_was_given_up_is_no_hole():
    assert floor_of({5: 450, 6: 700}, 10, given_up=5) == 6


@pytest.mark.parametrize("seed", range(40))
def test_no_entry_of_the_period_is_ever_given_up(seed):
    rng = random.Random(seed)
    times = np.array([index * 4 + 100 - rng.uniform(0, DELAY) for index in range(220)], int)
    kept = rng.random()
    stored = {i: int(t) for i, t in enumerate(times) if rng.random() < kept}
    floor = floor_of(stored, rng.choice([1, 7, 500]))
    assert (times[:floor] < CUTOFF).all()
    very_old = [index for index, time in stored.items() if time < CUTOFF - DELAY]
    assert floor > very_old[-2] if len(very_old) > 1 else True
