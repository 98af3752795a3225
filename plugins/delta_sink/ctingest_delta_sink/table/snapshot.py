"""The `Snapshot` of a Delta table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from ctingest import (
    Bookmark,
    Error,
    Filter,
    KeepPolicy,
    Partition,
    Progress,
    any_partition,
    canonical_url,
)
from ctingest.coverage import Keys
from ctingest_delta_sink.summary.file_set import FileSet
from ctingest_delta_sink.summary.pages import PageLost
from ctingest_delta_sink.table import history
from ctingest_delta_sink.table.keep_policy import PolicyProperties
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_delta_sink.table.scan import Scan
from ctingest_delta_sink.table.state import TableState
from ctingest_delta_sink.table.stripes import stripes
from ctingest_delta_sink.txlog.base import TableMetadata

T = TypeVar("T")


class DeltaSnapshot(TableState):
    """The version that a table has loaded. Use it on the table's thread, while that is open."""

    def __init__(self, table: OpenTable, policy_names: PolicyProperties) -> None:
        super().__init__(table.store, table.source_schema, table.txlog, table.inspector)
        self._table, self._header, self._origin = table, table.loaded_header, table.files
        self._files = table.files.copy()
        self._policy = policy_names.read(self.properties, self)

    @property
    def is_current(self) -> bool:
        """Whether the table has loaded nothing since."""
        return self._table.state == self.state and self._table.files is self._origin

    @property
    def loaded_header(self) -> TableMetadata | None:
        return self._header

    @property
    def files(self) -> FileSet:
        return self._files

    def query(self, ask: Callable[[FileSet], T]) -> T:
        with suppress(PageLost):
            return ask(self._files)
        if self._table.state != self.state:
            raise Error(f"the summary of {self} was changed while in use", remedy="try again")
        answer = self._table.query(ask)
        self._files = self._table.files.copy()
        return answer

    @property
    def id(self) -> str | None:
        return self.header.id if self.exists else None

    @property
    def version(self) -> int:
        return self.header.version if self.exists else -1

    @property
    def policy(self) -> KeepPolicy:
        return self._policy

    def distinct_keys(self) -> Keys:
        return history.distinct_keys(self)

    def partitions(self, keys: Keys | None = None) -> Iterator[tuple[str, Partition, int]]:
        for file in self.all_files() if keys is None else self.files_with(keys):
            for url, indexes in file.keys.items():
                yield canonical_url(url), file.partition, len(indexes)

    def stripes(self, keys: Keys) -> Iterator[Keys]:
        return stripes(self.files_with(keys), keys, self.coverage)

    def scan(
        self,
        *,
        keys: Keys | None = None,
        columns: Sequence[str] | None = None,
        where: Filter | None = None,
        partitions: Callable[[Partition], bool] = any_partition,
        progress: Progress | None = None,
        read_ahead: bool = False,
    ) -> Scan:
        table = self.inspector, self.schema, self.source_schema
        files = self.all_files() if keys is None else self.files_with(keys)
        names = self.schema.names if columns is None else columns
        return Scan(*table, files, keys, names, where, partitions, progress, read_ahead)

    def bookmark(self) -> Bookmark:
        return history.bookmark_of(self, self.version)

    def committed_at(self, version: int) -> float | None:
        return history.committed_at(self, version)

    def changes_since(self, bookmark: Bookmark, until: int | None = None) -> history.Commits | None:
        if bookmark.table != self.id or bookmark.version > self.version:
            return None
        if bookmark.digest and bookmark != history.bookmark_of(self, bookmark.version):
            return None
        return history.Commits(self, bookmark.version, self.version if until is None else until)
