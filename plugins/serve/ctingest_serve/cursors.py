"""The formats of cursors. `cursor_expiry.py` judges whether one can still be used."""

import re
from dataclasses import dataclass
from typing import Self

from ctingest import Snapshot, UsageError
from ctingest.disk import short_hash

FORMAT = "2"
_HASH, _NUMBER = "[0-9a-f]{16}", "-?[0-9]{1,19}"
# Format 1 has no time.
_TEXT = re.compile(
    rf"(?:1|(?P<has_time>{FORMAT}))\.(?P<table>{_HASH})\.(?P<version>[0-9]{{1,18}})"
    rf"(?(has_time)\.(?P<time>{_NUMBER}))(?:\.(?P<log>{_HASH})\.(?P<index>{_NUMBER}))?"
)

Key = tuple[str, int]
"""The `short_hash` of a log's canonical URL, and an index. A commit's rows are in this order."""


@dataclass(frozen=True)
class Cursor:
    """A place in the feed. It names a commit and a key, so compaction does not move it."""

    table: str
    """The `short_hash` of the table's id."""
    version: int
    time: int | None
    """The commit's, in milliseconds. A table that was restored uses its later versions again."""
    key: Key | None = None
    """The last row of that version that has been passed. With None, all have been."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _TEXT.fullmatch(text)):
            raise UsageError("that is not a cursor", remedy="pass the `cursor` of a message")
        key = (parts["log"], int(parts["index"])) if parts["log"] else None
        time = int(parts["time"]) if parts["time"] else None
        return cls(parts["table"], int(parts["version"]), time, key)

    @classmethod
    def at_end_of(cls, snapshot: Snapshot) -> Self:
        """The cursor after all its rows. This reads the table's history."""
        version = snapshot.version
        return cls(short_hash(snapshot.id or ""), version, commit_time(snapshot, version))

    @property
    def next_version(self) -> int:
        """The first version that may have rows after the cursor."""
        return self.version + (self.key is None)

    def __str__(self) -> str:
        return ".".join(map(str, (FORMAT, self.table, self.version, self.time, *(self.key or ()))))


def commit_time(snapshot: Snapshot, version: int) -> int:
    """A commit's time as a cursor has it. It is 0 if the commit is gone."""
    return round((snapshot.committed_at(version) or 0) * 1000)
