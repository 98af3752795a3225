"""A data file of a table: its name, and the keys that it holds.

A file that ctingest writes ("ours") has one partition, and no key twice. It has one of two names:

    ct1-LOG-START-STOP-CRC-UNIQUE.parquet
    ct2-FROM-TO-CRC-UNIQUE.parquet

The number is the version of the format, and CRC is the CRC-32 of the file.

The first kind is sorted: it has one log, by index. LOG is a hash of the `source_url`. If its row
count equals STOP - START, its name and statistics give all its keys; otherwise its footer does.

The second kind is clustered: it has any logs, and the rows of a certificate are adjacent. FROM and
TO are its `Period`. Its keys are in its footer, and if they are few spans, in its add action too.

Any other file is foreign, and its key columns are read.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from urllib.parse import quote

from ctingest import Partition, canonical_url, disk
from ctingest.coverage import IndexSet, Keys
from ctingest_delta_sink.files.clustering import Period
from ctingest_delta_sink.files.file_keys import PackedKeys

NAME = re.compile(
    r"ct(?:1-(?P<log>[0-9a-f]{16})|2)-(?P<start>[0-9]+)-(?P<stop>[0-9]+)"
    r"-(?P<crc>[0-9a-f]{8})-[0-9a-f]{16}\.parquet"
)
COVERAGE_KEY = b"ctingest.coverage"
"""The footer key that lists a sorted file's spans."""
KEYS_KEY = b"ctingest.keys"
"""The footer key, and the tag of an add action, that lists a clustered file's spans."""
GROUPS_KEY = b"ctingest.row_groups"
"""The footer key that gives the row group of each key of a clustered file."""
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
    """The indexes under each spelling of `source_url`."""
    has_statistics: bool = True

    @cached_property
    def is_sorted(self) -> bool:
        return bool((name := parse_name(self.path)) and name["log"] and len(self.keys) == 1)

    @cached_property
    def period(self) -> Period | None:
        """Only a clustered file has one."""
        name = parse_name(self.path)
        is_clustered = name and not name["log"] and self.keys
        return (int(name["start"]), int(name["stop"])) if name and is_clustered else None

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def is_clustered(self) -> bool:
        return self.period is not None

    @property
    def is_ours(self) -> bool:
        return self.is_sorted or self.is_clustered

    @cached_property
    def packed(self) -> PackedKeys:
        return PackedKeys.of(self.keys)

    @cached_property
    def bounds(self) -> list[tuple[str, int, int]]:
        """For each item of `keys`, the log's canonical URL and the smallest span around it."""
        return [(log_of(url), start, stop) for url, start, stop in self.packed.bounds()]

    @property
    def span_count(self) -> int:
        return len(self.packed.starts)

    @property
    def is_one_span(self) -> bool:
        return self.is_sorted and self.has_statistics and self.span_count == 1

    def is_spelled_as(self, spellings: Mapping[str, str]) -> bool:
        """Whether it spells each of its logs as these do, if they have the log."""
        return all(spellings.get(log_of(url), url) == url for url in self.keys)

    def own_spelling_of(self, keys: Keys) -> dict[str, IndexSet]:
        """Those of the keys that are of its logs, under the URLs that its rows have."""
        return {url: keys[log] for url in self.keys if (log := log_of(url)) in keys}

    def renamed(self) -> "DataFile":
        """The same file under a new, unique name."""
        return replace(self, path=f"{self.path.rpartition('-')[0]}-{_unique()}")


def count_rows(files: Iterable[DataFile]) -> int:
    return sum(file.rows for file in files)


def count_bytes(files: Iterable[DataFile]) -> int:
    return sum(file.size for file in files)


def keys_in(files: Iterable[DataFile]) -> dict[str, IndexSet]:
    """The keys that the files hold together, by the canonical URL of each log."""
    return united((file.keys for file in files), log_of)


def spelled_keys_in(files: Iterable[DataFile]) -> dict[str, IndexSet]:
    """Like `keys_in`, by each spelling of a URL."""
    return united((file.keys for file in files), str)


def united(parts: Iterable[Keys], spelling: Callable[[str], str]) -> dict[str, IndexSet]:
    """The union of some keys, with each URL in the given spelling."""
    by_url = defaultdict(list)
    for keys in parts:
        for url, indexes in keys.items():
            by_url[spelling(url)].append(indexes)
    return {url: IndexSet.union(sets) for url, sets in by_url.items()}


def has_any(own: Keys, keys: Keys) -> bool:
    """Whether a file's own keys, in any spelling, include one of the others."""
    return any(own[url].overlaps(keys[log]) for url in own if (log := log_of(url)) in keys)


def parse_name(path: str) -> re.Match[str] | None:
    """The parts of a file's name, if it is named like one of ours."""
    return NAME.fullmatch(path.rpartition("/")[2])


def path_of(partition: Partition, keys: Keys, period: Period | None, checksum: int) -> str:
    """A new path for a clustered file, or without a period for a sorted one."""
    folders = "".join(f"{name}={quote(value or '', safe='')}/" for name, value in partition.items())
    if period is None:
        ((url, indexes),) = keys.items()
        kind, (start, stop) = f"ct1-{url_hash(url)}", indexes.bounds
    else:
        kind, (start, stop) = "ct2", period
    return f"{folders}{kind}-{start:012}-{stop:012}-{checksum:08x}-{_unique()}"


@lru_cache(maxsize=4096)
def url_hash(url: str) -> str:
    return disk.short_hash(url)


log_of = lru_cache(maxsize=4096)(canonical_url)


def _unique() -> str:
    return f"{secrets.token_hex(8)}.parquet"
