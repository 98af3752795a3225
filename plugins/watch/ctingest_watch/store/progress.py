"""Which rows have been checked for which watch items."""

import json
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import msgspec

from ctingest.coverage import IndexSet, Keys, from_lists, to_lists, unite
from ctingest_watch.certificate import Certificate
from ctingest_watch.store.database import AlertsFile


@dataclass(frozen=True)
class Lookback:
    """Rows that were stored before some items were added, and are yet to be checked for them."""

    id: int
    items: frozenset[str]
    keys: Keys
    added: float
    since: float | None

    def is_due(self, found: Certificate) -> bool:
        """Whether a certificate may alert. An expiry that could not be read may be any."""
        is_recent = self.since is None or found.seen >= self.since * 1e6
        return is_recent and (found.not_after or self.added) >= int(self.added)


class CheckProgress:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def checked(self) -> dict[str, IndexSet]:
        """The rows that have been checked for every item, or are in its lookback."""
        rows = self._file.query("SELECT keys FROM checked")
        return {log: keys for (data,) in rows for log, keys in _decode(data).items()}

    def save_checked(self, keys: Keys) -> None:
        """Other logs stay as they are."""
        with self._file.transaction() as db:
            rows = ((log, _encode({log: indexes})) for log, indexes in keys.items())
            db.executemany("REPLACE INTO checked VALUES (?, ?)", rows)

    def items(self) -> frozenset[str]:
        return frozenset(item for (item,) in self._file.query("SELECT item FROM items"))

    def change_items(
        self,
        removed: Collection[str],
        added: Collection[str],
        groups: Iterable[Collection[str]],
        stored: Keys,
        since: float | None,
    ) -> None:
        """Each group of the added items gets a lookback at the stored rows."""
        with self._file.transaction() as db:
            db.executemany("DELETE FROM items WHERE item = ?", zip(removed))
            db.executemany("REPLACE INTO items VALUES (?, NULL)", zip(added))
            for items in filter(None, groups):
                values = _encode(stored), time.time(), since
                row = db.execute("INSERT INTO lookbacks VALUES (NULL, ?, ?, ?)", values).lastrowid
                db.executemany("REPLACE INTO items VALUES (?, ?)", ((each, row) for each in items))
            used = "SELECT lookback FROM items WHERE lookback NOT NULL"
            db.execute(f"DELETE FROM lookbacks WHERE id NOT IN ({used})")

    def lookbacks(self) -> list[Lookback]:
        query = (
            "SELECT id, json_group_array(item), keys, added, since"
            " FROM lookbacks JOIN items ON lookback = id GROUP BY id"
        )
        return [
            Lookback(number, frozenset(json.loads(items)), _decode(keys), added, since)
            for number, items, keys, added, since in self._file.query(query)
        ]

    def has_lookbacks(self) -> bool:
        return bool(self._file.query("SELECT 1 FROM lookbacks LIMIT 1"))

    def in_lookbacks(self) -> dict[str, IndexSet]:
        return unite(*(_decode(data) for (data,) in self._file.query("SELECT keys FROM lookbacks")))

    def shorten(self, lookback: Lookback, keys: Keys) -> Lookback:
        """Record that only those keys are left."""
        with self._file.transaction() as db:
            db.execute("UPDATE lookbacks SET keys = ? WHERE id = ?", (_encode(keys), lookback.id))
            if not keys:
                db.execute("DELETE FROM lookbacks WHERE id = ?", [lookback.id])
        return replace(lookback, keys=keys)


def _encode(keys: Keys) -> bytes:
    return msgspec.json.encode(to_lists(keys))


def _decode(data: bytes) -> dict[str, IndexSet]:
    return from_lists(msgspec.json.decode(data))
