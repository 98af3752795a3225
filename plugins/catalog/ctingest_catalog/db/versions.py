"""The catalog's tables, and their versions: committing one, and reading the live actions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ctingest_catalog.db.actions import ActionRecord, checksum, in_order, render
from ctingest_catalog.db.database import OPEN, Database, now
from ctingest_catalog.db.engine import Row

_PAGE = 20_000


@dataclass(frozen=True)
class TableRow:
    """A row of `dl_tables`."""

    id: str
    location: str
    version: int
    first_version: int
    mirrored_version: int


@dataclass(frozen=True)
class CatalogCommit:
    table_id: str
    version: int
    operation: str
    records: Sequence[ActionRecord]
    has_checkpoint: bool = False


class _VersionChanged(Exception):
    """Rolls back a commit, one of whose tables is not at the version that was checked."""


def tables(db: Database, location: str | None = None) -> list[TableRow]:
    if not db.exists():
        return []
    with db.reading():
        query = "SELECT * FROM dl_tables WHERE location = coalesce(?, location) ORDER BY location"
        return [TableRow(*row) for row in db.rows(query, location)]


def find(db: Database, location: str) -> TableRow | None:
    return next(iter(tables(db, location)), None)


def register(
    db: Database, location: str, first: CatalogCommit, earlier: Sequence[ActionRecord] = ()
) -> bool:
    """Add a table, unless its location or id is taken. `earlier` was live before `first`."""
    with db.writing():
        version = first.version
        query = "INSERT INTO dl_tables VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        if added := db.rows(query, first.table_id, location, version, version, version - 1):
            _store_actions(db, first.table_id, version - 1, in_order(earlier))
            _store(db, first)
    return bool(added)


def commit(db: Database, commits: Sequence[CatalogCommit]) -> bool:
    """One transaction for all. A commit with no records only requires an unchanged version."""
    with suppress(_VersionChanged), db.writing():
        # In one order, so that two commits of the same tables cannot wait for each other.
        for each in sorted(commits, key=lambda each: each.table_id):
            before = each.version - 1
            query = (
                "UPDATE dl_tables SET version = ? WHERE table_id = ? AND version = ? RETURNING 1"
            )
            if not db.rows(query, each.version if each.records else before, each.table_id, before):
                raise _VersionChanged
            if each.records:
                _store(db, each)
        return True
    return False


def was_committed(db: Database, ours: CatalogCommit) -> bool:
    with db.reading():
        return _records(db, ours.table_id, "version = ?", ours.version) == in_order(ours.records)


def since(db: Database, table_id: str, version: int) -> tuple[TableRow, list[ActionRecord]] | None:
    """The table, and all that was done after a version, if the catalog still has that."""
    with db.reading():
        query = "SELECT * FROM dl_tables WHERE table_id = ? AND first_version <= ? AND version >= ?"
        for listed in (TableRow(*row) for row in db.rows(query, table_id, version, version)):
            is_behind = listed.version > version
            return listed, _records(db, table_id, "version > ?", version) if is_behind else []
    return None


def live_actions(db: Database, table_id: str, version: int, kind: str) -> list[ActionRecord]:
    """The actions of a kind at a version, in no order. The cost does not grow with history."""
    query = (
        "SELECT kind, subject, body FROM dl_actions"
        " WHERE table_id = ? AND kind = ? AND ended_in > ? AND version + 0 <= ?"
    )
    with db.reading():
        return [ActionRecord(*row) for row in db.rows(query, table_id, kind, version, version)]


def snapshot(db: Database, table_id: str, version: int) -> Iterator[list[ActionRecord]]:
    """The live actions at a version, oldest first, in pages. Later commits do not affect it."""
    query = (
        "SELECT version, ordinal, kind, subject, body FROM dl_actions WHERE table_id = ?"
        " AND version BETWEEN ? AND ? AND (version > ? OR ordinal > ?) AND ended_in > ?"
        f" ORDER BY version, ordinal LIMIT {_PAGE}"
    )
    at, ordinal = -1, -1
    while True:
        with db.reading():
            rows = db.rows(query, table_id, at, version, at, ordinal, version)
        if rows:
            yield [ActionRecord(*row[2:]) for row in rows]
        if len(rows) < _PAGE:
            return
        at, ordinal = rows[-1][:2]


def commit_file(db: Database, table_id: str, version: int) -> bytes | None:
    """None if the catalog no longer has the version."""
    with db.reading():
        query = "SELECT committed_at, operation FROM dl_versions WHERE table_id = ? AND version = ?"
        for committed_at, operation in db.rows(query, table_id, version):
            return render(committed_at, operation, _records(db, table_id, "version = ?", version))
    return None


def count_files(db: Database, table_id: str) -> int:
    """The live files, and the removed ones that a checkpoint still lists."""
    query = (
        "SELECT count(*) FROM dl_actions"
        " WHERE table_id = ? AND kind IN ('add', 'remove') AND ended_in = ?"
    )
    with db.reading():
        return int(db.rows(query, table_id, OPEN)[0][0])


def removals(db: Database, table: TableRow, since: int, until: int) -> list[Row]:
    """The paths whose removal the mirror showed between two times, and when. `OPEN` if not yet."""
    query = """
        SELECT a.subject, coalesce(s.mirrored_at, ?) FROM dl_actions a JOIN dl_mirror_status s
        ON s.table_id = a.table_id AND s.version = CASE WHEN a.version < ? THEN ? ELSE a.version END
        WHERE a.table_id = ? AND a.kind = 'remove' AND a.ended_in = ?
        AND coalesce(s.mirrored_at, ?) BETWEEN ? AND ?"""
    with db.reading():
        first = table.first_version
        return db.rows(query, OPEN, first, first, table.id, OPEN, OPEN, since, until)


def prune(db: Database, table_id: str, moment: int) -> int | None:
    """Delete the versions before the last checkpoint mirrored by `moment`. Returns its version."""
    with db.writing():
        ((first,),) = db.rows(
            "SELECT max(version) FROM dl_mirror_status"
            " WHERE table_id = ? AND mirrored_at < ? AND checkpoint_checksum IS NOT NULL",
            table_id,
            moment,
        )
        query = "UPDATE dl_tables SET first_version = ? WHERE table_id = ? RETURNING version"
        if first is None or not (latest := db.rows(query, first, table_id)):
            return None
        # Those files have been vacuumed. Checkpoints so far keep their bytes; later ones omit them.
        db.rows(
            "UPDATE dl_actions SET ended_in = ?"
            " WHERE table_id = ? AND kind = 'remove' AND ended_in = ? AND version <= ?",
            *(latest[0][0] + 1, table_id, OPEN, first),
        )
        db.rows("DELETE FROM dl_actions WHERE table_id = ? AND ended_in <= ?", table_id, first)
        for name in ("dl_versions", "dl_mirror_status"):
            db.rows(f"DELETE FROM {name} WHERE table_id = ? AND version < ?", table_id, first)
    return int(first)


def drop(db: Database, table_id: str, version: int) -> bool:
    """Delete a table, if it is still at that version."""
    with db.writing():
        query = "DELETE FROM dl_tables WHERE table_id = ? AND version = ? RETURNING 1"
        if dropped := db.rows(query, table_id, version):
            for name in ("dl_versions", "dl_actions", "dl_mirror_status"):
                db.rows(f"DELETE FROM {name} WHERE table_id = ?", table_id)
    return bool(dropped)


def _store(db: Database, commit: CatalogCommit) -> None:
    key, records, moment = (commit.table_id, commit.version), in_order(commit.records), now()
    end = "UPDATE dl_actions SET ended_in = ? WHERE table_id = ? AND ended_in = ? AND "
    # A file is never added twice, as each has a name of its own.
    ending = {"add": [r.subject for r in records if r.kind == "remove"]}
    ending |= {"metaData": [r.subject for r in records if r.kind == "metaData"]}
    for kind, subjects in ending.items():
        query = end + "kind = ? AND subject IN ({})"
        db.rows_among(query, commit.version, commit.table_id, OPEN, kind, values=subjects)
    _store_actions(db, *key, records)
    db.insert("dl_versions", [(*key, moment, commit.operation, commit.has_checkpoint)])
    digest = checksum(render(moment, commit.operation, records))
    db.insert(
        "dl_mirror_status", [(*key, "pending", 0, None, digest, None, moment, None, moment, None)]
    )


def _store_actions(
    db: Database, table_id: str, version: int, records: Sequence[ActionRecord]
) -> None:
    rows = [(table_id, version, n, r.kind, r.subject, OPEN, r.body) for n, r in enumerate(records)]
    db.insert("dl_actions", rows)


def _records(db: Database, table_id: str, which: str, version: int) -> list[ActionRecord]:
    query = f"SELECT kind, subject, body FROM dl_actions WHERE table_id = ? AND {which}"
    return [
        ActionRecord(*row)
        for row in db.rows(f"{query} ORDER BY version, ordinal", table_id, version)
    ]
