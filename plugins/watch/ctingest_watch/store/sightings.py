"""Each matched name of each certificate that the watcher has seen, expired ones included."""

from collections.abc import Iterable, Iterator, Sequence

from ctingest_watch.certificate import Certificate
from ctingest_watch.messages.finding import Novelty
from ctingest_watch.messages.watched_name import Sighting, WatchedName
from ctingest_watch.store.database import AlertsFile

_ADD = """
    INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)
    ON CONFLICT DO UPDATE SET seen = excluded.seen
    WHERE excluded.seen AND (excluded.seen < seen OR NOT seen)
"""
_EARLIER = """
    FROM sightings own JOIN sightings other USING (name) WHERE own.id = ? AND own.name = ?
    AND (other.not_before, other.seen, other.rowid) < (own.not_before, own.seen, own.rowid)
"""
_VOUCHER = """
    SELECT id FROM sightings WHERE name = ? AND organization = ? AND not_before <= ?
    AND vouches < ? AND id != ? ORDER BY not_before DESC LIMIT 1
"""
_LONGEST = """
    SELECT name, (SELECT min(seen) FROM sightings WHERE name = own.name), not_before,
        max(not_after), issuer, tbs_sha256
    FROM sightings own WHERE not_after >= ? GROUP BY name
"""
_ANY_NUMBER = 1 << 62


class Sightings:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def add(self, identity: str, found: Certificate, names: Iterable[str]) -> None:
        times = found.seen // 1_000_000, found.not_before or 0, found.not_after or 0
        values = found.organization, found.issuer_aggregated, found.tbs_sha256, *times
        with self._file.transaction() as db:
            db.executemany(_ADD, ((identity, name.lower(), *values) for name in names if name))

    def novelty(self, identity: str, organization: str, names: Iterable[str]) -> Novelty:
        """For a certificate that has been added."""
        new_names, earlier_issuers = [], {}
        for name in names:
            own = identity, name.lower()
            same = f"SELECT 1 {_EARLIER} AND other.organization = ? LIMIT 1"
            if not name or self._file.query(same, *own, organization):
                continue
            if rows := self._file.query(f"SELECT DISTINCT other.organization {_EARLIER}", *own):
                earlier_issuers[name] = sorted(each for (each,) in rows)
            else:
                new_names.append(name)
        return Novelty(new_names, earlier_issuers)

    def voucher(
        self, identity: str, found: Certificate, name: str, number: int | None
    ) -> str | None:
        """The id of an earlier certificate, expected or acknowledged, that this renews for a name.

        `number` is its own, if it has been silenced. Only those that were silenced before it
        count, so that two certificates cannot vouch for each other.
        """
        values = name.lower(), found.organization, found.not_before or 0, number or _ANY_NUMBER
        rows = self._file.query(_VOUCHER, *values, identity) if found.organization else []
        return str(rows[0][0]) if rows else None

    def vouch(self, identity: str, names: Iterable[str], number: int | None) -> None:
        """Record that only these names were expected on the certificate with that number."""
        with self._file.transaction() as db:
            db.execute("UPDATE sightings SET vouches = NULL WHERE id = ?", [identity])
            update = "UPDATE sightings SET vouches = ? WHERE id = ? AND name = ?"
            db.executemany(update, ((number, identity, name.lower()) for name in names))

    def longest(self, valid_at: float = 0) -> Iterator[Sighting]:
        """For each name that has a certificate which lasts until then, the longest."""
        return map(Sighting._make, self._file.query(_LONGEST, valid_at))

    def not_warned(self, names: Sequence[WatchedName]) -> list[WatchedName]:
        query = "SELECT 1 FROM warned WHERE name = ? AND not_after >= ?"
        return [each for each in names if not self._file.query(query, *_expiry_of(each))]

    def note_warned(self, names: Sequence[WatchedName]) -> None:
        with self._file.transaction() as db:
            db.executemany("REPLACE INTO warned VALUES (?, ?)", map(_expiry_of, names))


def _expiry_of(name: WatchedName) -> tuple[str, int]:
    assert name.cover is not None
    return name.name, name.cover.not_after
