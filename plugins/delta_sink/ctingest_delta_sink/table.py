"""A Delta table as we last saw it: opening it, creating it, and which keys it holds."""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable
from deltalake.exceptions import DeltaError

from ctingest import Error, canonical_url
from ctingest.coverage import IndexSet
from ctingest_delta_sink import files
from ctingest_delta_sink.files import DataFile
from ctingest_delta_sink.schema import differences, partitions_of, unsupported_features
from ctingest_delta_sink.store import Store

FORMAT = 1
LOG = "_delta_log"
LOG_FILE = re.compile(r"[0-9]{20}\.(json|crc|.*checkpoint.*|.*compacted\.json)|_last_checkpoint")
# With no retries, a commit lands on the version that was checked or not at all.
CONDITIONAL = CommitProperties(max_commit_retries=0)
# What deltalake and pyarrow raise over bad storage or bad bytes.
FAILURES = (DeltaError, OSError, pa.ArrowException, ValueError, KeyError)

_FORMAT_PROPERTY = "ctingest.format"


def gist(error: BaseException) -> str:
    """The first line of a library's message, without the Rust backtrace and colours."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split("\n   0:")[0]
    return " ".join(text.split())[:300] or type(error).__name__


def commit_path(version: int) -> str:
    return f"{LOG}/{version:020}.json"


class Table:
    """Nothing is read until `open` or `refresh`. Use it from one thread at a time."""

    def __init__(self, store: Store, source_schema: pa.Schema) -> None:
        self.store, self.source_schema = store, source_schema
        self.partition_by = partitions_of(source_schema)
        self.files: dict[str, DataFile] = {}
        self._delta: DeltaTable | None = None
        self._sound_commits: set[str] = set()
        self._held: dict[str, IndexSet] = {}
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)

    def __str__(self) -> str:
        return str(self.store)

    @property
    def exists(self) -> bool:
        return self._delta is not None

    @property
    def delta(self) -> DeltaTable:
        if self._delta is None:
            raise Error(f"the table {self} was deleted while in use; run the command again")
        return self._delta

    @property
    def id(self) -> str:
        return str(self.delta.metadata().id)

    @property
    def state(self) -> tuple[str, int] | None:
        """What a commit is conditional on."""
        return (self.id, self.delta.version()) if self.exists else None

    @property
    def properties(self) -> Mapping[str, str]:
        return self.delta.metadata().configuration if self.exists else {}

    @property
    def schema(self) -> pa.Schema:
        """The table's own types, or those that it would be created with."""
        return pa.schema(self.delta.schema().to_arrow()) if self.exists else self.source_schema

    @property
    def coverage(self) -> Mapping[str, IndexSet]:
        return self._held

    @property
    def spellings(self) -> dict[str, str]:
        """For each log, the spelling of its URL that most of its rows have."""
        return {log: counts.most_common(1)[0][0] for log, counts in self._spellings.items()}

    def all_spellings(self, log: str) -> set[str]:
        return {log, *self._spellings.get(log, ())}

    def held(self, url: str) -> IndexSet:
        return self._held.get(canonical_url(url)) or IndexSet.spanning()

    def open(self) -> bool:
        """Read the latest version's metadata, and say whether there is a table."""
        self._delta = None
        if self._has_log():
            try:
                with self.reading():
                    self._check_commits()
                    delta = DeltaTable(self.store.delta_uri)
            except Error:
                if self._has_log():  # else a merge has just deleted it
                    self._check_last_commit()
                    raise
            else:
                self._check(delta)
                self._delta = delta
        elif any(self.our_files()) and not self._has_log():
            raise Error(
                f"the table {self} has data files but no {LOG}; restore that folder from a backup, "
                "or start a new table elsewhere"
            )
        return self.exists

    def refresh(self) -> bool:
        """`open`, and learn the keys of the files that are new since the last time."""
        self.open()
        while True:
            seen = self.state
            try:
                self._index()
            except Error:
                # A file can vanish because its removal was committed a moment ago.
                self.open()
                if self.state == seen:
                    raise
            else:
                return self.exists

    def ensure(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        """`refresh`, creating the table if there is none. Racing creators agree on one."""
        if self.refresh():
            return
        try:
            DeltaTable.create(
                self.store.delta_uri,
                schema,
                partition_by=self.partition_by,
                configuration={_FORMAT_PROPERTY: str(FORMAT), **properties},
                raise_if_key_not_exists=False,
                commit_properties=CONDITIONAL,
            )
        except FAILURES as error:
            if not self.refresh():
                raise Error(
                    f"cannot create the table {self}: {gist(error)}; choose a folder that you can "
                    "write and that has room"
                ) from error
        self.store.sync([commit_path(0)])
        self.refresh()

    @contextmanager
    def reading(self, path: str = LOG) -> Iterator[None]:
        """Turn a failure to read part of the table into one line."""
        try:
            yield
        except FAILURES as error:
            if isinstance(error, PermissionError) or "ermission denied" in str(error):
                raise Error(
                    f"cannot read {self}/{path}: permission denied; ask for access"
                ) from error
            remedy = "restore it from a backup"
            if path != LOG:
                remedy += ", or delete it and have deltalake's DeltaTable.repair() forget it"
            raise Error(
                f"the table {self} is damaged at {path}: {gist(error)}; {remedy}"
            ) from error

    def _has_log(self) -> bool:
        return any(LOG_FILE.fullmatch(name) for name in self.store.names(LOG))

    def partition_folders(self) -> list[str]:
        prefixes = tuple(f"{column}=" for column in self.partition_by)
        return [name for name in self.store.names() if name.startswith(prefixes)]

    def our_files(self) -> Iterator[str]:
        """The data files of ours that are in the folder, whether or not a commit names them."""
        for folder in self.partition_folders() if self.partition_by else [""]:
            found = filter(files.NAME.fullmatch, self.store.names(folder))
            yield from (posixpath.join(folder, name) for name in found)

    def _commits(self) -> list[str]:
        names = (name for name in self.store.names(LOG) if re.fullmatch(r"[0-9]{20}\.json", name))
        return [f"{LOG}/{name}" for name in sorted(names)]

    def _check_commits(self) -> None:
        """deltalake takes an empty commit file for a commit that changed nothing."""
        for path in set(self._commits()) - self._sound_commits:
            with suppress(FileNotFoundError):  # expired a moment ago
                if self.store.size(path) == 0:
                    raise ValueError(f"{path} is empty")
            self._sound_commits.add(path)

    def _check_last_commit(self) -> None:
        """A crash can tear the last commit file, and no other. That one can be done without."""
        for path in self._commits()[1:][-1:]:
            try:
                actions = [json.loads(line) for line in self.store.get(path).splitlines() if line]
            except ValueError:
                actions = []
            except OSError:
                return
            if not actions:
                raise Error(
                    f"the table {self} is damaged: its last commit, {path}, is torn; restore it "
                    "from a backup, or delete that file, and `run` fetches its entries again"
                )

    def _check(self, delta: DeltaTable) -> None:
        if found := differences(delta, self.source_schema):
            raise Error(f"the table {self} has another schema: {', '.join(found)}; use a new table")
        if needed := unsupported_features(delta):
            raise Error(
                f"the table {self} needs Delta features that ctingest does not write "
                f"({', '.join(needed)}); drop them, or use a new table"
            )
        if delta.metadata().configuration.get(_FORMAT_PROPERTY, str(FORMAT)) != str(FORMAT):
            raise Error(f"the table {self} is from a newer release; upgrade ctingest")

    def _index(self) -> None:
        with self.reading():
            listed = dict(self._listing()) if self.exists else {}
        new = [self._inspect(path, add) for path, add in listed.items() if path not in self.files]
        kept = {path: file for path, file in self.files.items() if path in listed}
        shrank = len(kept) < len(self.files)
        self.files = kept | {file.path: file for file in new}
        if shrank:
            self._held, self._spellings = {}, defaultdict(Counter)
        self._count(self.files.values() if shrank else new)

    def _listing(self) -> Iterator[tuple[str, dict[str, Any]]]:
        adds = pa.table(self.delta.get_add_actions())
        columns = {name: adds[name] for name in ("path", "size_bytes", "num_records")}
        if self.partition_by and len(adds):
            columns["partition"] = adds["partition"]
        if "min" in adds.column_names and "source_url" in adds["min"].type.names:
            columns["url"] = pc.struct_field(adds["min"], "source_url")
        for add in pa.table(columns).to_pylist():
            yield unquote(add["path"]), add

    def _inspect(self, path: str, add: Mapping[str, Any]) -> DataFile:
        file = DataFile(path, add["size_bytes"], add.get("partition", {}), add["num_records"], {})
        with self.reading(path):
            # Metadata alone would vouch for rows that have been deleted or cut off.
            if (size := self.store.size(path)) != file.size:
                raise ValueError(f"it has {size:,} bytes, not {file.size:,}")
            return files.inspect(self.store, file, add.get("url"))

    def _count(self, added: Iterable[DataFile]) -> None:
        by_url: dict[str, list[IndexSet]] = defaultdict(list)
        for file in added:
            for url, indexes in file.keys.items():
                by_url[url].append(indexes)
        for url in sorted(by_url):
            indexes, log = IndexSet.union(by_url[url]), canonical_url(url)
            self._held[log] = self.held(log) | indexes
            self._spellings[log][url] += len(indexes)
