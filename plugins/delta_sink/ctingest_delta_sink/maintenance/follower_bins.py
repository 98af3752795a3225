"""Which of a table's recent files a follower joins, and when."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ctingest.coverage import Keys, count_keys, unite
from ctingest_delta_sink.files.data_file import (
    DataFile,
    count_rows,
    has_any,
    log_of,
    spelled_keys_in,
    united,
)
from ctingest_delta_sink.maintenance import bins
from ctingest_delta_sink.maintenance.bins import Bin, Sample
from ctingest_delta_sink.maintenance.timeline import Timeline

# Files are joined once this many have a similar size. Files of several logs are clustered later
# anyway, so they are joined in this way only if they are smaller than a row group.
_TINY_ROWS, _FAN_IN = 4096, 16
# Larger sorted files are left to `optimize`, unless it made them: they may be a whole backfill.
_SMALL_ROWS, _SMALL_BYTES = 1 << 15, 32 << 20
# Rows whose copies are yet to come are written again later, so it waits until they are few.
_SETTLED_SHARE = 2 / 3
# What one commit may replace, since its work is lost if the follower is stopped.
_MAX_BIN_ROWS = 1 << 26
# After this long with no new file, the rest of an earlier day's files are joined too.
_IDLE_SECONDS = 600.0


@dataclass
class FollowerBins:
    _unfinished: set[str] = field(default_factory=set)
    """The paths of the files that this follower has made, and will join again."""
    _unsettled: Keys = field(default_factory=dict)
    """The keys in this round's bins that may yet get more copies."""
    _timeline: Timeline = field(default_factory=Timeline)
    _sampled: set[str] = field(default_factory=set)
    _newest: dict[str, tuple[str, float]] = field(default_factory=dict)
    """For each folder, its newest file, and when that was first seen."""

    def choose(self, recent: Sequence[DataFile], sample: Sample) -> Iterator[Bin]:
        self._unfinished, self._unsettled = self._unfinished & {f.path for f in recent}, {}
        candidates = list(filter(self._is_candidate, recent))
        groups: dict[str, list[DataFile]] = defaultdict(list)
        for file in candidates:
            groups[file.folder].append(file)
        now, before, self._newest = time.monotonic(), self._newest, {}
        for folder, files in groups.items():
            path, since = before.get(folder, ("", now))
            since = since if path == files[-1].path else now
            self._newest[folder] = files[-1].path, since
            if folder != max(groups) and now - since >= _IDLE_SECONDS:
                yield from bins.bins_of(_without_largest(files), sample)
            elif due := self._due_bins(files, candidates, sample):
                yield from due
            else:
                for tier in _full_tiers(files):
                    yield from bins.bins_of(tier, sample)

    def record(self, made: Iterable[DataFile]) -> None:
        """Note the files that the chosen bins became."""
        self._unfinished |= {
            file.path
            for file in made
            if not bins.is_full(file) or has_any(file.keys, self._unsettled)
        }

    def _is_candidate(self, file: DataFile) -> bool:
        is_small = file.is_sorted and file.rows <= _SMALL_ROWS and file.size <= _SMALL_BYTES
        has_room = file.is_clustered and not bins.is_full(file)
        return is_small or has_room or file.path in self._unfinished

    def _due_bins(
        self, files: list[DataFile], candidates: Sequence[DataFile], sample: Sample
    ) -> list[Bin]:
        """The bins for one date's files, if these fill a file and most have all their copies."""
        sizes = accumulate(file.rows for file in files)
        files = files[: sum(rows <= _MAX_BIN_ROWS for rows in sizes)]
        rows = count_rows(files)
        if not bins.would_fill_a_file(files, rows):
            return []
        if not bins.needs_clustering(files):
            return list(bins.bins_of(files, sample))
        # Other days' files too, since a log that publishes late may have no rows of this day yet.
        sample(self._timeline, [file for file in candidates if file.path not in self._sampled])
        timeline, self._sampled = self._timeline, {file.path for file in candidates}
        settled, unsettled = timeline.split_at(spelled_keys_in(files), timeline.settled_until)
        count = count_keys(settled)
        if (
            len(files) < 2
            or count < _SETTLED_SHARE * rows
            or not bins.would_fill_a_file(files, count)
        ):
            return []
        self._unsettled = unite(self._unsettled, united([unsettled], log_of))
        parts = (
            part
            for keys in filter(None, (settled, unsettled))
            for part in timeline.cut(keys, bins.count_parts(files, count_keys(keys)))
        )
        return [Bin(files, list(parts))]


def _full_tiers(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    """A tier has files of like size. Joining `_FAN_IN` of them gives a file of the next tier."""
    tiers: dict[int, list[DataFile]] = defaultdict(list)
    is_one_log = not bins.needs_clustering(files)
    for file in files:
        if is_one_log or file.rows < _TINY_ROWS:
            tiers[file.rows.bit_length() // (_FAN_IN.bit_length() - 1)].append(file)
    return (tier for tier in tiers.values() if len(tier) >= _FAN_IN)


def _without_largest(files: Iterable[DataFile]) -> list[DataFile]:
    """So that a few late entries do not cause a large file to be written again."""
    ordered = sorted(files, key=lambda file: file.rows)
    while len(ordered) > 1 and ordered[-1].rows > 4 * count_rows(ordered[:-1]):
        ordered.pop()
    return ordered
