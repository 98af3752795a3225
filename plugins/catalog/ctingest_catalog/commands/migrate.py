"""Importing a plain table into the catalog, and detaching one. Both can be rerun after a kill."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from ctingest import Error, Progress, UsageError
from ctingest_catalog import ownership
from ctingest_catalog.commands.verify import MirrorAudit
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import KINDS, ActionRecord, render
from ctingest_catalog.db.database import Database, now
from ctingest_catalog.db.versions import CatalogCommit
from ctingest_catalog.mirror.mirror import LOCK, Mirror
from ctingest_delta_sink import seam
from ctingest_delta_sink.seam import CATALOG_PROPERTY, DeltaLog, Store

logger = logging.getLogger("ctingest.catalog")

_UNSET = "UNSET TBLPROPERTIES"


def import_table(db: Database, files: DeltaLog) -> bool:
    """False if the catalog has the table already."""
    store = files.store
    if versions.find(db, str(store)):
        return False
    if not files.exists():
        raise Error(f"there is no Delta table at {store}", remedy="check the path")
    with _exclusive_access(store):
        files.open()
        if not (header := files.header):
            raise Error(f"the table {store} was deleted while in use", remedy="check --table")
        files.require_writable()
        ownership.refuse_other_catalog(db, store, seam.read_mark(store, header.properties))
        for other in (table for table in versions.tables(db) if table.id == header.id):
            raise UsageError(
                f"the catalog has this table at {other.location}",
                remedy="use that path, or first run `ctingest catalog detach --force --table "
                f"{other.location}`",
            )
        records = _records(files, KINDS)
        store.prepare()
        db.create()
        ownership.mark(db, store)
        # With a checkpoint, the mirror can be rebuilt without the versions that were not ours.
        marked = [_metadata(records, db.id)]
        first = CatalogCommit(header.id, header.version + 1, "SET TBLPROPERTIES", marked, True)
        return versions.register(db, str(store), first, records)


def detach_table(mirror: Mirror | None, files: DeltaLog, *, force: bool) -> bool:
    """False if the table is plain already. With no mirror, its catalog is assumed lost.

    The table is deleted from the catalog only once `_delta_log` is complete.
    """
    store = files.store
    listed = mirror and versions.find(mirror.db, str(store))
    if not listed:
        if not (mark := seam.read_mark(store, {}) or seam.read_mark(store, _properties(files))):
            if not files.header:
                raise Error(f"there is no table at {store}", remedy="check the path")
            return False
        if mirror and not force:
            ownership.refuse_other_catalog(mirror.db, store, mark)
            _refuse_other_path(mirror.db, files)
    is_gone = force and set(store.names()) <= {"_ctingest"}
    with nullcontext() if is_gone else _exclusive_access(store):
        if mirror and listed and not is_gone and (problem := _complete_mirror(mirror)):
            if not force:
                raise Error(problem, remedy="or pass --force to give up what is not mirrored")
            logger.warning(
                "what is not mirrored is given up, for `run` to fetch again: %s", problem
            )
        with nullcontext() if is_gone else store.lock(LOCK):
            if not is_gone:
                _unmark_log(files)
            if mirror and (listed := versions.find(mirror.db, str(store))):
                versions.drop(mirror.db, listed.id, listed.version)
        store.delete([seam.MARK_FILE])
    return True


def _unmark_log(files: DeltaLog) -> None:
    store, is_marked = files.store, CATALOG_PROPERTY in _properties(files)
    if not files.header:
        raise Error(
            f"{store} has no {seam.LOG} to go back to",
            remedy="run `ctingest catalog reconcile --rebuild`, or restore it from a backup",
        )
    if is_marked:
        version = files.header.version
        commit = render(now(), _UNSET, [_metadata(_records(files, ["metaData"]), None)])
        if not store.create(seam.commit_path(version + 1), commit):
            raise Error(f"something else writes {store}", remedy="stop it, and detach again")


def _complete_mirror(mirror: Mirror) -> str | None:
    """Mirror every version, and then one that removes the mark. Returns any obstacle."""
    try:
        with Progress("Checking the mirror") as progress:
            discrepancies = MirrorAudit(mirror, progress, restoring=True).run()
            lag = mirror.advance(skip_backoff=True)
        if lag and not lag.versions and not discrepancies:
            table = lag.table
            metadata = versions.live_actions(mirror.db, table.id, table.version, "metaData")
            if [plain := _metadata(metadata, None)] != metadata:
                versions.commit(
                    mirror.db, [CatalogCommit(table.id, table.version + 1, _UNSET, [plain])]
                )
                lag = mirror.advance(skip_backoff=True)
    except Error as error:
        return str(error)
    if lag and lag.versions:
        return str(lag)
    return f"{discrepancies[0]}; move it away" if discrepancies else None


def _refuse_other_path(db: Database, files: DeltaLog) -> None:
    """Two paths may lead to one folder."""
    files.open()
    for other in (t for t in versions.tables(db) if files.header and t.id == files.header.id):
        raise UsageError(
            f"the catalog has this table at {other.location}",
            remedy=f"detach it by that path, or pass --force if {files.store} is a copy",
        )


def _records(files: DeltaLog, kinds: Sequence[str]) -> list[ActionRecord]:
    batches = files.live_actions(kinds)
    actions = (action for batch in batches for action in batch.to_pylist(maps_as_pydicts="lossy"))
    return [
        ActionRecord.of(kind, fields) for each in actions for kind, fields in each.items() if fields
    ]


def _properties(files: DeltaLog) -> dict[str, str]:
    files.open()
    return dict(files.header.properties) if files.header else {}


def _metadata(records: Sequence[ActionRecord], catalog_id: str | None) -> ActionRecord:
    (fields,) = (record.fields for record in records if record.kind == "metaData")
    configuration = fields.get("configuration", {}) | {CATALOG_PROPERTY: catalog_id}
    kept = {name: value for name, value in configuration.items() if value is not None}
    return ActionRecord.of("metaData", fields | {"configuration": kept})


@contextmanager
def _exclusive_access(store: Store) -> Iterator[None]:
    with (
        store.lock(seam.WRITERS, wait=False) as no_writer,
        store.lock("merge", wait=False) as no_merge,
    ):
        if not (no_writer and no_merge):
            raise Error(f"another command is writing {store}", remedy="stop it first")
        yield
