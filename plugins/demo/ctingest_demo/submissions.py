"""Which logs get each certificate, and when they publish it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Submissions = NDArray[Any]
"""A record of `_FIELDS` for each entry. Times are in milliseconds."""

_FIELDS = [
    ("certificate", "i4"),
    ("is_final", "?"),
    ("log", "i2"),
    ("timestamp", "i8"),
    ("published", "i8"),
]
_HOUR = 3_600_000


def submit(
    rng: np.random.Generator, issued: NDArray[np.int64], logs: int, late: float = 0.1
) -> Submissions:
    """Submit certificates, given by their times of issue. The result is in their order.

    A precertificate goes to 2 to 4 logs at once, and so does its final form a few seconds later.
    The share `late` of the entries is submitted 2 hours to 4 days later instead. The first log
    publishes an entry 2 seconds after its timestamp, the last after an hour, and others in between.
    """
    forms = 2 * len(issued)
    choices = rng.permuted(np.tile(np.arange(logs, dtype=np.int16), (forms, 1)), axis=1)
    form, choice = np.nonzero(np.arange(logs) < rng.integers(2, 5, (forms, 1)))
    count = len(form)
    made = np.empty(count, _FIELDS)
    made["certificate"], made["is_final"] = np.divmod(form, 2)
    made["log"] = choices[form, choice]
    wait = rng.integers(0, 1000, count) + 2000 * made["is_final"]
    long_wait = 2 * _HOUR * 48 ** rng.random(count)
    made["timestamp"] = issued[form // 2] + np.where(rng.random(count) < late, long_wait, wait)
    # The jitter leaves a log's timestamps slightly out of order.
    delay = np.geomspace(2000, _HOUR, logs)[made["log"]] + rng.integers(0, 1000, count)
    made["published"] = made["timestamp"] + delay
    return made


def in_log(submissions: Submissions, log: int) -> Submissions:
    """One log's entries, in the order of their indexes."""
    own: Submissions = submissions[submissions["log"] == log]
    return own[np.argsort(own["published"], kind="stable")]
