"""Certificates that match, and are yet to be judged.

Rows are found in no order, and a verdict depends on the earlier certificates. So they wait here
until a step has ended, or for a lookback until all of it has.
"""

import time
from collections.abc import Collection, Mapping

import msgspec

from ctingest_watch.certificate import Certificate
from ctingest_watch.store.database import AlertsFile

_ADD = """
    INSERT OR IGNORE INTO findings
    SELECT :id,
        :is_earlier OR EXISTS (SELECT 1 FROM backfills WHERE source_url = :log AND size > :index),
        :found, :log, :index, :start, :seen, :row
    WHERE NOT EXISTS (SELECT 1 FROM alerts WHERE id = :id AND state != 'silenced')
"""
_IN_A_BACKFILL = """
    UPDATE findings SET is_earlier = 1 WHERE is_earlier = 0
    AND cert_index < (SELECT size FROM backfills WHERE source_url = findings.source_url)
"""


class Findings:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def add(self, identity: str, found: Certificate, *, is_earlier: bool) -> None:
        """`is_earlier` means that it was logged before its item was watched, as in a backfill."""
        values = {"id": identity, "is_earlier": is_earlier, "found": time.time()}
        values |= {"log": found.source_url, "index": found.cert_index, "seen": found.seen}
        values |= {"start": found.not_before or 0, "row": msgspec.json.encode(found)}
        with self._file.transaction() as db:
            db.execute(_ADD, values)

    def take(self, limit: int, *, is_earlier: bool) -> list[tuple[str, Certificate]]:
        """Remove the oldest certificates. Call it in the transaction that stores the verdicts."""
        query = "SELECT id, certificate FROM findings WHERE is_earlier = ?"
        with self._file.transaction() as db:
            query += " ORDER BY not_before, seen, rowid LIMIT ?"
            rows = db.execute(query, (is_earlier, limit)).fetchall()
            db.executemany("DELETE FROM findings WHERE id = ?", ([each] for each, _ in rows))
        return [(each, msgspec.json.decode(data, type=Certificate)) for each, data in rows]

    def waiting_since(self, *, is_earlier: bool) -> float | None:
        """When one of those was found that have waited longest."""
        query = "SELECT min(found) FROM findings INDEXED BY waiting WHERE is_earlier = ?"
        found: float | None = self._file.query(query, is_earlier)[0][0]
        return found

    def backfills(self) -> dict[str, int]:
        """The logs that a first run is still filling, with the size that each had at its start."""
        return dict(map(tuple, self._file.query("SELECT * FROM backfills")))

    def update_backfills(self, begun: Mapping[str, int], ended: Collection[str]) -> None:
        """Whatever has already been found in a backfill that begins counts as earlier."""
        with self._file.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO backfills VALUES (?, ?)", begun.items())
            db.execute(_IN_A_BACKFILL)
            db.executemany("DELETE FROM backfills WHERE source_url = ?", zip(ended))
