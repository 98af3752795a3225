"""What an open table and a snapshot both know of their version: its files and their keys."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

import pyarrow as pa

from ctingest import Error, KeepPolicy, canonical_url
from ctingest.coverage import IndexSet, Keys
from ctingest_delta_sink import KIND
from ctingest_delta_sink.files.clustering import Clustering
from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.summary.file_set import FileSet
from ctingest_delta_sink.summary.inspector import Inspector
from ctingest_delta_sink.table import keep_policy
from ctingest_delta_sink.table.keep_policy import FOREIGN_PROPERTY
from ctingest_delta_sink.txlog.base import FORMAT_PROPERTY, TableMetadata, TransactionLog

T = TypeVar("T")


class TableState(ABC):
    def __init__(
        self, store: Store, source_schema: pa.Schema, txlog: TransactionLog, inspector: Inspector
    ) -> None:
        self.store, self.source_schema = store, source_schema
        self.txlog, self.inspector = txlog, inspector

    @property
    @abstractmethod
    def loaded_header(self) -> TableMetadata | None:
        """None if there is no table."""

    @property
    @abstractmethod
    def files(self) -> FileSet:
        """Use `query` for whatever may read a page of the summary."""

    @abstractmethod
    def query(self, ask: Callable[[FileSet], T]) -> T:
        """Ask about the files, and read them again if a page of the summary is lost."""

    def __str__(self) -> str:
        return str(self.store)

    @property
    def url(self) -> str:
        return f"{KIND}{self.store}"

    @property
    def exists(self) -> bool:
        return self.loaded_header is not None

    @property
    def header(self) -> TableMetadata:
        if self.loaded_header is None:
            raise Error(
                f"the table {self} was deleted while in use", remedy="run the command again"
            )
        return self.loaded_header

    @property
    def state(self) -> tuple[str, int] | None:
        """What a commit is conditional on."""
        return (self.header.id, self.header.version) if self.exists else None

    @property
    def properties(self) -> Mapping[str, str]:
        return self.header.properties if self.exists else {}

    @property
    def is_ours(self) -> bool:
        """Whether ctingest created it."""
        return FORMAT_PROPERTY in self.properties and FOREIGN_PROPERTY not in self.properties

    @property
    def has_change_feed(self) -> bool:
        return self.properties.get("delta.enableChangeDataFeed", "").lower() == "true"

    @property
    def schema(self) -> pa.Schema:
        """The table's own types, or those that it would be created with."""
        return self.header.schema if self.exists else self.source_schema

    @property
    def partition_by(self) -> list[str]:
        return partitions_of(self.source_schema, self.schema.names)

    @property
    def file_schema(self) -> pa.Schema:
        """The columns that a data file stores."""
        return pa.schema(field for field in self.schema if field.name not in self.partition_by)

    @property
    def clustering(self) -> Clustering:
        return Clustering.of(self.source_schema, self.schema)

    @property
    def policy(self) -> KeepPolicy:
        return keep_policy.OWN.read(self.properties, self)

    @property
    def given_up(self) -> Keys:
        return {log: IndexSet.spanning(0, floor.index) for log, floor in self.policy.floors.items()}

    @property
    def accounted_for(self) -> dict[str, IndexSet]:
        """The keys that may not be added: those that it has, and those below a floor."""
        both = {log: self.held(log) | indexes for log, indexes in self.given_up.items()}
        return {**self.coverage, **both}

    @property
    def coverage(self) -> Keys:
        return self.files.coverage

    @property
    def recent_files(self) -> list[DataFile]:
        """The newest few thousand files, oldest first."""
        return list(self.files.recent.values())

    @property
    def spellings(self) -> dict[str, str]:
        """For each log, the spelling of its URL that most of its rows have."""
        return {log: urls[0] for log, urls in self.files.spellings().items()}

    def all_spellings(self, log: str) -> set[str]:
        return {log, *self.files.spellings().get(log, ())}

    def held(self, url: str) -> IndexSet:
        found = self.coverage.get(canonical_url(url))
        return IndexSet.empty() if found is None else found

    def repeats_keys(self, url: str) -> bool:
        """Whether any key of a log is in two files."""
        keys = (self.files.keys_by_url[each] for each in self.all_spellings(canonical_url(url)))
        return sum(keys) > len(self.held(url))

    def all_files(self) -> Iterable[DataFile]:
        """The result can be iterated again, and later commits do not affect it."""
        return self.query(FileSet.all)

    def files_with(self, keys: Keys) -> list[DataFile]:
        """The files that have any of the keys."""
        return self.query(lambda files: files.overlapping(keys))

    def live(self, paths: Collection[str]) -> dict[str, DataFile]:
        """The files that the table has at any of the paths."""
        return self.query(lambda files: files.find(paths))

    def live_names(self, paths: Collection[str]) -> set[str]:
        """Includes the names of those files of ours that the table has, under any path."""
        return self.query(lambda files: {posixpath.basename(f.path) for f in files.near(paths)})

    def reading(self, path: str) -> AbstractContextManager[None]:
        return self.inspector.reading(path)
