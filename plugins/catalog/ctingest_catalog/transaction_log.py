"""A table's transaction log, kept in the catalog. It never reads the mirror to load the table."""

import logging
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import pyarrow as pa
from deltalake import Schema

from ctingest import Error, Metric, Settings
from ctingest_catalog import ownership
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import ActionRecord
from ctingest_catalog.db.database import OPEN, Database, now
from ctingest_catalog.db.versions import CatalogCommit
from ctingest_catalog.mirror import metrics, mirror, queue
from ctingest_catalog.mirror.thread import MirrorThread
from ctingest_delta_sink import seam
from ctingest_delta_sink.seam import Action, Changes, DeltaLog, Store, TableMetadata, TransactionLog

logger = logging.getLogger("ctingest.catalog")

_PLAIN = {"minReaderVersion": 1, "minWriterVersion": 2}
_ZONELESS = {"minReaderVersion": 3, "minWriterVersion": 7}
_ZONELESS_FEATURES = {"readerFeatures": ["timestampNtz"], "writerFeatures": ["timestampNtz"]}


@dataclass(frozen=True)
class SqlCatalog:
    """The `Catalog` that this plugin offers."""

    settings: Settings

    def transaction_log(self, store: Store, source_schema: pa.Schema) -> TransactionLog:
        return CatalogTransactionLog(store, source_schema, self.settings)


class _CatalogBookmark(msgspec.Struct, tag="catalog"):
    version: int
    commit: str
    """The checksum of the version's commit, which no other table or history has."""
    unusual_paths: dict[str, str]


