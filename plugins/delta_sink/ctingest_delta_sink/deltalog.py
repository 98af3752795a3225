"""A table's `_delta_log`: the one seam to deltalake's reading and committing."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from ctingest import Error, Final
from ctingest_delta_sink.schema import differences, partitions_of, unsupported_features
from ctingest_delta_sink.store import OURS, Store

FORMAT = 1
LOG = "_delta_log"
# With `#N` at its end, it is a draft that a killed writer left.
LOG_FILE = re.compile(
    r"([0-9]{20}\.(json|crc|.*(checkpoint|compacted).*?)|_last_checkpoint)(#\d+)?"
)
# What deltalake and pyarrow raise over bad storage or bad bytes.
FAILURES = (DeltaError, OSError, pa.ArrowException, ValueError, KeyError)

FORMAT_PROPERTY = "ctingest.format"
# With no retries, a commit lands on the version that was checked or not at all.
_CONDITIONAL = CommitProperties(max_commit_retries=0)
# While this exists, there is no table, whatever is left of its log.
_ERASING = f"{OURS}/erasing"


@dataclass(frozen=True)
class Header:
    id: str
    version: int
    schema: pa.Schema
    properties: Mapping[str, str]


@dataclass(frozen=True)
class Added:
    """What the log says of a file. `url` is the least `source_url` in its statistics."""

    size: int
    partition: Mapping[str, str | None]
    rows: int
    url: str | None


Changes = dict[str, Added | None]
"""For each path, what it now is. None means removed."""


def gist(error: BaseException) -> str:
    """A library's message, without the Rust backtrace, colours, or the body of an S3 error."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split("\n   0:")[0]
    text = re.sub(r"<\?xml.*?<Code>(\w+)</Code>.*", r"\1", text, flags=re.DOTALL)
    return " ".join(text.split())[:300] or type(error).__name__


def commit_path(version: int) -> str:
    return f"{LOG}/{version:020}.json"


@contextmanager
def reading(store: Store, path: str = LOG) -> Iterator[None]:
    """Turn a failure to read part of a table into one line."""
    try:
        yield
    except FAILURES as error:
        if re.search("(?i)permission denied|error sending request|does not answer", str(error)):
            raise Error(f"cannot read {store}/{path}: {gist(error)}; mend that") from error
        remedy = "restore it from a backup"
        if path != LOG:
            remedy += ", or delete it and have deltalake's DeltaTable.repair() forget it"
        raise Error(f"the table {store} is damaged at {path}: {gist(error)}; {remedy}") from error


