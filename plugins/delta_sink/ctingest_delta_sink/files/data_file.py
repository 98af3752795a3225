"""A data file of a table: its name, and the keys that it holds.

A file that ctingest writes ("ours") has one log and one partition, is sorted by index, and has no
key twice. It is called

    ct1-LOG-START-STOP-CRC-UNIQUE.parquet

where 1 is the format's version, LOG a hash of the `source_url`, and CRC the CRC-32 of the file. If
its row count equals STOP - START, its name and statistics give all its keys; otherwise its
footer lists the spans. Any other file is foreign, and its key columns are read.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from urllib.parse import quote

from ctingest import Partition, canonical_url, disk
from ctingest.coverage import IndexSet

NAME = re.compile(r"ct1-([0-9a-f]{16})-([0-9]+)-([0-9]+)-([0-9a-f]{8})-[0-9a-f]{16}\.parquet")
COVERAGE_KEY = b"ctingest.coverage"
"""The footer key that lists a file's spans."""
BOUNDED_KEY = b"ctingest.row_group_bytes"
"""The footer key that gives the limit on the decoded size of a row group with several rows."""


class DamagedFile(ValueError):
    """A file was read, and its contents are known to be wrong."""


@dataclass(frozen=True)
class DataFile:
    """A file of a table, or the receipt for one that is yet to be committed."""

    path: str
    size: int
    partition: Partition
    rows: int
    keys: Mapping[str, IndexSet]
    """The indexes under each spelling of `source_url`. A file of ours has one spelling."""
    has_statistics: bool = True

    @cached_property
    def is_ours(self) -> bool:
        return parse_name(self.path) is not None and len(self.keys) == 1

    @cached_property
    def bounds(self) -> list[tuple[str, int, int]]:
        """For each item of `keys`, the log's canonical URL and the smallest span around it."""
        return [(_log_of(url), *indexes.bounds) for url, indexes in self.keys.items()]

    @cached_property
    def span_count(self) -> int:
        return sum(len(indexes.starts) for indexes in self.keys.values())

    @property
    def url(self) -> str:
        (url,) = self.keys
        return url

    @property
    def indexes(self) -> IndexSet:
        """Of a file that has one log."""
        return self.keys[self.url]

    @property
    def is_one_span(self) -> bool:
        return self.is_ours and self.has_statistics and self.span_count == 1

    def renamed(self) -> "DataFile":
        """The same file under a new, unique name."""
        return replace(self, path=f"{self.path.rpartition('-')[0]}-{_unique()}")


def count_rows(files: Iterable[DataFile]) -> int:
    return sum(file.rows for file in files)


def count_bytes(files: Iterable[DataFile]) -> int:
    return sum(file.size for file in files)


def keys_in(files: Iterable[DataFile]) -> dict[str, IndexSet]:
    """The keys that the files hold together, by the canonical URL of each log."""
    by_log = defaultdict(list)
    for file in files:
        for url, indexes in file.keys.items():
            by_log[_log_of(url)].append(indexes)
    return {log: IndexSet.union(sets) for log, sets in by_log.items()}


def parse_name(path: str) -> re.Match[str] | None:
    """The parts of a file's name, if it is named like one of ours."""
    return NAME.fullmatch(path.rpartition("/")[2])


def path_of(partition: Partition, url: str, indexes: IndexSet, checksum: int) -> str:
    folders = "".join(f"{name}={quote(value or '', safe='')}/" for name, value in partition.items())
    start, stop = indexes.bounds
    return f"{folders}ct1-{url_hash(url)}-{start:012}-{stop:012}-{checksum:08x}-{_unique()}"


@lru_cache(maxsize=4096)
def url_hash(url: str) -> str:
    return disk.short_hash(url)


_log_of = lru_cache(maxsize=4096)(canonical_url)


def _unique() -> str:
    return f"{secrets.token_hex(8)}.parquet"
