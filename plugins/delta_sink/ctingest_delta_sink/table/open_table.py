"""An open Delta table, which moves from version to version. A snapshot stays at one."""

import logging
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TypeVar

import pyarrow as pa

from ctingest import Error, UsageError, disk
from ctingest_delta_sink.files.data_file import NAME
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.summary.file_set import FileSet
from ctingest_delta_sink.summary.tracker import FileTracker
from ctingest_delta_sink.table.state import TableState
from ctingest_delta_sink.txlog.base import Catalog, TableMetadata
from ctingest_delta_sink.txlog.delta_log import DeltaLog, refuse_if_mirror
from ctingest_delta_sink.txlog.replay import LOG

logger = logging.getLogger("ctingest.delta")

WRITERS = "writers"
"""The lock that writers share. A merge deletes a staging table only if it gets it exclusively."""
MAINTENANCE = "upkeep"
"""The lock that compaction and vacuum hold."""


T = TypeVar("T")


class OpenTable(TableState):
    """Nothing is read until `open` or `refresh`. Use it from one thread at a time."""

    def __init__(
        self, store: Store, source_schema: pa.Schema, catalog: Catalog | None = None
    ) -> None:
        txlog = (
            catalog.transaction_log(store, source_schema)
            if catalog
            else DeltaLog(store, source_schema)
        )
        self.catalog, self.tracker = catalog, FileTracker(store, txlog)
        super().__init__(store, source_schema, txlog, self.tracker.inspector)
        self._is_pinned = False

    @property
    def loaded_header(self) -> TableMetadata | None:
        return self.txlog.header

    @property
    def files(self) -> FileSet:
        return self.tracker.files

    def query(self, ask: Callable[[FileSet], T]) -> T:
        return self.tracker.query(ask)

    def acquire_lock(
        self, name: str, check_cancelled: Callable[[], None]
    ) -> AbstractContextManager[bool]:
        """Wait for the lock of a merge or of maintenance, and tell the user about the wait."""
        notice = f"Waiting for another {'optimize' if name == MAINTENANCE else name} of {self}"
        try_lock = partial(self.store.lock, name, wait=False)
        return disk.wait_for_lock(try_lock, on_wait=check_cancelled, notice=notice)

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