class CatalogTransactionLog:
    """A `TransactionLog`."""

    spans_tables = True
    lost_file_remedy = (
        "run `ctingest catalog detach` (with --force if the whole folder is gone), have "
        "deltalake's DeltaTable.repair() forget it, and import the table again"
    )

    def __init__(self, store: Store, source_schema: pa.Schema, settings: Settings) -> None:
        self.header: TableMetadata | None = None
        self._store, self._source_schema, self._settings = store, source_schema, settings
        self._db = Database(settings["catalog"])
        self._files = DeltaLog(store, source_schema)
        self._mirror = mirror.Mirror(self._db, store, settings["mirror-attempts"])
        self._mirror_thread: MirrorThread | None = None
        self._codec = seam.ActionCodec()

    def open(self) -> None:
        self.header = None
        if table := ownership.find(self._db, self._files):
            self._load(table.id, table.version)

    def open_version(self, version: int) -> None:
        table = ownership.find(self._db, self._files)
        if not table or version < table.first_version:
            raise Error(f"the catalog {self._db} does not have it")
        self._load(table.id, version)

    def listing(self) -> Changes:
        assert self.header is not None
        files: Changes = {}
        self._codec = seam.ActionCodec()
        for page in versions.snapshot(self._db, self.header.id, self.header.version):
            files |= self._changes([record for record in page if record.kind == "add"])
        return files

    def advance(self) -> Changes | None:
        found = self.header and versions.since(self._db, self.header.id, self.header.version)
        if not (self.header and found):
            return None
        table, records = found
        if any(record.kind == "metaData" for record in records):
            self._load(table.id, table.version)
        else:
            self.header = replace(self.header, version=table.version)
        return self._changes(records) if self.header else None

    def bookmark(self) -> str | None:
        if not (self.header and (checksum := self._checksum(self.header.id, self.header.version))):
            return None
        saved = _CatalogBookmark(self.header.version, checksum, self._codec.unusual_paths)
        return msgspec.json.encode(saved).decode()

    def resume(self, bookmark: str) -> bool:
        try:
            saved = msgspec.json.decode(bookmark, type=_CatalogBookmark)
        except msgspec.DecodeError:
            return False
        table = versions.find(self._db, str(self._store))
        if not table or self._checksum(table.id, saved.version) != saved.commit:
            return False
        self._load(table.id, saved.version)
        self._codec = seam.ActionCodec(saved.unusual_paths)
        return self.header is not None

    def commit_file(self, version: int) -> bytes | None:
        assert self.header is not None
        return versions.commit_file(self._db, self.header.id, version)

    def begin_write(self) -> None:
        if self.header:
            ownership.restore_mark(self._mirror)
            self._store.delete([seam.ERASING])  # of an `erase` that never reached the catalog
            self.catch_up()

    def catch_up(self) -> None:
        if self.header and not self._mirror_thread:
            self._mirror_thread = MirrorThread(self._mirror)

    def create(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        self._db.create()
        self._files.finish_erasing()
        ownership.mark(self._db, self._store)
        self.open()  # the mark now excludes other writers, so check that none created it first
        configuration = {seam.FORMAT_PROPERTY: seam.FORMAT, seam.CATALOG_PROPERTY: self._db.id}
        if interval := self._settings["checkpoint-every"]:
            configuration[seam.INTERVAL_PROPERTY] = str(interval)
        schema_json = Schema.from_arrow(schema).to_json()
        metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema_json,
            "partitionColumns": seam.partitions_of(self._source_schema, schema.names),
            "configuration": configuration | dict(properties),
            "createdTime": now(),
        }
        protocol = _ZONELESS | _ZONELESS_FEATURES if '"timestamp_ntz"' in schema_json else _PLAIN
        records = [ActionRecord.of("protocol", protocol), ActionRecord.of("metaData", metadata)]
        first = CatalogCommit(str(metadata["id"]), 0, "CREATE TABLE", records)
        versions.register(self._db, str(self._store), first)

    def commit(self, actions: Mapping[TransactionLog, Sequence[Action]]) -> bool:
        ours = {
            table: each
            for table, each in actions.items()
            if isinstance(table, CatalogTransactionLog)
        }
        assert len(ours) == len(actions)
        commits = [table._next(each, len(ours) > 1) for table, each in ours.items()]
        try:
            committed = versions.commit(self._db, commits)
        except Error:
            # The reply to a COMMIT can be lost, so ask the catalog whether it took effect.
            if not versions.was_committed(self._db, max(commits, key=lambda c: len(c.records))):
                raise
            committed = True
        for table in ours:
            if table._mirror_thread:
                table._mirror_thread.wake()
        return committed

    def sync(self, versions: range) -> None:
        """Commits in the database are already durable."""

    def checkpoint(self) -> None:
        """The mirror writes them automatically."""

    def wait_for_mirror(self) -> bool:
        self.catch_up()
        if self._mirror_thread and self._mirror_thread.drain(self._settings["drain"]):
            return False
        with suppress(Error):
            return self._mirror.is_in_sync()
        return False

    def removals(self, since: float, until: float) -> Iterator[tuple[str, float]]:
        if table := versions.find(self._db, str(self._store)):
            last = OPEN if until == math.inf else int(until * 1000)
            for path, at in versions.removals(self._db, table, int(since * 1000), last):
                yield path, math.inf if at == OPEN else at / 1000

    def expire(self, moment: float) -> None:
        assert self.header is not None
        with self._store.lock(mirror.LOCK, wait=False) as acquired:
            if acquired and (first := versions.prune(self._db, self.header.id, int(moment * 1000))):
                with suppress(Error):  # nothing needs them, and the next vacuum tries again
                    self._files.delete_before(first)

    def erase(self) -> None:
        assert self.header is not None
        self._stop()
        with self._store.lock(mirror.LOCK):
            self._store.publish(seam.ERASING, b"")
            if not versions.drop(self._db, self.header.id, self.header.version):
                raise Error(
                    f"{self._store} was changed while it was being deleted", remedy="merge again"
                )
            self._files.finish_erasing()

    def finish_erasing(self) -> None:
        self._files.finish_erasing()

    def metrics(self) -> Iterable[Metric]:
        return metrics.metrics(lambda: [self._mirror.lag()])

    def close(self) -> None:
        try:
            if self._mirror_thread and (
                behind := self._mirror_thread.drain(self._settings["drain"])
            ):
                logger.warning("all is committed, but %s", behind)
        finally:
            self._stop()
            self._db.close()

    def _load(self, table_id: str, version: int) -> None:
        self.header = None
        for record in versions.live_actions(self._db, table_id, version, "metaData"):
            metadata = record.fields
            schema = Schema.from_json(metadata["schemaString"])
            partitions, properties = metadata["partitionColumns"], metadata["configuration"]
            seam.require_fit(self._store, self._source_schema, schema, partitions, properties)
            self.header = TableMetadata(table_id, version, pa.schema(schema.to_arrow()), properties)

    def _stop(self) -> None:
        if self._mirror_thread:
            self._mirror_thread.stop()
        self._mirror_thread = None

    def _changes(self, records: Sequence[ActionRecord]) -> Changes:
        changes: Changes = {}
        for record in records:
            changes |= self._codec.decode([{record.kind: record.fields}])
        return changes

    def _checksum(self, table_id: str, version: int) -> str | None:
        found = queue.items(self._db, table_id, range(version, version + 1))
        return found[0].checksum if found else None

    def _record_of(self, action: Action) -> ActionRecord:
        if not isinstance(action, seam.SetProperties):
            return ActionRecord.of(*self._codec.encode(action))
        assert self.header is not None
        (last,) = versions.live_actions(self._db, self.header.id, self.header.version, "metaData")
        return ActionRecord.of("metaData", last.fields | {"configuration": dict(action.properties)})

    def _next(self, actions: Sequence[Action], is_merge: bool) -> CatalogCommit:
        assert self.header is not None
        version, properties = self.header.version + 1, self.header.properties
        if interval := self._settings["checkpoint-every"]:
            properties = {seam.INTERVAL_PROPERTY: str(interval)}
        count_files = partial(versions.count_files, self._db, self.header.id)
        return CatalogCommit(
            self.header.id,
            version,
            "MERGE" if is_merge else seam.operation_of(actions),
            list(map(self._record_of, actions)),
            has_checkpoint=seam.is_checkpoint_due(version, properties, count_files),
        )
