"""The formats of cursors. `cursor_expiry.py` judges whether one can still be used."""

import base64
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import msgspec

from ctingest import Snapshot, UsageError
from ctingest.disk import short_hash
from ctingest_search.query.query import RowKey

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
        return self.text_at(*self.key) if self.key else self._commit_text

    def text_at(self, log: str, index: int) -> str:
        """The text of the cursor that has this key, in the same commit."""
        return f"{self._commit_text}.{log}.{index}"

    @cached_property
    def _commit_text(self) -> str:
        return f"{FORMAT}.{self.table}.{self.version}.{self.time}"


_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Version = Annotated[int, msgspec.Meta(ge=0)] | None


class _PagePlace(msgspec.Struct, array_like=True):
    depth: Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _AfterRow(_PagePlace, tag="r1"):
    seen: _Int64 | None
    source_url: str
    cert_index: _Int64
    version: _Version


class _AfterName(_PagePlace, tag="n1"):
    name: str
    version: _Version = None


class _AtDepth(_PagePlace, tag="d1"):
    version: _Version


@dataclass(frozen=True)
class PageCursor:
    """A place among a search's results. It names the last one, so new rows do not move it."""

    commit: Cursor | None
    """The version that was searched, which ties the cursor to its table. Format 1 has none."""
    after: RowKey | str | None
    """A cursor that leads back has none, and goes by `depth`."""
    version: int | None = None
    """If set, the rows that were added after this version are left out."""
    depth: int = 0
    """How many results come before the place."""

    @classmethod
    def parse(cls, text: str, *, is_of_names: bool) -> Self:
        start, _, end = text.rpartition("~")
        try:
            commit = Cursor.parse(start) if start else None
            data = base64.urlsafe_b64decode(f"{end}==")
            place = msgspec.json.decode(
                data, type=(_AfterName if is_of_names else _AfterRow) | _AtDepth
            )
        except (UsageError, ValueError, msgspec.DecodeError):
            raise UsageError(
                "that is not a cursor", remedy="pass a reply's `next_cursor`"
            ) from None
        after: RowKey | str | None = None
        if isinstance(place, _AfterRow):
            after = RowKey(place.seen, place.source_url, place.cert_index)
        elif isinstance(place, _AfterName):
            after = place.name
        return cls(commit, after, place.version, place.depth)

    def __str__(self) -> str:
        place: _PagePlace = _AtDepth(self.depth, self.version)
        if isinstance(self.after, str):
            place = _AfterName(self.depth, self.after, self.version)
        elif self.after:
            place = _AfterRow(self.depth, *self.after, self.version)
        encoded = base64.urlsafe_b64encode(msgspec.json.encode(place)).decode()
        return f"{self.commit}~{encoded.rstrip('=')}"


def commit_time(snapshot: Snapshot, version: int) -> int:
    """A commit's time as a cursor has it. It is 0 if the commit is gone."""
    return round((snapshot.committed_at(version) or 0) * 1000)
