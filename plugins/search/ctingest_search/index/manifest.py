"""The manifest: the one file of the index that is replaced. It lists the segments.

It is a format version, in one line of text, and then MessagePack in gzip.
"""

from collections.abc import Mapping

import msgspec
from isal import isal_zlib

from ctingest import Bookmark, FatalError, Folder, Snapshot
from ctingest.coverage import Keys
from ctingest_search.index.keys import TBS
from ctingest_search.index.parts import Damaged, Part

FOLDER, NAME = "index", "manifest"
# It also changes with the way in which names are read.
VERSION = 1
_GZIP = 31

Spans = dict[str, tuple[list[int], list[int]]]


class Segment(msgspec.Struct):
    """The entries of some rows."""

    logs: list[str]
    """What the `log` of an entry refers to."""
    rows: int
    """How many rows it was written for."""
    spans: Spans
    """The rows that are still as they were, and in no other segment. Other entries are void."""
    parts: dict[str, list[Part]]
    """For each kind of key."""

    @property
    def files(self) -> list[Part]:
        return [part for parts in self.parts.values() for part in parts]


class Manifest(msgspec.Struct):
    bookmark: str
    """The version of the table that the segments describe."""
    columns: dict[str, str]
    """Each indexed column, and the plugin that computes it, or "" if it is stored.

    A segment may still lack `TBS`. Release 0.2 does not use an index that lists that column.
    """
    spans: Spans
    """The rows of all the segments."""
    segments: list[Segment]

    def suits(self, columns: Mapping[str, str]) -> bool:
        """Whether its keys are those of a table's columns, although it may lack `TBS`."""
        return self.columns in (columns, {k: v for k, v in columns.items() if k != TBS})

    def unchanged_in(self, snapshot: Snapshot, keys: Keys) -> Keys:
        """Those of the keys whose rows are still as they were when they were indexed."""
        changes = snapshot.changes_since(Bookmark.parse(self.bookmark))
        return changes.unchanged(keys) if changes else {}


def read_manifest(folder: Folder) -> Manifest | None:
    """None if there is no index. Raises `Damaged`, or `FatalError` if it has a newer format."""
    try:
        version, _, data = folder.read(NAME).partition(b"\n")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Damaged(f"{NAME}: {error.strerror}") from error
    if version.isdigit() and len(version) < 5 and int(version) > VERSION:
        remedy = "upgrade ctingest, or delete the index with `ctingest index --drop`"
        raise FatalError("the index is from a newer release", remedy=remedy)
    try:
        return msgspec.msgpack.decode(isal_zlib.decompress(data, _GZIP), type=Manifest)
    except (ValueError, isal_zlib.error):  # type: ignore[misc]  # the stub has it as an instance
        raise Damaged(f"{NAME} has changed since it was written") from None


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    data = isal_zlib.compress(msgspec.msgpack.encode(manifest), 1, _GZIP)
    folder.write(NAME, b"%d\n%b" % (VERSION, data))
