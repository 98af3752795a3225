"""Taking a plain table into the catalog, and giving one back. Either can be run again if killed."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from ctingest import Error, Progress, UsageError
from ctingest_catalog import ownership
from ctingest_catalog.commands.replay import replay
from ctingest_catalog.commands.verify import Audit
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import Record, render
from ctingest_catalog.db.database import Database, now
from ctingest_catalog.db.versions import Commit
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
        raise Error(f"there is no Delta table at {store}; check the path")
    with _alone(store):
        files.open()
        if not (header := files.header):
            raise Error(f"the table {store} was deleted while in use; check --table")
        ownership.refuse_anothers(db, store, seam.read_mark(store, header.properties))
        for twin in (table for table in versions.tables(db) if table.id == header.id):
            raise UsageError(
                f"the catalog has this table at {twin.location}; use that path, or first run "
                f"`ctingest catalog detach --force --table {twin.location}`"
            )
        records = replay(store, header.version)
        if {record.subject for record in records if record.kind == "add"} != set(files.listing()):
            raise Error(f"the log of {store} reads in two ways; run `ctingest optimize` first")
        store.prepare()
        db.create()
        ownership.mark(db, store)
        # With a checkpoint, the mirror can be rebuilt without the versions that were not ours.
        marked = [_metadata(records, db.id)]
        first = Commit(header.id, header.version + 1, "SET TBLPROPERTIES", marked, True)
        return versions.register(db, str(store), first, records)


def detach_table(mirror: Mirror | None, files: DeltaLog, *, force: bool) -> bool:
    """False if the table is plain already. With no mirror, its catalog is taken to be lost.

    The catalog forgets the table only once `_delta_log` stands on its own.
    """
    store = files.store
    listed = mirror and versions.find(mirror.db, str(store))
    if not listed:
        if not (mark := seam.read_mark(store, {}) or seam.read_mark(store, _properties(files))):
            if not files.header:
                raise Error(f"there is no table at {store}; check the path")
            return False
        if mirror and not force:
            ownership.refuse_anothers(mirror.db, store, mark)
            _refuse_twin(mirror.db, files)
    is_gone = force and set(store.names()) <= {"_ctingest"}
    with nullcontext() if is_gone else _alone(store):
        if mirror and listed and not is_gone and (problem := _complete(mirror)):
            if not force:
                raise Error(f"{problem}, or pass --force to give up what is not mirrored")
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
            f"{store} has no {seam.LOG} to go back to; run `ctingest catalog reconcile --rebuild`, "
            "or delete the folder"
        )
    if is_marked:
        version = files.header.version
        commit = render(now(), _UNSET, [_metadata(replay(store, version), None)])
        if not store.create(seam.commit_path(version + 1), commit):
            raise Error(f"something else writes {store}; stop it, and detach again")


def _complete(mirror: Mirror) -> str | None:
    """Make `_delta_log` all that the catalog is, less the mark, or say why it is not."""
    try:
        with Progress("Checking the mirror") as progress:
            flaws = Audit(mirror, progress, restoring=True).run()
            lag = mirror.advance(at_once=True)
        if lag and not lag.versions and not flaws:
            table = lag.table
            metadata = versions.in_force(mirror.db, table.id, table.version, "metaData")
            if [plain := _metadata(metadata, None)] != metadata:
                versions.commit(mirror.db, [Commit(table.id, table.version + 1, _UNSET, [plain])])
                lag = mirror.advance(at_once=True)
    except Error as error:
        return str(error)
    if lag and lag.versions:
        return str(lag)
    return f"{flaws[0]}; move it away" if flaws else None


def _refuse_twin(db: Database, files: DeltaLog) -> None:
    """Two paths may lead to one folder."""
    files.open()
    for twin in (t for t in versions.tables(db) if files.header and t.id == files.header.id):
        raise UsageError(
            f"the catalog has this table at {twin.location}; detach it by that path, or pass "
            f"--force if {files.store} is a copy"
        )


def _properties(files: DeltaLog) -> dict[str, str]:
    files.open()
    return dict(files.header.properties) if files.header else {}


def _metadata(records: Sequence[Record], catalog_id: str | None) -> Record:
    (fields,) = (record.fields for record in records if record.kind == "metaData")
    configuration = fields.get("configuration", {}) | {CATALOG_PROPERTY: catalog_id}
    kept = {name: value for name, value in configuration.items() if value is not None}
    return Record.of("metaData", fields | {"configuration": kept})


@contextmanager
def _alone(store: Store) -> Iterator[None]:
    with (
        store.lock(seam.WRITERS, wait=False) as no_writer,
        store.lock("merge", wait=False) as no_merge,
    ):
        if not (no_writer and no_merge):
            raise Error(f"another command is writing {store}; stop it first")
        yield
