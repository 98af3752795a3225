"""Logs whose entries have given ages."""

import random
import time

from ctingest_demo.certificates import make_entry
from tests.support.shared import AUTHORITIES

DAY = 86_400


def aged(*runs):
    """Entries from runs of `(count, days ago)`."""
    rng, now = random.Random(0), time.time()
    ages = [days for count, days in runs for _ in range(count)]
    times = [max(round((now - days * DAY) * 1000), 0) for days in ages]
    return [make_entry(rng, each, authorities=AUTHORITIES) for each in times]
