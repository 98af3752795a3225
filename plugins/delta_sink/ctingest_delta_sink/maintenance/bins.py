"""Choosing which files to join. A bin is some files of one log and one partition."""

import posixpath
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ctingest import Progress
from ctingest_delta_sink.files.data_file import DataFile, count_bytes, count_rows

_MAX_FILE_BYTES = 384 << 20
_FULL_BYTES = _MAX_FILE_BYTES // 2
_MAX_FILES = 4096
# Files whose indexes interleave are read side by side, and each needs memory.
_MAX_INTERLEAVED = 8

# A follower joins files only once this many have a similar size, to rewrite each row few times.
_FAN_IN = 16
# It leaves larger files to `optimize`, unless it made them: they may be a whole backfill.
_SMALL_ROWS, _SMALL_BYTES = 1 << 15, 32 << 20
# After this long with no new file, the rest of an earlier day's files are joined too.
_IDLE_SECONDS = 600.0

Bin = list[DataFile]
_Group = tuple[str, str]


def all_bins(files: Iterable[DataFile], progress: Progress) -> Iterator[Bin]:
    """Every bin of a table. The files are iterated twice, so as not to hold them all."""
    counts, rows = Counter[_Group](), Counter[_Group]()
    for file in filter(_has_room, files):
        counts[group := _group_of(file)] += 1
        rows[group] += file.rows
    progress.total = (progress.total or 0) + sum(rows[g] for g, n in counts.items() if n > 1)
    waiting: dict[_Group, Bin] = defaultdict(list)
    for file in filter(_has_room, files):
        if counts[group := _group_of(file)] > 1:
            waiting[group].append(file)
            if len(waiting[group]) == counts[group]:
                bins = list(_bins(waiting.pop(group)))
                progress.done += rows[group] - sum(map(count_rows, bins))
                yield from bins


@dataclass
class FollowerBins:
    """Chooses among a table's recent files, for one follower."""

    made: set[str] = field(default_factory=set)
    """The paths of the files that this follower has made by joining."""
    # For each group: its newest file, and when that was first seen.
    _newest: dict[_Group, tuple[str, float]] = field(default_factory=dict)

    def choose(self, recent: Sequence[DataFile]) -> Iterator[Bin]:
        self.made &= {file.path for file in recent}
        groups: dict[_Group, Bin] = defaultdict(list)
        for file in filter(self._is_candidate, recent):
            groups[_group_of(file)].append(file)
        latest_folder = dict(sorted(groups))
        now, before, self._newest = time.monotonic(), self._newest, {}
        for (url, folder), files in groups.items():
            path, since = before.get((url, folder), ("", now))
            since = since if path == files[-1].path else now
            self._newest[url, folder] = files[-1].path, since
            if folder != latest_folder[url] and now - since >= _IDLE_SECONDS:
                yield from _bins(_without_dominant(files))
            else:
                yield from _full_tiers(files)

    def _is_candidate(self, file: DataFile) -> bool:
        is_small = file.rows <= _SMALL_ROWS and file.size <= _SMALL_BYTES
        return (is_small or file.path in self.made) and _has_room(file)


def _has_room(file: DataFile) -> bool:
    return file.size <= _FULL_BYTES and file.is_ours


def _group_of(file: DataFile) -> _Group:
    return file.url, posixpath.dirname(file.path)


def _full_tiers(files: Bin) -> Iterator[Bin]:
    """A tier has files of like size. Joining `_FAN_IN` of them gives a file of the next tier."""
    tiers: dict[int, Bin] = defaultdict(list)
    for file in files:
        tiers[file.rows.bit_length() // (_FAN_IN.bit_length() - 1)].append(file)
    for tier in tiers.values():
        if len(tier) >= _FAN_IN or count_bytes(tier) > _FULL_BYTES:
            yield from _bins(tier)


def _without_dominant(files: Bin) -> Bin:
    """So that a few late entries do not cause a large file to be written again."""
    files = sorted(files, key=lambda file: file.rows)
    while len(files) > 1 and files[-1].rows > 4 * count_rows(files[:-1]):
        files.pop()
    return files


def _bins(files: Bin) -> Iterator[Bin]:
    """Runs of at least two neighbouring files, each of which makes at most one full file."""
    run: Bin = []
    size, stops = 0, list[int]()
    for file in sorted(files, key=lambda file: file.indexes.bounds):
        start, stop = file.indexes.bounds
        stops = [each for each in stops if each > start]
        is_full = size + file.size > _MAX_FILE_BYTES or len(run) == _MAX_FILES
        if is_full or len(stops) == _MAX_INTERLEAVED:
            if len(run) > 1:
                yield run
            run, size, stops = [], 0, []
        run.append(file)
        stops.append(stop)
        size += file.size
    if len(run) > 1:
        yield run
