"""Which table and which watch list an alerts file belongs to."""

import json
import logging
import os
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ctingest import Error
from ctingest_watch.store.database import AlertsFile

logger = logging.getLogger("ctingest.watch")

Lineages = Mapping[str, frozenset[str]]
"""For each log, the ids that a table shares with its copies."""


@dataclass(frozen=True)
class ListInUse:
    """A watch list, and where its alerts go."""

    path: str
    items: frozenset[str]
    channels: frozenset[str]
    has_table: bool
    is_printed: bool = field(default=False, compare=False)
    """Whether its channel is standard output."""

    def clashes_with(self, other: "ListInUse") -> bool:
        """Whether they are two lists, of which one would miss what the other has been told."""
        has_same_items, has_same_channels = (
            self.items == other.items,
            self.channels == other.channels,
        )
        if self.path == other.path:  # it has been edited, unless it is a pipe or was reused
            is_unrelated = not (self.items & other.items and os.path.isfile(self.path))
            return is_unrelated and not (has_same_items or self.channels & other.channels)
        # An alert is sent once, and without a table, an entry is checked once. The standard
        # outputs of two commands may go to different people.
        is_shared = has_same_items or (self.has_table and not self.is_printed)
        return self._is_beside(other) and not (has_same_channels and is_shared)

    def _is_beside(self, other: "ListInUse") -> bool:
        """Whether both files exist and are two, so that neither has replaced the other."""
        try:
            return not os.path.samefile(self.path, other.path)
        except OSError:
            return False


def last_list(file: AlertsFile) -> ListInUse | None:
    query = "SELECT path, items, channels, has_table FROM watchlist"
    for path, items, channels, has_table in file.query(query) if file.version > 1 else ():
        return ListInUse(os.fsdecode(path), _set_of(items), _set_of(channels), bool(has_table))
    return None


def save_list(file: AlertsFile, used: ListInUse) -> None:
    values = os.fsencode(used.path), _json(used.items), _json(used.channels), used.has_table
    with file.transaction() as db:
        db.execute("DELETE FROM watchlist")
        db.execute("INSERT INTO watchlist VALUES (?, ?, ?, ?)", values)


def take_over_from_moved_list(path: Path, items: frozenset[str]) -> None:
    """For `--no-table`: move to `path` the file of a list that is gone, and was most like this."""
    shared = {other: _shared_items(other, items) for other in path.parent.glob("*.sqlite")}
    if not any(shared.values()):
        return
    other = max(shared, key=shared.__getitem__)
    with closing(AlertsFile(other)) as file, file.locked() as is_unused:
        if is_unused:
            file.copy_to(path)
            file.close()  # which removes its -wal and -shm
            other.unlink()
            logger.info("The watch list has moved, so %s is now %s", other, path)


def _shared_items(path: Path, items: frozenset[str]) -> int:
    with suppress(Error), closing(AlertsFile(path)) as file:  # it may be damaged
        if (used := last_list(file)) and not (used.has_table or os.path.exists(used.path)):
            return len(used.items & items)
    return 0


def lineages(file: AlertsFile) -> Lineages:
    """Those of the table whose rows were checked."""
    return {log: _set_of(ids) for log, ids in file.query("SELECT * FROM lineages")}


def save_lineages(file: AlertsFile, changed: Lineages) -> None:
    with file.transaction() as db:
        rows = ((log, _json(ids)) for log, ids in changed.items())
        db.executemany("REPLACE INTO lineages VALUES (?, ?)", rows)


def _set_of(text: str) -> frozenset[str]:
    return frozenset(json.loads(text))


def _json(values: Collection[str]) -> str:
    return json.dumps(sorted(values))