class DeltaLog:
    def __init__(self, store: Store, source_schema: pa.Schema) -> None:
        self.store, self._source_schema = store, source_schema
        self.header: Header | None = None
        self.delta: DeltaTable
        self._last_commit: bytes | None = None

    def open(self) -> None:
        """Read the latest version's header, if there is a table."""
        self.header = self._last_commit = None
        if not self._exists():
            return
        try:
            with reading(self.store):
                self._check_commits()
                self.delta = DeltaTable(
                    self.store.delta_uri, storage_options=self.store.delta_options
                )
                with suppress(FileNotFoundError):  # a checkpoint can stand alone
                    self._last_commit = self.store.get(commit_path(self.delta.version()))
        except Error:
            if self._exists():  # else a merge has just deleted it
                self._check_last_commit()
                raise
            return
        self._check_usable()
        metadata, schema = self.delta.metadata(), pa.schema(self.delta.schema().to_arrow())
        self.header = Header(str(metadata.id), self.delta.version(), schema, metadata.configuration)

    def listing(self) -> Changes:
        """The files of the version in hand."""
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
        """Move to the latest version by reading the new commits alone. None means: `open` again."""
        if self.header is None or self._last_commit is None:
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
                changes |= _changes(actions)
        except FAILURES:
            return None
        self.header = replace(self.header, version=self.delta.version())
        return changes

    def create(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        """Raises one of `FAILURES`, if only because another process got there first."""
        self.finish_erasing()
        DeltaTable.create(
            self.store.delta_uri,
            schema,
            partition_by=partitions_of(self._source_schema),
            configuration={FORMAT_PROPERTY: str(FORMAT), **properties},
            storage_options=self.store.delta_options,
            raise_if_key_not_exists=False,
            commit_properties=_CONDITIONAL,
        )

    def commit(self, actions: list[AddAction | RemoveAction]) -> None:
        """Commit on the version in hand. An exception does not prove that nothing landed."""
        partition_by = partitions_of(self._source_schema)
        self.delta.create_write_transaction(
            actions, "append", self.delta.schema(), partition_by, commit_properties=_CONDITIONAL
        )

    def added(self, version: int, path: str) -> bool:
        """Whether that very commit added the file, which a later one may have removed again."""
        with reading(self.store), suppress(FileNotFoundError):
            return bool(_changes(_actions(self.store.get(commit_path(version)))).get(path))
        return False

    def sync(self, versions: range) -> None:
        """Make commits durable, with any checkpoint that deltalake wrote beside them."""
        kinds = ("json",) if self.store.is_remote else ("json", "checkpoint.parquet")
        paths = [f"{LOG}/{version:020}.{kind}" for version in versions for kind in kinds]
        self.store.sync([*paths, f"{LOG}/_last_checkpoint"])

    def removed_since(self, moment: float) -> dict[str, float]:
        """When each file was removed, of those that commits from that moment on have removed."""
        removed: dict[str, float] = {}
        with reading(self.store):
            for name, stat in self.store.stats(LOG).items():
                if re.fullmatch(r"[0-9]{20}\.json", name) and stat.modified >= moment:
                    with suppress(FileNotFoundError):
                        changes = _changes(_actions(self.store.get(f"{LOG}/{name}")))
                        removed |= {p: stat.modified for p, added in changes.items() if not added}
        return removed

    def expire(self, moment: float) -> None:
        """Delete the log files that no version from that moment on needs."""
        old = [
            n
            for n, s in self.store.stats(LOG).items()
            if s.modified < moment and LOG_FILE.fullmatch(n)
        ]
        checkpoints = [name[:20] for name in old if name.endswith(".checkpoint.parquet")]
        self.store.delete(
            f"{LOG}/{n}" for n in sorted(old) if n[:20] < max(checkpoints, default="")
        )

    def erase(self) -> None:
        """End the table in one step. Deleting file by file could be cut short, and damage it."""
        self.store.publish(_ERASING, b"")
        self.finish_erasing()

    def finish_erasing(self) -> None:
        if not self.store.sizes([_ERASING]):
            return
        with self.store.lock("erase"):
            if self.store.sizes([_ERASING]):
                self.store.delete(
                    f"{LOG}/{n}" for n in self.store.names(LOG) if LOG_FILE.fullmatch(n)
                )
                self.store.remove_if_empty(LOG)
                self.store.sync([f"{LOG}/_last_checkpoint"])
                self.store.delete([_ERASING])

    def _exists(self) -> bool:
        found = (LOG_FILE.fullmatch(name) for name in self.store.names(LOG))
        return any(name and not name[4] for name in found) and not self.store.sizes([_ERASING])

    def _commits(self) -> dict[str, int]:
        found = self.store.stats(LOG).items()
        return {
            f"{LOG}/{n}": s.size for n, s in sorted(found) if re.fullmatch(r"[0-9]{20}\.json", n)
        }

    def _check_commits(self) -> None:
        """deltalake takes an empty commit file for a commit that changed nothing."""
        for path, size in self._commits().items():
            if size == 0:
                raise ValueError(f"{path} is empty")

    def _check_last_commit(self) -> None:
        """A crash can tear the last commit file, and no other. That one can be done without."""
        for path in list(self._commits())[-1:]:
            with suppress(OSError):
                with suppress(ValueError):
                    if _actions(self.store.get(path)):
                        return
                raise Error(
                    f"the table {self.store} is damaged: its last commit, {path}, is torn; restore "
                    "it from a backup, or delete that file, and `run` fetches its entries again"
                )

    def _check_usable(self) -> None:
        table = f"the table {self.store}"
        if found := differences(self.delta, self._source_schema):
            raise Final(f"{table} has another schema: {', '.join(found)}; use a new table")
        if needed := unsupported_features(self.delta):
            raise Final(
                f"{table} needs Delta features that ctingest does not write ({', '.join(needed)}); "
                "drop them, or use a new table"
            )
        if self.delta.metadata().configuration.get(FORMAT_PROPERTY, str(FORMAT)) != str(FORMAT):
            raise Final(f"{table} is from a newer release; upgrade ctingest")


def _actions(commit: bytes) -> list[dict[str, Any]]:
    return [json.loads(line) for line in commit.splitlines() if line.strip()]


def _changes(actions: Sequence[Mapping[str, Any]]) -> Changes:
    changes: Changes = {unquote(a["remove"]["path"]): None for a in actions if "remove" in a}
    for add in (action["add"] for action in actions if "add" in action):
        statistics = json.loads(add.get("stats") or "{}")
        url = (statistics.get("minValues") or {}).get("source_url")
        rows = statistics.get("numRecords", -1)
        changes[unquote(add["path"])] = Added(add["size"], add["partitionValues"], rows, url)
    return changes
