"""A table's own `_delta_log`. Once a version is loaded, only later commits are read."""

import hashlib
import logging
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable
from deltalake.exceptions import CommitFailedError

from ctingest import Backoff, Error, Metric, Retries, __version__
from ctingest.disk import remedy_for
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import OURS, Stat, Store, concurrently
from ctingest_delta_sink.txlog import checkpoints
from ctingest_delta_sink.txlog.actions import (
    Action,
    ActionCodec,
    Changes,
    SetProperties,
    changes_of,
    operation_of,
)
from ctingest_delta_sink.txlog.base import (
    FAILURES,
    FORMAT,
    FORMAT_PROPERTY,
    NotCommitted,
    TableMetadata,
    TransactionLog,
    short_message,
)
from ctingest_delta_sink.txlog.catalog_marker import (
    CATALOG_PROPERTY,
    MARK_FILE,
    read_mark,
    refuse_if_marked,
)
from ctingest_delta_sink.txlog.definition import Definition
from ctingest_delta_sink.txlog.diagnosis import DamagedTable, reading
from ctingest_delta_sink.txlog.native import catching_panics
from ctingest_delta_sink.txlog.replay import (
    COMMIT,
    LOG,
    POINTER,
    commit_path,
    find_segment,
    parse_commit,
    read_pointer,
    replay,
)

logger = logging.getLogger("ctingest.delta")

# A name that ends in `#N` is a temporary file that a killed writer left.
LOG_FILE = re.compile(
    r"([0-9]{20}\.(json|crc|.*(checkpoint|compacted).*?)|_last_checkpoint)(#\d+)?"
)
ERASING = f"{OURS}/erasing"
"""While this file exists, there is no table, whatever is left of its log."""

# With no retries, version 0 is written only if there is none.
_CONDITIONAL = CommitProperties(max_commit_retries=0)
_CREATE_ATTEMPTS, _CREATE_BACKOFF = 20, Backoff(0.2, 0.2)
_PROTECTED_BEFORE = "delta.requireCheckpointProtectionBeforeVersion"


def is_contended(store: Store, error: Exception) -> bool:
    """For a commit that failed though its version is absent: whether to try the same one again.

    S3 answers 409 to a conditional put that races with another. deltalake takes that for "exists".
    It also retries no 400, such as S3's answer to an upload that has stalled.
    """
    causes = "already exists|409 Conflict|invalid table version|<Code>RequestTimeout<"
    conflict = re.search(causes, str(error), re.IGNORECASE)
    return store.is_remote and (isinstance(error, CommitFailedError) or conflict is not None)


def refuse_if_mirror(store: Store) -> None:
    """If an unreadable log is a catalog's mirror, say so, since it can be rebuilt."""
    if mark := read_mark(store, {}):
        raise Error(
            f"the table {store} belongs to {mark}, and its {LOG} cannot be read",
            remedy="pass --catalog, or restore it with `ctingest catalog reconcile --rebuild`",
        )


class _Bookmark(msgspec.Struct, tag="delta-log"):
    version: int
    commit: str
    """The hash of the version's commit file, which no other table or history has."""
    definition: Definition
    unusual_paths: dict[str, str]
    checkpoint_version: int
    segment: str
    """A hash of the sizes and times of the log's files, from that checkpoint to the version."""


