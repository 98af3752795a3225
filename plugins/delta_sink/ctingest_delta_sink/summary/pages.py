"""Pages: immutable lists of a table's older files, and the index that says which to read."""

import hashlib
import posixpath
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from ctingest_delta_sink.files.data_file import DataFile, parse_name
from ctingest_delta_sink.summary.encoding import Files, encode

Range = tuple[str, int, int]
"""A log and a half-open span of its indexes, or the like for a file's name."""


class PageLost(Exception):
    """A page has been deleted or damaged, so the summary has to be rebuilt."""


class SummaryPage(msgspec.Struct, array_like=True):
    name: str
    """The hash of its bytes."""
    ranges: dict[str, tuple[int, int]]
    """Bounds on the keys and the names of its files."""


def make_page(files: Sequence[DataFile]) -> tuple[SummaryPage, bytes]:
    ranges: dict[str, tuple[int, int]] = {}
    for file in files:
        for subject, start, stop in (*file.bounds, *ranges_of_name(file.path)):
            low, high = ranges.get(subject, (start, stop))
            ranges[subject] = min(low, start), max(high, stop)
    data = encode(Files.of(files))
    return SummaryPage(name_of(data), ranges), data


def name_of(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:32]}.page"


def ranges_of_name(path: str) -> Iterator[Range]:
    """Where to look for a file: ours by their name, and all but sorted ones by their folder.

    A release that takes a clustered file for a foreign one knows only its folder.
    """
    if name := parse_name(path):
        start = min(int(name["start"]), 2**62)
        yield f"name {name['log'] or 'ct2'}", start, start + 1
    if not (name and name["log"]):
        yield f"folder {posixpath.dirname(path)}", 0, 1


class PageIndex:
    def __init__(self, pages: Iterable[SummaryPage]) -> None:
        self._entries: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
        for page in pages:
            for subject, (start, stop) in page.ranges.items():
                self._entries[subject].append((stop, start, page.name))
        for entries in self._entries.values():
            entries.sort()

    def names_for(self, ranges: Iterable[Range]) -> set[str]:
        """The pages that may have a file in any of the ranges."""
        return {name for each in set(ranges) for name in self._overlapping(*each)}

    def names_for_paths(self, paths: Iterable[str]) -> set[str]:
        """The pages that may have a file with one of the paths, or with its name if it is ours."""
        return self.names_for(each for path in paths for each in ranges_of_name(path))

    def _overlapping(self, subject: str, start: int, stop: int) -> Iterator[str]:
        entries = self._entries.get(subject, [])
        ending_later = entries[bisect_right(entries, start, key=lambda entry: entry[0]) :]
        return (name for _, low, name in ending_later if low < stop)
