"""Logs that change their history."""

from tests.support.shared import made_up


def rewrite_history(log, *, start=0, size=None):
    """From now on the log serves other entries from `start` on, under heads that it signs."""
    others = made_up(size or log.size, tiled=log.tiled, seed=99)
    log.entries, log.size = [*log.entries[:start], *others[start:]], len(others)
    vars(log).pop("tree", None)
