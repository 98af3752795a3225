"""The mirror's queue, `dl_mirror_status`. A version is pending, mirrored, dead or in conflict."""

from dataclasses import dataclass

from ctingest import Backoff, redact
from ctingest_catalog.db.database import Database, now

PENDING, MIRRORED, DEAD, CONFLICT = "pending", "mirrored", "dead", "conflict"

_BACKOFF = Backoff(0.25, 300, jitter=(0.75, 1.25))
_SELECT = """
    SELECT s.table_id, s.version, state, attempts, last_error, checksum, checkpoint_checksum,
        has_checkpoint, created_at, next_attempt_at
    FROM dl_mirror_status s JOIN dl_versions v ON v.table_id = s.table_id AND v.version = s.version
    WHERE s.table_id = ? AND s.version BETWEEN ? AND ? AND v.version BETWEEN ? AND ?
    ORDER BY s.version"""


@dataclass(frozen=True)
class MirrorStatus:
    table_id: str
    version: int
    state: str
    attempts: int
    last_error: str | None
    checksum: str
    checkpoint_checksum: str | None
    has_checkpoint: bool
    created_at: int
    next_attempt_at: int | None


def items(db: Database, table_id: str, versions: range) -> list[MirrorStatus]:
    if not versions:
        return []
    with db.reading():
        return [
            MirrorStatus(*row)
            for row in db.rows(_SELECT, table_id, *[versions[0], versions[-1]] * 2)
        ]


def succeeded(db: Database, item: MirrorStatus, checkpoint_checksum: str | None) -> None:
    with db.writing():
        db.rows(
            "UPDATE dl_tables SET mirrored_version = ? WHERE table_id = ? AND mirrored_version = ?",
            *(item.version, item.table_id, item.version - 1),
        )
        db.rows(
            "UPDATE dl_mirror_status SET state = ?, attempts = attempts + 1, last_error = NULL,"
            " checkpoint_checksum = ?, attempted_at = ?, mirrored_at = ?, next_attempt_at = NULL"
            " WHERE table_id = ? AND version = ? AND state <> ?",
            *(MIRRORED, checkpoint_checksum, now(), now(), item.table_id, item.version, MIRRORED),
        )


def failed(db: Database, item: MirrorStatus, error: str, state: str) -> None:
    """Record a failure. If several mirrors fail the same attempt, it counts once."""
    due = now() + round(1000 * _BACKOFF.delay(item.attempts + 1)) if state == PENDING else None
    with db.writing():
        db.rows(
            "UPDATE dl_mirror_status SET state = ?, attempts = attempts + 1, last_error = ?,"
            " attempted_at = ?, next_attempt_at = ?"
            " WHERE table_id = ? AND version = ? AND state = ? AND attempts = ?",
            *(state, redact(error), now(), due),
            *(item.table_id, item.version, PENDING, item.attempts),
        )


def requeue(db: Database, table_id: str) -> int:
    """Make a table's dead letters and conflicts pending, and return how many there were."""
    with db.writing():
        found = db.rows(
            "UPDATE dl_mirror_status SET state = ?, attempts = 0, next_attempt_at = ?"
            " WHERE table_id = ? AND state IN (?, ?) RETURNING 1",
            *(PENDING, now(), table_id, DEAD, CONFLICT),
        )
    return len(found)


def update_checkpoint_checksum(db: Database, item: MirrorStatus, checkpoint_checksum: str) -> None:
    with db.writing():
        db.rows(
            "UPDATE dl_mirror_status SET checkpoint_checksum = ?"
            " WHERE table_id = ? AND version = ?",
            *(checkpoint_checksum, item.table_id, item.version),
        )
