"""A table's own `_delta_log`, read and written by deltalake."""

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction

from ctingest import Error, FatalError, Metric
from ctingest.disk import remedy_for
from ctingest_delta_sink.schema import (
    partitions_of,
    unsupported_reader_features,
    unsupported_writer_features,
)
from ctingest_delta_sink.storage.base import OURS, Store
from ctingest_delta_sink.txlog.base import (
    FAILURES,
    FORMAT,
    FORMAT_PROPERTY,
    Action,
    Added,
    Changes,
    Damaged,
    NotCommitted,
    TableMetadata,
    TransactionLog,
    changes_of,
    require_fit,
    short_message,
)
from ctingest_delta_sink.txlog.catalog_marker import (
    CATALOG_PROPERTY,
    MARK_FILE,
    read_mark,
    refuse_if_marked,
)
from ctingest_delta_sink.txlog.diagnosis import LOG, DamagedTable, commit_path, reading
from ctingest_delta_sink.txlog.native import catching_panics, hiding_panic_messages

# A name that ends in `#N` is a temporary file that a killed writer left.
LOG_FILE = re.compile(
    r"([0-9]{20}\.(json|crc|.*(checkpoint|compacted).*?)|_last_checkpoint)(#\d+)?"
)
ERASING = f"{OURS}/erasing"
"""While this file exists, there is no table, whatever is left of its log."""

# With no retries, a commit applies to the version that was checked or fails.
_CONDITIONAL = CommitProperties(max_commit_retries=0)
# deltalake would delete log files after 30 days, whatever `--retention` says.
NO_LOG_CLEANUP = PostCommitHookProperties(cleanup_expired_logs=False)
_CREATE_ATTEMPTS, _CREATE_DELAY = 20, 0.2


def is_contended(store: Store, error: Exception) -> bool:
    """For a commit that failed though its version is absent: whether to try the same one again.

    S3 answers 409 to a conditional put that races with another. deltalake takes that for "exists".
    """
    conflict = re.search(r"(?i)already exists|409 Conflict|invalid table version", str(error))
    return store.is_remote and (isinstance(error, CommitFailedError) or conflict is not None)


def refuse_if_mirror(store: Store) -> None:
    """If an unreadable log is a catalog's mirror, say so, since it can be rebuilt."""
    if mark := read_mark(store, {}):
        raise Error(
            f"the table {store} belongs to {mark}, and its {LOG} cannot be read",
            remedy="pass --catalog, or restore it with `ctingest catalog reconcile --rebuild`",
        )


