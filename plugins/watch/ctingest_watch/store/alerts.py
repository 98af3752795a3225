"""The alerts that were found, and the outbox of each channel."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctingest_watch.certificate import Certificate
from ctingest_watch.messages.alert import Alert, Body
from ctingest_watch.messages.finding import certificate_of
from ctingest_watch.store.database import AlertsFile

_ABOUT_LOGS = ("log_trouble", "log_recovered")
_WHERE_QUEUED = "WHERE channel = ? AND number = (SELECT number FROM alerts WHERE id = ?)"


@dataclass(frozen=True)
class Outbox:
    """The alerts that wait for one channel."""

    channel: str
    waiting: int
    oldest: float
    """The Unix time at which the first was found."""
    has_failed: bool
    has_unsent: bool
    """Whether any has reached no channel at all."""


class Alerts:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def identify(self, found: Certificate) -> str:
        """Its id. In version 1 of the file, one with no hash was known by its position alone."""
        if found.fingerprint:
            return found.identity
        earlier = hashlib.sha256(f"{found.source_url} {found.cert_index}".encode()).hexdigest()
        for (body,) in self._file.query("SELECT body FROM alerts WHERE id = ?", earlier):
            if _content(certificate_of(Alert(json.loads(body)))) == _content(found):
                return earlier
        return found.identity

    def place_of(self, identity: str) -> tuple[int | None, bool]:
        """The number under which a certificate is stored, and whether it has given an alert."""
        query = "SELECT number, state != 'silenced' FROM alerts WHERE id = ?"
        rows = self._file.query(query, identity)
        return (rows[0][0], bool(rows[0][1])) if rows else (None, False)

    def silence(self, alert: Alert) -> int:
        """Store a silenced certificate, or its new reason, and return its number."""
        with self._file.transaction() as db:
            _insert(db, alert, "silenced")
            update = "UPDATE alerts SET body = :body WHERE id = :id AND body != :body"
            db.execute(update, {"id": alert.id, "body": json.dumps(alert)})
            return int(
                db.execute("SELECT number FROM alerts WHERE id = ?", [alert.id]).fetchone()[0]
            )

    def record(self, alert: Alert, channels: Sequence[str] | None) -> bool:
        """Store and queue an alert, unless it is known. With no channels, `summarize` decides.

        It replaces a certificate that was silenced.
        """
        with self._file.transaction() as db:
            db.execute("DELETE FROM alerts WHERE id = ? AND state = 'silenced'", [alert.id])
            if not (number := _insert(db, alert, "pending")):
                return False
            if channels is None:
                db.execute("UPDATE alerts SET summary = 0 WHERE number = ?", [number])
            log = alert["source_url"] if alert["reason"] in _ABOUT_LOGS else None
            rows = ((channel, number, log) for channel in channels or ())
            db.executemany("INSERT INTO outbox (channel, number, log) VALUES (?, ?, ?)", rows)
        return True

    def count_unsummarized(self) -> int:
        """The alerts that were recorded with no channels."""
        return int(self._file.query("SELECT count(*) FROM alerts WHERE summary = 0")[0][0])

    def unsummarized(self) -> Iterator[Body]:
        query = "SELECT number, body FROM alerts WHERE number > ? AND summary = 0 ORDER BY number"
        return (json.loads(body) for _, body in self._file.in_pages(query, 0))

    def summarize(self, singly: Sequence[str], summary: Alert | None) -> None:
        """Queue those alerts for some channels. A stored summary stands for them on the rest."""
        with self._file.transaction() as db:
            queue = "INSERT INTO outbox (channel, number) SELECT ?, number FROM alerts"
            db.executemany(f"{queue} WHERE summary = 0", zip(singly))
            number = self.place_of(summary.id)[0] if summary else None
            db.execute("UPDATE alerts SET summary = ? WHERE summary = 0", [number])

    def troubles(self) -> set[str]:
        return {url for (url,) in self._file.query("SELECT source_url FROM troubles")}

    def note_trouble(self, alert: Alert) -> None:
        """For a stored alert that a log's trouble has begun or ended. Its end closes both."""
        with self._file.transaction() as db:
            db.execute("DELETE FROM troubles WHERE source_url = :source_url", alert)
            if alert["reason"] == "log_trouble":
                db.execute("INSERT INTO troubles VALUES (:source_url)", alert)
                return
            db.execute(
                "UPDATE alerts SET acknowledged = ?, note = 'The log has recovered'"
                " WHERE state IN ('pending', 'sent') AND acknowledged IS NULL AND reason IN (?, ?)"
                " AND json_extract(body, '$.source_url') = ?",
                (time.time(), *_ABOUT_LOGS, alert["source_url"]),
            )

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
        return (json.loads(body) for _, body in self._file.in_pages(query, 0, channel, last))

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

    def outboxes(self) -> list[Outbox]:
        """Those that are not empty."""
        rows = self._file.query(
            "SELECT channel, count(*), min(found), max(failures) > 0, max(state = 'pending')"
            " FROM outbox JOIN alerts USING (number) GROUP BY channel"
        )
        return [Outbox(*row) for row in rows]

    def mark_sent(self, channel: str, alerts: Sequence[Alert]) -> None:
        with self._file.transaction() as db:
            db.executemany(f"DELETE FROM outbox {_WHERE_QUEUED}", _pairs(channel, alerts))
            for which in ("id = ?", "summary = (SELECT number FROM alerts WHERE id = ?)"):
                update = f"UPDATE alerts SET state = 'sent' WHERE {which}"
                db.executemany(update, ([alert.id] for alert in alerts))

    def mark_failed(self, channel: str, alerts: Sequence[Alert]) -> None:
        with self._file.transaction() as db:
            update = f"UPDATE outbox SET failures = failures + 1 {_WHERE_QUEUED}"
            db.executemany(update, _pairs(channel, alerts))

    def last_number(self) -> int:
        return int(self._file.query("SELECT coalesce(max(number), 0) FROM alerts")[0][0])

    def silenced(self) -> Iterator[Alert]:
        query = "SELECT number, body, as_der FROM alerts"
        query += " WHERE number > ? AND state = 'silenced' ORDER BY number"
        return (Alert(json.loads(body), der) for _, body, der in self._file.in_pages(query, 0))


def _pairs(channel: str, alerts: Sequence[Alert]) -> list[tuple[str, str]]:
    return [(channel, alert.id) for alert in alerts]


def _insert(db: sqlite3.Connection, alert: Alert, state: str) -> int | None:
    """Returns its number, if it is new."""
    insert = "INSERT OR IGNORE INTO alerts (id, found, state, body, as_der, reason)"
    values = alert.id, time.time(), state, json.dumps(alert), alert.as_der, alert["reason"]
    added = db.execute(f"{insert} VALUES (?, ?, ?, ?, ?, ?)", values)
    return added.lastrowid if added.rowcount else None


def _content(found: Certificate) -> tuple[object, ...]:
    times = found.not_before or 0, found.not_after or 0
    return (
        found.all_domains,
        found.ip_addresses,
        found.issuer_aggregated,
        found.serial_number,
        times,
    )
