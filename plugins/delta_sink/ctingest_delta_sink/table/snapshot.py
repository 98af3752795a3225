"""A snapshot of a Delta table: its data files, and the keys that they hold."""

import logging
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import count

import pyarrow as pa

from ctingest import Error, KeepPolicy, UsageError, canonical_url, disk
from ctingest.coverage import IndexSet
from ctingest_delta_sink import KIND
from ctingest_delta_sink.files.data_file import NAME, DataFile, Keys
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.summary.tracker import FileTracker
from ctingest_delta_sink.table import keep_policy
from ctingest_delta_sink.table.keep_policy import FOREIGN_PROPERTY
from ctingest_delta_sink.txlog.base import FORMAT_PROPERTY, Catalog, TableMetadata, TransactionLog
from ctingest_delta_sink.txlog.delta_log import DeltaLog, refuse_if_mirror
from ctingest_delta_sink.txlog.replay import LOG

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
        self.tracker = FileTracker(store, self.txlog)
        self.inspector = self.tracker.inspector
        self._is_pinned = False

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
        return self.tracker.files.coverage

    @property
    def file_count(self) -> int:
        return self.tracker.files.count

    @property
    def row_count(self) -> int:
        return self.tracker.files.rows

    @property
    def recent_files(self) -> list[DataFile]:
        """The newest few thousand files, oldest first."""
        return list(self.tracker.files.recent.values())

    @property
    def spellings(self) -> dict[str, str]:
        """For each log, the spelling of its URL that most of its rows have."""
        return {log: urls[0] for log, urls in self.tracker.files.spellings().items()}

    def all_spellings(self, log: str) -> set[str]:
        return {log, *self.tracker.files.spellings().get(log, ())}

    def held(self, url: str) -> IndexSet:
        found = self.coverage.get(canonical_url(url))
        return IndexSet.empty() if found is None else found

    def repeats_keys(self, url: str) -> bool:
        """Whether any key of a log is in two files."""
        keys = (
            self.tracker.files.keys_by_url[each] for each in self.all_spellings(canonical_url(url))
        )
        return sum(keys) > len(self.held(url))

    def all_files(self) -> Iterator[DataFile]:
        """Later commits do not affect the result."""
        return self.tracker.query(lambda files: files.all())

    def listing(self) -> Iterable[DataFile]:
        """Like `all_files`, but the result can be iterated again."""
        return self.tracker.query(lambda files: files.listing())

    def files_with(self, keys: Keys) -> list[DataFile]:
        """The files that have any of the keys."""
        return self.tracker.query(lambda files: files.overlapping(keys))

    def files_at(self, paths: Collection[str]) -> list[DataFile]:
        """The files with those of the paths that the table has."""
        return self.tracker.query(lambda files: list(files.find(paths).values()))

    def live(self, paths: Collection[str]) -> Collection[str]:
        """Those of the paths that the table has."""
        return self.tracker.query(lambda files: files.find(paths).keys())

    def live_names(self, paths: Collection[str]) -> set[str]:
        """Includes the names of those files of ours that the table has, under any path."""
        return self.tracker.query(
            lambda files: {posixpath.basename(f.path) for f in files.near(paths)}
        )

    def reading(self, path: str) -> AbstractContextManager[None]:
        return self.inspector.reading(path)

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
        if not self._is_pinned and not self.tracker.advance():
            self._open_log()
        return self.exists

    def refresh(self) -> bool:
        """Move to the latest version, and read the keys of the files that are new."""
        return self._read_files(self.open, self.tracker.update)

    def pin(self, version: int) -> None:
        """Move to an earlier version, and stay there."""
        if not self.refresh():
            raise Error(f"there is no table at {self}", remedy="check --table")
        if version > (latest := self.header.version):
            raise UsageError(f"{self} has no version {version}", remedy=f"give one up to {latest}")
        self._is_pinned, self.tracker.saves_periodically = True, False
        if version < latest:
            try:
                self.txlog.open_version(version)
                self.tracker.forget_version()
                self.tracker.update()
            except Error as error:
                logger.debug("%s", error)
                raise Error(
                    f"version {version} of {self} can no longer be read, as after a vacuum",
                    remedy="give a later one (-v shows what is missing)",
                ) from error

    def check(self) -> bool:
        """Like `refresh`, but it ignores the summary, and checks the log and every file."""
        self.tracker.forget_version()
        return self._read_files(self._open_log, self.tracker.check)

    def ensure(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        """`refresh`, creating the table if there is none. Concurrent creators get the same one."""
        self.store.prepare()
        self.refresh()
        self.begin_write()
        if self.exists:
            return
        try:
            self.txlog.create(schema, properties)
        except Error:
            if not self.refresh():
                raise
        self.txlog.sync(range(1))
        self.refresh()
        self.begin_write()  # it may have been created in a catalog at the same moment

    def begin_write(self) -> None:
        """Prepare to change the table, or refuse. From now on the summary is kept in it."""
        self.txlog.begin_write()
        self.tracker.is_writer = True

    def finish_writing(self) -> None:
        """Bring a writer's summary up to date. The caller still holds the writers' lock."""
        if self.tracker.is_writer and self.exists:
            with suppress(Error):  # the next command reads a few more commits
                identity = self.header.id
                if self.refresh() and self.header.id == identity:
                    self.tracker.save_in_table()
        self.tracker.is_writer = False

    def partition_folders(self, parent: str = "") -> list[str]:
        """With the parent itself, which has the files if there is no partition column."""
        prefixes = tuple(f"{column}=" for column in partitions_of(self.source_schema))
        names = (name for name in self.store.names(parent) if name.startswith(prefixes))
        return [parent, *(posixpath.join(parent, name) for name in names)]

    def our_files(self) -> Iterator[str]:
        """ctingest's data files in the table's folder, whether or not they are committed."""
        for folder in self.partition_folders():
            found = filter(NAME.fullmatch, self.store.names(folder))
            yield from (posixpath.join(folder, name) for name in found)

    def _open_log(self) -> None:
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

    def _read_files(self, load_version: Callable[[], object], read: Callable[[], None]) -> bool:
        load_version()
        while True:
            seen = self.state
            try:
                read()
                return self.exists
            except Error:
                # A file can vanish because its removal was committed a moment ago.
                load_version()
                if self.state == seen:
                    raise