class DeltaLog:
    """The `TransactionLog` in a table's `_delta_log`."""

    spans_tables = False
    lost_file_remedy = "move it away and have deltalake's DeltaTable.repair() forget it"

    def __init__(self, store: Store, source_schema: pa.Schema) -> None:
        self.store, self._source_schema = store, source_schema
        self.header: TableMetadata | None = None
        self.delta: DeltaTable
        self._last_commit: bytes | None = None
        self._options: dict[str, str] | None = None

    def open(self) -> None:
        self.header = self._last_commit = None
        if not self.exists():
            return
        try:
            with reading(self.store):
                self._check_commits()
                self._options = self.store.delta_options
                with hiding_panic_messages():
                    self.delta = DeltaTable(self.store.delta_uri, storage_options=self._options)
                with suppress(FileNotFoundError):  # a checkpoint can stand alone
                    self._last_commit = self.store.get(commit_path(self.delta.version()))
        except Error as error:
            if self.exists():  # else a merge has just deleted it
                if isinstance(error, DamagedTable):
                    refuse_if_mirror(self.store)
                raise
            return
        self._check_usable()
        metadata, schema = self.delta.metadata(), pa.schema(self.delta.schema().to_arrow())
        self.header = TableMetadata(
            str(metadata.id), self.delta.version(), schema, metadata.configuration
        )

    def listing(self) -> Changes:
        with reading(self.store):
            adds = pa.table(self.delta.get_add_actions())
        columns = {"size": adds["size_bytes"], "rows": adds["num_records"].fill_null(-1)}
        if "partition" in adds.column_names and len(adds):
            columns["partition"] = adds["partition"]
        if "min" in adds.column_names and "source_url" in adds["min"].type.names:
            columns["url"] = pc.struct_field(adds["min"], "source_url")
        found = zip(adds["path"].to_pylist(), pa.table(columns).to_pylist(), strict=True)
        return {
            unquote(path): Added(**{"partition": {}, "url": None, **add}) for path, add in found
        }

    def advance(self) -> Changes | None:
        if self.header is None or self._last_commit is None:
            return None
        if self.store.delta_options != self._options:  # temporary keys have been replaced
            return None
        changes: Changes = {}
        try:
            self.delta.update_incremental()
            # Each commit file is unique, so this shows that it is still the same table.
            if self.store.get(commit_path(self.header.version)) != self._last_commit:
                return None
            for version in range(self.header.version + 1, self.delta.version() + 1):
                self._last_commit = self.store.get(commit_path(version))
                actions = _actions(self._last_commit)
                if not actions or any("metaData" in a or "protocol" in a for a in actions):
                    return None
                changes |= changes_of(actions)
        except FAILURES:
            return None
        self.header = replace(self.header, version=self.delta.version())
        return changes

    def begin_write(self) -> None:
        refuse_if_marked(self.store, self.header.properties if self.header else {})
        self.require_writable()

    def require_writable(self) -> None:
        """Raise if the loaded version needs a writer feature that ctingest lacks."""
        if self.header and (needed := unsupported_writer_features(self.delta)):
            raise _unsupported(self.store, "write", needed)

    def catch_up(self) -> None:
        self.begin_write()

    def create(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        self.finish_erasing()
        for attempts_left in reversed(range(_CREATE_ATTEMPTS)):
            try:
                with catching_panics():
                    DeltaTable.create(
                        self.store.delta_uri,
                        schema,
                        partition_by=partitions_of(self._source_schema),
                        configuration={FORMAT_PROPERTY: FORMAT, **properties},
                        storage_options=self.store.delta_options,
                        raise_if_key_not_exists=False,
                        commit_properties=_CONDITIONAL,
                    )
                return
            except FAILURES as error:
                if not (attempts_left and is_contended(self.store, error)) or self.exists():
                    cause = f"cannot create the table {self.store}: {short_message(error)}"
                    raise Error(cause, remedy=remedy_for(error)) from error
            time.sleep(_CREATE_DELAY)

    def commit(self, actions: Mapping[TransactionLog, Sequence[Action]]) -> bool:
        assert self.header is not None
        assert list(actions) == [self]
        if CATALOG_PROPERTY in self.header.properties:
            self.begin_write()
        self.require_writable()
        version = self.header.version + 1
        try:
            self.delta.create_write_transaction(
                list(actions[self]),
                "append",
                self.delta.schema(),
                partitions_of(self._source_schema),
                commit_properties=_CONDITIONAL,
                post_commithook_properties=NO_LOG_CLEANUP,
            )
        except FAILURES as error:
            # An exception does not prove that nothing was committed. Only the table can tell.
            if not self._has_newer_version():
                if is_contended(self.store, error):
                    return False
                raise (Error if self.store.is_remote else NotCommitted)(
                    f"cannot commit to {self.store}: {short_message(error)}",
                    remedy=remedy_for(error),
                ) from error
            if not self._added(version, actions[self]):
                return False
        self.sync(range(version, version + 1))
        return True

    def checkpoint(self) -> None:
        try:
            self.delta.create_checkpoint()
        except FAILURES as error:
            raise Error(
                f"cannot write a checkpoint of {self.store}: {short_message(error)}",
                remedy=remedy_for(error),
            ) from error
        self.sync(range(self.delta.version(), self.delta.version() + 1))

    def wait_for_mirror(self) -> bool:
        return True

    def sync(self, versions: range) -> None:
        """Make commits durable, with any checkpoint that deltalake wrote beside them."""
        kinds = ("json",) if self.store.is_remote else ("json", "checkpoint.parquet")
        paths = [f"{LOG}/{version:020}.{kind}" for version in versions for kind in kinds]
        self.store.sync([*paths, f"{LOG}/_last_checkpoint"])

    def removed_since(self, moment: float) -> dict[str, float]:
        removed: dict[str, float] = {}
        with reading(self.store):
            for name, stat in self.store.stats(LOG).items():
                if re.fullmatch(r"[0-9]{20}\.json", name) and stat.modified >= moment:
                    with suppress(FileNotFoundError):
                        changes = changes_of(_actions(self.store.get(f"{LOG}/{name}")))
                        removed |= {p: stat.modified for p, added in changes.items() if not added}
        return removed

    def expire(self, moment: float) -> None:
        old = [
            n
            for n, s in self.store.stats(LOG).items()
            if s.modified < moment and LOG_FILE.fullmatch(n)
        ]
        checkpoints = [name[:20] for name in old if name.endswith(".checkpoint.parquet")]
        self.delete_before(int(max(checkpoints, default=0)))

    def delete_before(self, version: int) -> None:
        """Delete the log files of earlier versions."""
        names = sorted(filter(LOG_FILE.fullmatch, self.store.names(LOG)))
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
                self.store.sync([f"{LOG}/_last_checkpoint"])
                self.store.delete([MARK_FILE, ERASING])

    def metrics(self) -> Iterable[Metric]:
        return ()

    def close(self) -> None:
        """Nothing is held open."""

    def exists(self) -> bool:
        """Whether the store has a Delta log."""
        found = (LOG_FILE.fullmatch(name) for name in self.store.names(LOG))
        return any(name and not name[4] for name in found) and not self.store.sizes([ERASING])

    # Earlier names, which keep working.
    claim, settle, forgetting = begin_write, wait_for_mirror, lost_file_remedy

    def _has_newer_version(self) -> bool:
        assert self.header is not None
        if self.store.sizes([commit_path(self.header.version + 1)]):
            return True
        (now := DeltaLog(self.store, self._source_schema)).open()
        return now.header != self.header

    def _added(self, version: int, actions: Sequence[Action]) -> bool:
        """Whether that commit added our files, which a later one may have removed again."""
        paths = [action.path for action in actions if isinstance(action, AddAction)]
        with reading(self.store), suppress(FileNotFoundError):
            changes = changes_of(_actions(self.store.get(commit_path(version))))
            return any(map(changes.get, paths))
        return False

    def _commits(self) -> dict[str, int]:
        found = self.store.stats(LOG).items()
        return {
            f"{LOG}/{n}": s.size for n, s in sorted(found) if re.fullmatch(r"[0-9]{20}\.json", n)
        }

    def _check_commits(self) -> None:
        """deltalake takes an empty commit file for a commit that changed nothing."""
        for path, size in self._commits().items():
            if size == 0:
                raise Damaged(f"{path} is empty")

    def _check_usable(self) -> None:
        metadata = self.delta.metadata()
        require_fit(
            self.store,
            self._source_schema,
            self.delta.schema(),
            metadata.partition_columns,
            metadata.configuration,
        )
        if needed := unsupported_reader_features(self.delta):
            raise _unsupported(self.store, "read", needed)


def _unsupported(store: Store, verb: str, features: Sequence[str]) -> FatalError:
    cause = f"the table {store} needs Delta features that ctingest does not {verb}"
    return FatalError(f"{cause} ({', '.join(features)})", remedy="drop them, or use a new table")


def _actions(commit: bytes) -> list[dict[str, Any]]:
    return [json.loads(line) for line in commit.splitlines() if line.strip()]
