"""Checking that a table belongs to this catalog, and not to another or to none."""

from ctingest import Error, UsageError
from ctingest_catalog.db import versions
from ctingest_catalog.db.database import Database
from ctingest_catalog.db.versions import TableRow
from ctingest_catalog.mirror.mirror import Mirror
from ctingest_delta_sink.seam import LOG, MARK_FILE, DeltaLog, Mark, Store, read_mark


def find(db: Database, files: DeltaLog) -> TableRow | None:
    """The table at a location, or None if there is none of any kind."""
    store = files.store
    if table := versions.find(db, str(store)):
        return table
    mark = read_mark(store, {})
    has_log = LOG not in store.stats("") and files.exists()
    # It may have been created just now, and mirrored too.
    if table := versions.find(db, str(store)):
        return table
    refuse_other_catalog(db, store, mark)
    if has_log and files.exists():
        kind = f"not in the catalog {db} under that path" if mark else "a plain Delta table"
        remedy = f"import it with `ctingest catalog import --table {store}`"
        if not mark:
            remedy += ", or leave --catalog out"
        raise UsageError(f"{store} is {kind}", remedy=remedy)
    return None


def mark(db: Database, store: Store) -> None:
    """Exclude the writers that do not go through this catalog."""
    if not (found := read_mark(store, {})):
        if store.create(MARK_FILE, Mark(db.id, str(db)).encode()):
            return
        if not (found := read_mark(store, {})):
            raise Error(
                f"the table {store} was deleted while in use", remedy="run the command again"
            )
    refuse_other_catalog(db, store, found)


def restore_mark(mirror: Mirror) -> None:
    """Restore the mark of one of the catalog's tables, unless it was detached or is missing."""
    db, store = mirror.db, mirror.store
    if not read_mark(store, {}) and (table := versions.find(db, str(store))):
        forget = (
            f"make the catalog forget it with `ctingest catalog detach --force --table {store}`"
        )
        if mirror.foreign_commit():
            raise UsageError(f"{store} has been written as a plain table since", remedy=forget)
        live = [each.subject for each in versions.live_actions(db, table.id, table.version, "add")]
        if live and not store.sizes(live[:8]):
            raise Error(
                f"the files of {store} are not there", remedy=f"mount or restore them, or {forget}"
            )
    mark(db, store)


def refuse_other_catalog(db: Database, store: Store, found: Mark | None) -> None:
    if found and found.catalog_id != db.id:
        other = "an earlier catalog of that name" if found.url == str(db) else found
        raise UsageError(
            f"the table {store} belongs to {other}, not to {db}",
            remedy="pass that catalog, or if it is lost, run `ctingest catalog detach --force`",
        )
