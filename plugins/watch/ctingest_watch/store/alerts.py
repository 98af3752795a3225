"""The alerts that were found, and the outbox of each channel."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence

from ctingest_watch.alert import Alert, Body
from ctingest_watch.store.database import AlertsFile

# An alert can have tens of thousands of names.
_PAGE = 64
_CONTENT = ("dns_names", "ip_addresses", "issuer", "serial_number", "not_before", "not_after")
_WHERE_QUEUED = "WHERE channel = ? AND number = (SELECT number FROM alerts WHERE id = ?)"


class Alerts:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def record(self, alerts: Iterable[Alert], channels: Sequence[str]) -> list[Alert]:
        """Store alerts, queue those that are not silenced, and return those that are new."""
        with self._file.transaction() as db:
            return [alert for alert in alerts if _insert(db, alert, channels)]

    def troubles(self) -> set[str]:
        return {url for (url,) in self._file.query("SELECT source_url FROM troubles")}

    def record_trouble(self, alert: Alert, channels: Sequence[str]) -> None:
        """Store the alert that a log's trouble has begun or ended."""
        with self._file.transaction() as db:
            _insert(db, alert, channels)
            db.execute("DELETE FROM troubles WHERE source_url = :source_url", alert.body)
            if alert.body["reason"] == "log_trouble":
                db.execute("INSERT INTO troubles VALUES (:source_url)", alert.body)

    def use_channels(self, channels: Sequence[str]) -> None:
        """A new channel may be the correction of one that is gone, so it inherits that outbox.

        An unsent alert that was queued only for removed channels goes to every current one.
        """
        with self._file.transaction() as db:
            db.execute(
                "WITH used AS (SELECT value FROM json_each(?))"
                " INSERT OR IGNORE INTO outbox (channel, number, log)"
                " SELECT value, number, log FROM used, outbox JOIN alerts USING (number)"
                " WHERE channel NOT IN used AND (value NOT IN channels OR state = 'pending'"
                " AND number NOT IN (SELECT number FROM outbox WHERE channel IN used))",
                [json.dumps(channels)],
            )
            db.executemany("INSERT OR IGNORE INTO channels VALUES (?)", zip(channels))

    def all_queued(self, channel: str, last: int) -> Iterator[Body]:
        """Oldest first, up to the alert with that number."""
        query = (
            "SELECT number, body FROM outbox JOIN alerts USING (number)"
            " WHERE number > ? AND channel = ? AND number <= ? ORDER BY outbox.number"
        )
        return (json.loads(body) for _, body in self._in_pages(query, 0, channel, last))

    def mark_all_sent(self, channel: str, last: int) -> None:
        queued = "FROM outbox WHERE channel = ? AND number <= ?"
        with self._file.transaction() as db:
            update = f"UPDATE alerts SET state = 'sent' WHERE number IN (SELECT number {queued})"
            db.execute(update, (channel, last))
            db.execute(f"DELETE {queued}", (channel, last))

    def queued(self, channel: str, limit: int) -> list[Alert]:
        """Oldest first, but those that have failed come last. A log's notices stay in order."""
        query = (
            "SELECT body, as_der FROM outbox o JOIN alerts USING (number) WHERE channel = ?"
            " AND NOT EXISTS (SELECT 1 FROM outbox"
            " WHERE channel = o.channel AND log = o.log AND number < o.number)"
            " ORDER BY failures, o.number LIMIT ?"
        )
        rows = self._file.query(query, channel, limit)
        return [Alert(json.loads(body), der) for body, der in rows]

    def count_queued(self, channel: str) -> int:
        return int(self._file.query("SELECT count(*) FROM outbox WHERE channel = ?", channel)[0][0])

    def mark_sent(self, channel: str, alerts: Sequence[Alert]) -> None:
        with self._file.transaction() as db:
            db.executemany(f"DELETE FROM outbox {_WHERE_QUEUED}", _pairs(channel, alerts))
            update = "UPDATE alerts SET state = 'sent' WHERE id = ?"
            db.executemany(update, ([alert.id] for alert in alerts))

    def mark_failed(self, channel: str, alerts: Sequence[Alert]) -> None:
        with self._file.transaction() as db:
            update = f"UPDATE outbox SET failures = failures + 1 {_WHERE_QUEUED}"
            db.executemany(update, _pairs(channel, alerts))

    def last_number(self) -> int:
        return int(self._file.query("SELECT coalesce(max(number), 0) FROM alerts")[0][0])

    def listed(self, *, silenced: bool, after: int = 0) -> Iterator[tuple[float, str, Body]]:
        """Oldest first: when each was found, its state, and its body."""
        query = (
            "SELECT number, found, state, body FROM alerts"
            " WHERE number > ? AND (state = 'silenced') = ? ORDER BY number"
        )
        for _, found, state, body in self._in_pages(query, after, silenced):
            yield found, state, json.loads(body)

    def silenced(self) -> Iterator[Alert]:
        query = "SELECT number, body, as_der FROM alerts"
        query += " WHERE number > ? AND state = 'silenced' ORDER BY number"
        return (Alert(json.loads(body), der) for _, body, der in self._in_pages(query, 0))

    def _in_pages(self, query: str, after: int, *values: object) -> Iterator[sqlite3.Row]:
        """The query's first column is a number, which has to be above its first parameter."""
        while rows := self._file.query(f"{query} LIMIT {_PAGE}", after, *values):
            yield from rows
            after = rows[-1][0]


def _pairs(channel: str, alerts: Sequence[Alert]) -> list[tuple[str, str]]:
    return [(channel, alert.id) for alert in alerts]


def _insert(db: sqlite3.Connection, alert: Alert, channels: Sequence[str]) -> bool:
    """A certificate that was silenced is replaced if it now deserves an alert."""
    state = "silenced" if "silenced_by" in alert.body else "pending"
    alert = _under_earlier_id(db, alert)
    if state == "pending":
        db.execute("DELETE FROM alerts WHERE id = ? AND state = 'silenced'", [alert.id])
    values = alert.id, time.time(), state, json.dumps(alert.body), alert.as_der
    added = db.execute("INSERT OR IGNORE INTO alerts VALUES (NULL, ?, ?, ?, ?, ?)", values)
    if added.rowcount and state == "pending":
        log = None if "cert_index" in alert.body else alert.body["source_url"]
        rows = ((channel, added.lastrowid, log) for channel in channels)
        db.executemany("INSERT INTO outbox (channel, number, log) VALUES (?, ?, ?)", rows)
    return bool(added.rowcount)


def _under_earlier_id(db: sqlite3.Connection, alert: Alert) -> Alert:
    """In version 1 of the file, a certificate with no hash was known by its position alone."""
    body = alert.body
    if "cert_index" not in body or body["cert_sha256"]:
        return alert
    earlier = hashlib.sha256(f"{body['source_url']} {body['cert_index']}".encode()).hexdigest()
    for (text,) in db.execute("SELECT body FROM alerts WHERE id = ?", [earlier]).fetchall():
        if all(value == body[key] for key, value in json.loads(text).items() if key in _CONTENT):
            return alert.with_id(earlier)
    return alert
