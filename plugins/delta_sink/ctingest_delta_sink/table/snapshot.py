"""A snapshot of a Delta table: its data files, and the keys that they hold."""

import logging
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import count

import pyarrow as pa

from ctingest import Error, canonical_url, disk
from ctingest.coverage import IndexSet
from ctingest_delta_sink import KIND
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.table import data_files
from ctingest_delta_sink.table.data_files import DataFile
from ctingest_delta_sink.txlog.base import (
    FORMAT_PROPERTY,
    Added,
    Catalog,
    Changes,
    Damaged,
    TableMetadata,
    TransactionLog,
)
from ctingest_delta_sink.txlog.delta_log import DeltaLog, refuse_if_mirror
from ctingest_delta_sink.txlog.diagnosis import LOG, reading

logger = logging.getLogger("ctingest.delta")

WRITERS = "writers"
"""The lock that writers share. A merge deletes a staging table only if it gets it exclusively."""
MAINTENANCE = "upkeep"
"""The lock that compaction and vacuum hold."""


class Table:
    """Nothing is read until `open` or `refresh`. Use it from one thread at a time."""

    def __init__(
        self, store: Store, source_schema: pa.Schema, catalog: Catalog | None = None
    ) -> None:
        self.store, self.source_schema, self.catalog = store, source_schema, catalog
        self.txlog: TransactionLog = (
            catalog.transaction_log(store, source_schema)
            if catalog
            else DeltaLog(store, source_schema)
        )
        self.partition_by = partitions_of(source_schema)
        self.files: dict[str, DataFile] = {}
        self._indexed: tuple[str, int] | None = None
        self._held: dict[str, IndexSet] = {}
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)

    def __str__(self) -> str:
        return str(self.store)

    @property
    def url(self) -> str:
        return f"{KIND}{self.store}"

    @property
    def exists(self) -> bool:
        return self.txlog.header is not None

    @property
    def header(self) -> TableMetadata:
        if self.txlog.header is None:
            raise Error(
                f"the table {self} was deleted while in use", remedy="run the command again"
            )
        return self.txlog.header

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
        return FORMAT_PROPERTY in self.properties

    @property
    def schema(self) -> pa.Schema:
        """The table's own types, or those that it would be created with."""
        return self.header.schema if self.exists else self.source_schema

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
        return self._held.get(canonical_url(url)) or IndexSet.empty()

    def reading(self, path: str = LOG) -> AbstractContextManager[None]:
        return reading(self.store, path, "" if path == LOG else self.txlog.lost_file_remedy)

    def acquire_lock(
        self, name: str, check_cancelled: Callable[[], None]
    ) -> AbstractContextManager[bool]:
        """Wait for the lock of a merge or of maintenance, and tell the user about the wait."""
        waits = count()

        def on_wait() -> None:
            if next(waits) == 0:
                work = "optimize" if name == MAINTENANCE else name
                logger.info("Waiting for another %s of %s", work, self)
            check_cancelled()

        return disk.wait_for_lock(partial(self.store.lock, name, wait=False), on_wait=on_wait)

    def open(self) -> bool:
        """Read only the latest version's metadata, and return whether the table exists."""
        self.txlog.open()
        if not self.exists and any(self.our_files()):
            self.txlog.open()  # it may have been created just now
            if not self.exists and any(self.our_files()):
                if isinstance(self.txlog, DeltaLog):
                    refuse_if_mirror(self.store)
                raise Error(
                    f"the table {self} has data files but no {LOG}",
                    remedy="restore that folder from a backup, or start a new table elsewhere",
                )
        return self.exists

    def refresh(self) -> bool:
        """Move to the latest version, and read the keys of the files that are new."""
        changes = self.txlog.advance() if self._indexed == self.state else None
        if changes is None:
            self.open()
        while True:
            self._indexed, seen = None, self.state
            try:
                self._apply(self._all_changes() if changes is None else changes)
            except Error:
                # A file can vanish because its removal was committed a moment ago.
                changes = None
                self.open()
                if self.state == seen:
                    raise
            else:
                self._indexed = seen
                return self.exists

    def ensure(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        """`refresh`, creating the table if there is none. Concurrent creators get the same one."""
        self.store.prepare()
        self.refresh()
        self.txlog.begin_write()
        if self.exists:
            return
        try:
            self.txlog.create(schema, properties)
        except Error:
            if not self.refresh():
                raise
        self.txlog.sync(range(1))
        self.refresh()
        self.txlog.begin_write()  # it may have been created in a catalog at the same moment

    def partition_folders(self) -> list[str]:
        if not self.partition_by:
            return [""]
        return [name for name in self.store.names() if name.startswith(f"{self.partition_by[0]}=")]

    def our_files(self) -> Iterator[str]:
        """ctingest's data files in the table's folder, whether or not they are committed."""
        for folder in self.partition_folders():
            found = filter(data_files.NAME.fullmatch, self.store.names(folder))
            yield from (posixpath.join(folder, name) for name in found)

    def _all_changes(self) -> Changes:
        return dict.fromkeys(self.files) | (self.txlog.listing() if self.exists else {})

    def _apply(self, changes: Changes) -> None:
        added = {path: add for path, add in changes.items() if add and path not in self.files}
        with self.reading():
            sizes = self.store.sizes(added)
        new = [self._inspect(path, add, sizes.get(path)) for path, add in added.items()]
        gone = [self.files.pop(p) for p, add in changes.items() if not add and p in self.files]
        self.files |= {file.path: file for file in new}
        if gone:
            self._held, self._spellings = {}, defaultdict(Counter)
        self._count(self.files.values() if gone else new)

    def _inspect(self, path: str, add: Added, size: int | None) -> DataFile:
        with self.reading(path):
            # Otherwise the rows of a deleted or truncated file would count as stored.
            if size != add.size:
                wrong = "it is gone" if size is None else f"it has {size:,} bytes, not {add.size:,}"
                raise Damaged(wrong)
            return data_files.inspect(
                self.store, DataFile(path, size, add.partition, add.rows, {}), add.url
            )

    def _count(self, added: Iterable[DataFile]) -> None:
        by_url: dict[str, list[IndexSet]] = defaultdict(list)
        for file in added:
            for url, indexes in file.keys.items():
                by_url[url].append(indexes)
        for url in sorted(by_url):
            indexes, log = IndexSet.union(by_url[url]), canonical_url(url)
            self._held[log] = self.held(log) | indexes
            self._spellings[log][url] += len(indexes)
