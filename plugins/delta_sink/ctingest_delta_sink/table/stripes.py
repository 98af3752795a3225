"""Cutting keys into stripes, so that a reader of many logs reads a clustered file only once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ctingest.coverage import Keys, intersect
from ctingest_delta_sink.files.data_file import DataFile, keys_in, log_of
from ctingest_delta_sink.files.file_keys import between_ranks

# Smaller files share a stripe, since a reader has a fixed cost for each log of each stripe.
_ENOUGH_ROWS = 1 << 18


def stripes(files: Sequence[DataFile], keys: Keys) -> Iterator[Keys]:
    """`files` are those that have any of the keys."""
    clustered = {log_of(url) for file in files if file.is_clustered for url in file.keys}
    shared = {log: indexes for log, indexes in keys.items() if log in clustered and indexes}
    yield from ({log: indexes} for log, indexes in keys.items() if log not in shared and indexes)
    # A stripe takes as many of a log's next keys as its files have, and not those very keys. So
    # each log is in order, and an entry with a stray time only shifts the cuts by one.
    totals, taken, counts = (
        {log: len(own) for log, own in shared.items()},
        Counter[str](),
        Counter[str](),
    )

    def take(wanted: Mapping[str, int]) -> Keys:
        ranks = {log: (taken[log], min(taken[log] + n, totals[log])) for log, n in wanted.items()}
        taken.update(wanted)
        return {log: between_ranks(keys[log], a, b) for log, (a, b) in ranks.items() if a < b}

    for file in sorted(files, key=_position):
        counts.update({log: len(own) for log, own in intersect(keys_in([file]), shared).items()})
        if counts.total() >= _ENOUGH_ROWS:
            yield from filter(None, [take(counts)])
            counts.clear()
    yield from filter(None, [take(totals)])


def _position(file: DataFile) -> tuple[str, tuple[int, ...], list[tuple[str, int, int]]]:
    return str(file.partition), file.period or (), [] if file.period else file.bounds