class DeltaLog:
    """The `TransactionLog` in a table's `_delta_log`."""

    spans_tables = False
    lost_file_remedy = "move it away and have deltalake's DeltaTable.repair() forget it"

    def __init__(self, store: Store, source_schema: pa.Schema) -> None:
        self.store, self._source_schema = store, source_schema
        self.header: TableMetadata | None = None
        self._definition: Definition
        self._last_commit: str | None = None
        self._codec = ActionCodec()

    def open(self) -> None:
        self.header = self._last_commit = None
        if not self.exists():
            return
        try:
            with reading(self.store):
                segment = find_segment(self.store)
                definition = Definition.read(self.store, segment)
                self._load(definition, segment.version, self._commit_hash(segment.version))
        except Error as error:
            if self.exists():  # else a merge has just deleted it
                if isinstance(error, DamagedTable):
                    refuse_if_mirror(self.store)
                raise

    def open_version(self, version: int) -> None:
        with reading(self.store):
            definition = Definition.read(self.store, find_segment(self.store, version))
            self._load(definition, version, self._commit_hash(version))

    def listing(self) -> Changes:
        files: Changes = {}
        self._codec = ActionCodec()
        for batch in self.live_actions(["add"]):
            with reading(self.store):
                files |= self._codec.decode_adds(batch["add"])
        return files

    def live_actions(self, kinds: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The loaded version's actions of some kinds, as rows of a checkpoint."""
        assert self.header is not None
        with reading(self.store):
            yield from replay(self.store, find_segment(self.store, self.header.version), kinds)

    def advance(self) -> Changes | None:
        if self.header is None or self._last_commit is None:
            return None
        version, last_commit, definition = self.header.version, self._last_commit, self._definition
        changes: Changes = {}
        try:
            while (data := self._read_commit(version + 1)) is not None:
                actions = list(parse_commit(data))
                if not actions or any("protocol" in action for action in actions):
                    return None
                for fields in filter(None, (action.get("metaData") for action in actions)):
                    definition = definition.with_metadata(fields)
                changes |= self._codec.decode(actions)
                version, last_commit = version + 1, _hash(data)
            # Last, since this shows that they are the same table's, and that none has expired.
            if self._commit_hash(self.header.version) != self._last_commit:
                return None
        except FAILURES:
            return None
        if definition.id != self._definition.id:
            return None
        if definition == self._definition:
            self.header, self._last_commit = replace(self.header, version=version), last_commit
        else:
            self._load(definition, version, last_commit)
        return changes

    def bookmark(self) -> str | None:
        if self.header is None or self._last_commit is None:
            return None
        version = self.header.version
        with reading(self.store):
            first = min(read_pointer(self.store)[0], version)
        segment = _segment_hash(self._log_files_from(first), version)
        paths = self._codec.unusual_paths
        bookmark = _Bookmark(version, self._last_commit, self._definition, paths, first, segment)
        return msgspec.json.encode(bookmark).decode()

    def resume(self, bookmark: str) -> bool:
        with suppress(*FAILURES):
            saved = msgspec.json.decode(bookmark, type=_Bookmark)
            if self._commit_hash(saved.version) != saved.commit or self.store.sizes([ERASING]):
                return False
            found = self._log_files_from(saved.checkpoint_version)
            commits = {int(name[1]) for name in map(COMMIT.fullmatch, found) if name}
            if set(range(saved.version, max(commits))) - commits:
                return False
            # If the files that every reader needs have changed, they must still give this table.
            if _segment_hash(found, saved.version) == saved.segment or (
                Definition.read(self.store, find_segment(self.store, saved.version))
                == saved.definition
            ):
                self._load(saved.definition, saved.version, saved.commit)
                self._codec = ActionCodec(saved.unusual_paths)
                return True
        return False

    def begin_write(self) -> None:
        refuse_if_marked(self.store, self.header.properties if self.header else {})
        self.require_writable()

    def require_writable(self) -> None:
        """Raise if the loaded version needs a writer feature that ctingest lacks."""
        if self.header:
            self._definition.require_writable(self.store)

    def catch_up(self) -> None:
        self.begin_write()

    def create(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        self.finish_erasing()
        retries = Retries(_CREATE_BACKOFF, max_attempts=_CREATE_ATTEMPTS)
        while True:
            try:
                with catching_panics():
                    DeltaTable.create(
                        self.store.delta_uri,
                        schema,
                        partition_by=partitions_of(self._source_schema, schema.names),
                        configuration={FORMAT_PROPERTY: FORMAT, **properties},
                        storage_options=self.store.delta_options,
                        raise_if_key_not_exists=False,
                        commit_properties=_CONDITIONAL,
                    )
                return
            except FAILURES as error:
                if not is_contended(self.store, error) or self.exists() or not retries.wait():
                    cause = f"cannot create the table {self.store}: {short_message(error)}"
                    raise Error(cause, remedy=remedy_for(error)) from error

    def commit(self, actions: Mapping[TransactionLog, Sequence[Action]]) -> bool:
        assert self.header is not None
        assert list(actions) == [self]
        if CATALOG_PROPERTY in self.header.properties:
            self.begin_write()
        else:
            self.require_writable()
        with reading(self.store):
            if checkpoints.delete_stale_pointer(self.store, self.header.version):
                logger.warning("deleted %s/%s, whose checkpoint is missing", self.store, POINTER)
        version = self.header.version + 1
        if not self._create_commit(version, self._render(actions[self])):
            return False
        self.store.sync(())
        if checkpoints.is_checkpoint_due(version, self.header.properties, self._checkpoint_size):
            try:
                self._write_checkpoint(version)
            except Error as error:  # the commit stands, and a later one gets a checkpoint
                logger.warning("%s", error)
        return True

    def checkpoint(self) -> None:
        assert self.header is not None
        self._write_checkpoint(self.header.version)

    def wait_for_mirror(self) -> bool:
        return True

    def sync(self, versions: range) -> None:
        """Make commits durable, with any checkpoint that was written beside them."""
        kinds = ("json",) if self.store.is_remote else ("json", "checkpoint.parquet")
        paths = [f"{LOG}/{version:020}.{kind}" for version in versions for kind in kinds]
        self.store.sync([*paths, POINTER])

    def removals(self, since: float, until: float) -> Iterator[tuple[str, float]]:
        stats = sorted((n, s) for n, s in self.store.stats(LOG).items() if COMMIT.fullmatch(n))
        if self.header and stats and int(stats[0][0][:20]) > 0:  # Earlier commits have expired.
            yield from self._tombstones(since, min(until, stats[0][1].modified))
        commits = [(n, s) for n, s in stats if since <= s.modified <= until]
        with reading(self.store):
            found = concurrently(self.store, self._read_commit, (int(n[:20]) for n, _ in commits))
            for (_, stat), data in zip(commits, found, strict=True):
                changes = changes_of(list(parse_commit(data or b"")))
                yield from ((path, stat.modified) for path, added in changes.items() if not added)

    def expire(self, moment: float) -> None:
        old = [
            n
            for n, s in self.store.stats(LOG).items()
            if s.modified < moment and LOG_FILE.fullmatch(n)
        ]
        checkpoints = [name[:20] for name in old if name.endswith(".checkpoint.parquet")]
        first = int(max(checkpoints, default=0))
        # A table that has dropped a feature can lose its history before that only all at once.
        protected = (self.header.properties if self.header else {}).get(_PROTECTED_BEFORE, "0")
        if protected.isdecimal() and first >= int(protected):
            self.delete_before(first)

    def delete_before(self, version: int) -> None:
        """Delete the log files of earlier versions."""
        names = sorted(filter(LOG_FILE.fullmatch, self.store.names(LOG)))
        # Commits go first, so that a kill leaves none without the checkpoint that it builds on.
        names.sort(key=lambda name: ".checkpoint." in name)
        self.store.delete(f"{LOG}/{name}" for name in names if name[:20] < f"{version:020}")

    def erase(self) -> None:
        """The marker makes it atomic: a kill between two deletions would damage the table."""
        self.store.publish(ERASING, b"")
        self.finish_erasing()

    def finish_erasing(self) -> None:
        if not self.store.sizes([ERASING]):
            return
        with self.store.lock("erase"):
            if self.store.sizes([ERASING]):
                self.store.delete(
                    f"{LOG}/{n}" for n in self.store.names(LOG) if LOG_FILE.fullmatch(n)
                )
                self.store.remove_if_empty(LOG)
                self.store.sync([POINTER])
                self.store.delete([MARK_FILE, ERASING])

    def metrics(self) -> Iterable[Metric]:
        return ()

    def close(self) -> None:
        """Nothing is held open."""

    def exists(self) -> bool:
        """Whether the store has a Delta log."""
        found = (LOG_FILE.fullmatch(name) for name in self.store.names(LOG))
        return any(name and not name[4] for name in found) and not self.store.sizes([ERASING])

    def _load(self, definition: Definition, version: int, last_commit: str | None) -> None:
        self.header = definition.header(self.store, self._source_schema, version)
        self._definition, self._last_commit = definition, last_commit

    def _tombstones(self, since: float, until: float) -> Iterator[tuple[str, float]]:
        """The removals between two Unix times that the loaded version still records."""
        for batch in self.live_actions(["remove"]) if since < until else ():
            for action in batch["remove"].to_pylist():
                if since <= (moment := (action["deletionTimestamp"] or 0) / 1000) < until:
                    yield unquote(action["path"]), moment

    def _read_commit(self, version: int) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.store.get(commit_path(version))
        return None

    def _commit_hash(self, version: int) -> str | None:
        """None if the version has only a checkpoint."""
        data = self._read_commit(version)
        return None if data is None else _hash(data)

    def _log_files_from(self, version: int) -> dict[str, Stat]:
        found = self.store.stats(LOG, after=f"{max(version, 0):020}")
        return {name: stat for name, stat in found.items() if name.endswith((".json", ".parquet"))}

    def _render(self, actions: Sequence[Action]) -> bytes:
        about: dict[str, object] = {
            "timestamp": time.time_ns() // 1_000_000,
            "operation": operation_of(actions),
            "operationParameters": {},
            "engineInfo": f"ctingest/{__version__}",
            "txnId": str(uuid.uuid4()),
        }
        lines = [("commitInfo", about), *map(self._encode, actions)]
        return b"".join(msgspec.json.encode({kind: fields}) + b"\n" for kind, fields in lines)

    def _encode(self, action: Action) -> tuple[str, dict[str, Any]]:
        if isinstance(action, SetProperties):
            return "metaData", self._definition.metadata(action.properties)
        return self._codec.encode(action)

    def _create_commit(self, version: int, data: bytes) -> bool:
        """False if another writer has made that version."""
        failure = None
        try:
            if self.store.create(commit_path(version), data):
                return True
        except Error as error:
            failure = error
        # Neither a failure nor a refusal, of a repeated request, proves that it was not written.
        with reading(self.store):
            found = self._read_commit(version)
        if failure and found is None:
            kind = Error if self.store.is_remote else NotCommitted
            raise kind(failure.cause, remedy=failure.remedy) from failure
        if found == data:
            self.sync(range(version, version + 1))
        return found == data

    def _checkpoint_size(self) -> int:
        with suppress(OSError):
            return read_pointer(self.store)[1]
        return 0

    def _write_checkpoint(self, version: int) -> None:
        assert self.header is not None
        with reading(self.store):
            checkpoints.write(
                self.store, version, self._definition.metadata(self.header.properties)
            )


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _segment_hash(found: Mapping[str, Stat], version: int) -> str:
    stats = sorted((n, s.size, s.modified) for n, s in found.items() if n[:20] <= f"{version:020}")
    return _hash(msgspec.json.encode(stats))
