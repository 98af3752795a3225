"""Choosing which files to join, and into how many."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ctingest import Progress
from ctingest.coverage import Keys
from ctingest_delta_sink.files.data_file import DataFile, count_bytes, count_rows, spelled_keys_in
from ctingest_delta_sink.maintenance.timeline import Timeline

_MAX_FILE_ROWS, _MAX_FILE_BYTES = 1 << 20, 384 << 20
# A little under half, so that each part of what is too large for one file is full.
_FULL_SHARE = 0.45
# What clustering usually leaves of the bytes.
_CLUSTERED_SHARE = 1 / 3
_MAX_FILES = 4096
# Full clustered files are written again only for other rows that have this share of their bytes.
_WORTHWHILE_SHARE = 1 / 8

Sample = Callable[[Timeline, Sequence[DataFile]], None]
"""Reads files into a timeline."""


@dataclass(frozen=True)
class Bin:
    """Some files of one partition, which one commit replaces."""

    files: Sequence[DataFile]
    parts: Sequence[Keys]
    """The keys of each new file."""


def all_bins(files: Iterable[DataFile], progress: Progress, sample: Sample) -> Iterator[Bin]:
    """Every bin of a table. The files are iterated twice, so as not to hold them all."""
    counts, rows = Counter[str](), Counter[str]()
    for file in files:
        counts[file.folder] += 1
        rows[file.folder] += file.rows
    progress.total = (progress.total or 0) + rows.total()
    waiting: dict[str, list[DataFile]] = defaultdict(list)
    for file in files:
        waiting[folder := file.folder].append(file)
        if len(waiting[folder]) == counts[folder]:
            ours = [each for each in waiting.pop(folder) if each.is_ours]
            bins = list(bins_of(_to_rewrite(ours), sample))
            progress.done += rows[folder] - sum(count_rows(each.files) for each in bins)
            yield from bins


def bins_of(files: Sequence[DataFile], sample: Sample) -> Iterator[Bin]:
    """Bins of at least two files, which are all of one partition."""
    if not needs_clustering(files):
        yield from (Bin(run, [spelled_keys_in(run)]) for run in _runs(files) if len(run) > 1)
    elif len(files) > 1:
        keys, rows = spelled_keys_in(files), count_rows(files)
        if (parts := count_parts(files, rows)) == 1:
            yield Bin(files, [keys])
        else:
            sample(timeline := Timeline(rows), files)
            yield Bin(files, timeline.cut(keys, parts))


def needs_clustering(files: Sequence[DataFile]) -> bool:
    """Whether they are joined into clustered files. Sorted files of one log stay sorted."""
    return any(file.is_clustered or file.keys.keys() != files[0].keys.keys() for file in files)


def count_parts(files: Sequence[DataFile], rows: int) -> int:
    """How many new files that many of their rows need."""
    return math.ceil(_fullness_of_joined(files, rows))


def would_fill_a_file(files: Sequence[DataFile], rows: int) -> bool:
    """Whether joining that many of their rows would give a full file."""
    return _fullness_of_joined(files, rows) >= _FULL_SHARE


def is_full(file: DataFile) -> bool:
    return _fullness(file.rows, file.size) >= _FULL_SHARE


def _fullness(rows: int, size: float) -> float:
    return max(rows / _MAX_FILE_ROWS, size / _MAX_FILE_BYTES)


def _fullness_of_joined(files: Sequence[DataFile], rows: int) -> float:
    size = count_bytes(files) * rows / count_rows(files)
    return _fullness(rows, size * _CLUSTERED_SHARE if needs_clustering(files) else size)


def _to_rewrite(files: list[DataFile]) -> list[DataFile]:
    """Those of a partition's files that `optimize` writes again."""
    if not needs_clustering(files):
        return [file for file in files if not is_full(file)]
    # Full files of the same period, as of logs that were clustered apart, share certificates.
    finished, end = dict[str, DataFile](), 0
    for file in sorted(filter(is_full, files), key=lambda file: file.period or ()):
        if file.period and file.period[0] >= end:
            finished[file.path], end = file, file.period[1]
    rest = [file for file in files if file.path not in finished]
    return (
        files if count_bytes(rest) >= _WORTHWHILE_SHARE * count_bytes(finished.values()) else rest
    )


def _runs(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    """Runs of one log's neighbouring files, each of which makes at most one full file."""
    run, rows, size = list[DataFile](), 0, 0
    for file in sorted(files, key=lambda file: file.bounds):
        if _fullness(rows + file.rows, size + file.size) > 1 or len(run) == _MAX_FILES:
            yield run
            run, rows, size = [], 0, 0
        run.append(file)
        rows, size = rows + file.rows, size + file.size
    yield run
