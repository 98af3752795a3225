"""A place in the feed. It names a commit and a key, so compaction does not move it."""

import re
from dataclasses import dataclass
from typing import Self

from ctingest import UsageError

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
    table: str
    """The `short_hash` of its id."""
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

    @property
    def next_version(self) -> int:
        """The first that may have rows after it."""
        return self.version + (self.key is None)

    def __str__(self) -> str:
        return ".".join(map(str, (FORMAT, self.table, self.version, self.time, *(self.key or ()))))


def milliseconds(committed_at: float | None) -> int:
    """A commit's time as a cursor has it. It is 0 if the commit is gone."""
    return round((committed_at or 0) * 1000)
