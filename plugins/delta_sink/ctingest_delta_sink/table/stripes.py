"""Cutting keys into stripes, so that a reader of many logs reads a clustered file only once."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ctingest.coverage import IndexSet, Keys, intersect, subtract
from ctingest_delta_sink.files.data_file import DataFile, keys_in, log_of
from ctingest_delta_sink.files.file_keys import nth

# Smaller files share a stripe, since a reader has a fixed cost for each log of each stripe.
_ENOUGH_ROWS = 1 << 18
_LOWEST = -(2**63)


def stripes(files: Sequence[DataFile], keys: Keys, stored: Keys) -> Iterator[Keys]:
    """`files` are those that have any of the keys, and `stored` is the table's coverage.

    A stripe is sized by some files: for each log, it runs over as many stored keys as they hold.
    Taking the files' own keys instead would put a log out of order wherever its dates are.
    """
    clustered = {log_of(url) for file in files if file.is_clustered for url in file.keys}
    left = {log: indexes for log, indexes in keys.items() if log in clustered and indexes}
    yield from ({log: indexes} for log, indexes in keys.items() if log not in left and indexes)
    shared, counts, taken = intersect(left, stored), Counter[str](), Counter[str]()
    for file in sorted(files, key=_position):
        counts.update({log: len(own) for log, own in intersect(keys_in([file]), shared).items()})
        if counts.total() >= _ENOUGH_ROWS:
            taken.update(counts)
            lasts = {log: nth(shared[log], min(taken[log], len(shared[log])) - 1) for log in counts}
            stripe = intersect(
                left, {log: IndexSet.spanning(_LOWEST, n + 1) for log, n in lasts.items()}
            )
            left, counts = subtract(left, stripe), Counter()
            yield from filter(None, [stripe])
    yield from filter(None, [left])


def _position(file: DataFile) -> tuple[str, tuple[int, ...], list[tuple[str, int, int]]]:
    return str(file.partition), file.period or (), [] if file.period else file.bounds
