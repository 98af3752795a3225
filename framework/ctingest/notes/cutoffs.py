"""Cutoffs. Each says that every entry of a log below an index was logged before a time.

Its name is `cutoffs/LOG-INDEX-MILLISECONDS.json`, where LOG is the short hash of the log's URL, so
one listing gives those of all logs.
"""

import json
import re
from dataclasses import dataclass
from typing import ClassVar, Self

from ctingest._contracts.metadata import MetadataStore
from ctingest.disk import short_hash
from ctingest.notes.records import VERSION

_NAME = re.compile(r"([0-9a-f]{16})-([0-9]{1,19})-([0-9]{1,13})\.json")


@dataclass(frozen=True)
class Cutoff:
    """Every entry of a log below an index is older than a time."""

    FOLDER: ClassVar[str] = "cutoffs"
    """Where they are in the metadata store."""
    log_hash: str
    """The short hash of the log's URL."""
    index: int
    """The index."""
    time: float
    """The Unix time."""

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """The cutoff that a file's name stands for, if any."""
        found = _NAME.fullmatch(name.rpartition("/")[2])
        return cls(found[1], int(found[2]), int(found[3]) / 1000) if found else None


def write_cutoff(store: MetadataStore, log: str, index: int, time: float) -> None:
    """Only the earliest matters, so a daily `run --since 1d` adds no files."""
    prefix, milliseconds = f"{Cutoff.FOLDER}/{short_hash(log)}", max(int(time * 1000), 0)
    earlier = filter(None, map(Cutoff.parse, store.read(prefix)))
    if all(cutoff.time > milliseconds / 1000 for cutoff in earlier):
        record = json.dumps({"version": VERSION, "source_url": log})
        store.write(f"{prefix}-{index}-{milliseconds}.json", record.encode())
