"""A place in the feed. It names a table, a version and a key, so compaction does not move it."""

import re
from dataclasses import dataclass
from typing import Self

from ctingest import UsageError

FORMAT = "1"
_TEXT = re.compile(
    rf"{FORMAT}\.([0-9a-f]{{16}})\.([0-9]{{1,18}})(?:\.([0-9a-f]{{16}})\.(-?[0-9]{{1,19}}))?"
)

Key = tuple[str, int]
"""The `short_hash` of a log's canonical URL, and an index. A commit's rows are in this order."""


@dataclass(frozen=True)
class Cursor:
    table: str
    """The `short_hash` of its id."""
    version: int
    key: Key | None = None
    """The last row of that version that has been passed. With None, all have been."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _TEXT.fullmatch(text)):
            raise UsageError("that is not a cursor", remedy="pass the `cursor` of a message")
        return cls(parts[1], int(parts[2]), (parts[3], int(parts[4])) if parts[3] else None)

    def __str__(self) -> str:
        return ".".join(map(str, (FORMAT, self.table, self.version, *(self.key or ()))))
