"""Keeping a `FileSet` equal to the version that a transaction log has loaded.

It starts from a saved summary if the log confirms that summary's bookmark, and then needs only the
later commits. Otherwise, or if a page is lost, it lists the version's files again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from ctingest import Error
from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.summary.file_set import FileSet
from ctingest_delta_sink.summary.inspector import Inspector, Seen
from ctingest_delta_sink.summary.pages import PageLost
from ctingest_delta_sink.summary.storage import SummaryStorage
from ctingest_delta_sink.txlog.actions import Changes
from ctingest_delta_sink.txlog.base import TransactionLog

# A command that starts while this one runs has to read up to this many commits.
_VERSIONS_BETWEEN_SAVES = 32

T = TypeVar("T")


class FileTracker:
    def __init__(self, store: Store, txlog: TransactionLog) -> None:
        self.inspector = Inspector(store, txlog.lost_file_remedy)
        self.is_writer = False
        """Whether the summary is saved in the table, and not in the user's cache."""
        self.saves_periodically = True
        self._txlog = txlog
        self._storage = SummaryStorage(store, type(txlog).__name__)
        self.files, self._table_id = self._storage.load(), ""
        # What the log has done since `files`, or None if they have to be listed again.
        self._unapplied: Changes | None = None
        self._committed: dict[str, DataFile] = {}
        self._is_new = True
        # The versions of the newest summary, and of the one in the table.
        self._saved = self._saved_in_table = -1

    def advance(self) -> bool:
        """Load the log's latest version from new commits alone. If False, the caller opens it."""
        if self._unapplied is not None and (changes := self._txlog.advance()) is not None:
            self._unapplied |= changes
            return True
        self._unapplied = None
        for root, is_in_table in self._storage.roots():
            if self._txlog.resume(root.bookmark) and (changes := self._txlog.advance()) is not None:
                self._start(self._storage.load(root), root.table_id, changes)
                self._saved, self._saved_in_table = (
                    root.version,
                    root.version if is_in_table else -1,
                )
                return True
        return False

    def update(self) -> None:
        """Make `files` those of the loaded version, reading only the ones that are new."""
        changes, self._unapplied = self._unapplied, None
        if changes is None or not self._apply(changes):
            self._rebuild(self._seen())
        if self._is_new and not self.inspector.store.is_remote:
            # They are the files that a crash is most likely to have damaged, and cost little here.
            self.inspector.check_sizes(self.files.recent.values())
        self._finish_update()

    def forget_version(self) -> None:
        """Call this before opening the log by other means than `advance`."""
        self._unapplied = None

    def check(self) -> None:
        """Like `update`, but it relies on nothing that was read before."""
        self._rebuild({})
        self._finish_update()

    def committed(self, files: Sequence[DataFile]) -> None:
        """Note files that this process has just added, so that `update` need not read them."""
        self._committed = {file.path: file for file in files}

    def query(self, ask: Callable[[FileSet], T]) -> T:
        with suppress(PageLost):
            return ask(self.files)
        self._rebuild(self._seen())  # at the same version, which a commit may be conditional on
        self._finish_update()
        return ask(self.files)

    def save_in_table(self) -> None:
        if self._txlog.header and self._saved_in_table != self._txlog.header.version:
            self._save()

    def prune(self) -> None:
        """Delete the pages in the table that are no longer used."""
        self._storage.prune(self.files)

    def _start(self, files: FileSet, table_id: str, unapplied: Changes | None) -> None:
        self.files, self._table_id, self._unapplied = files, table_id, unapplied
        self._is_new, self._committed = True, {}

    def _apply(self, changes: Changes) -> bool:
        ours, self._committed = self._committed, {}
        with suppress(PageLost):
            live = self.files.find([p for p, add in changes.items() if add and p not in ours])
            added = {path: add for path, add in changes.items() if add and path not in live}
            removed = [path for path, add in changes.items() if not add]
            self.files.update(self.inspector.inspect(added, ours), removed)
            return True
        return False

    def _rebuild(self, seen: Seen) -> None:
        header, files = self._txlog.header, self._storage.load()
        if header:
            listing = {path: add for path, add in sorted(self._txlog.listing().items()) if add}
            files.update(self.inspector.inspect(listing, seen))
        self._start(files, header.id if header else "", None)
        self._saved = self._saved_in_table = -1

    def _finish_update(self) -> None:
        interval = 1 if self._is_new else _VERSIONS_BETWEEN_SAVES
        self._unapplied, self._is_new = {}, False
        header = self._txlog.header
        if header and self.saves_periodically and header.version >= self._saved + interval:
            self._save()

    def _seen(self) -> Seen:
        """A file never changes, so even a stale summary of this table has its keys."""
        for files in self._earlier_sets():
            with suppress(PageLost):
                return {file.path: None if file.is_one_span else file for file in files.all()}
        return {}

    def _earlier_sets(self) -> Iterator[FileSet]:
        if header := self._txlog.header:
            if self._table_id == header.id:
                yield self.files
            roots = (root for root, _ in self._storage.roots() if root.table_id == header.id)
            yield from map(self._storage.load, roots)

    def _save(self) -> None:
        assert self._txlog.header is not None
        self._saved = version = self._txlog.header.version
        if self.is_writer:
            self._saved_in_table = version
        with suppress(Error):
            if bookmark := self._txlog.bookmark():
                about = self._table_id, version, bookmark
                self.query(lambda files: self._storage.save(files, *about, in_table=self.is_writer))
