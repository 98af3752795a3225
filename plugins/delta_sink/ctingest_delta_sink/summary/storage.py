"""Saving and loading a table's summary: its `FileSet`, and a bookmark of the version.

A summary is derived from the log, so no failure here is an error. Writers keep it in the table, and
others in the user's cache. Each place has one root, which is replaced, and the pages that it names.
"""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from ctingest import Error, disk
from ctingest_delta_sink.files.file_keys import PackedKeys
from ctingest_delta_sink.storage.base import OURS, SUMMARY, Store
from ctingest_delta_sink.storage.local import LocalStore
from ctingest_delta_sink.summary.encoding import Files, Sets, decode, encode
from ctingest_delta_sink.summary.file_set import FileSet
from ctingest_delta_sink.summary.pages import PageLost, SummaryPage, name_of

logger = logging.getLogger("ctingest.delta")

# The format's version. Another release's root has another name, and so is not read.
_ROOT = "root-1"
# A running command may still read pages that the latest root no longer names.
_UNUSED_PAGE_SECONDS = 86_400
_UNUSED_CACHE_SECONDS = 30 * 86_400


class Root(msgspec.Struct):
    table_id: str
    version: int
    bookmark: str
    recent: Files
    pages: list[SummaryPage]
    logs: list[str]
    coverage: Sets
    keys_by_url: dict[str, int]
    count: int
    rows: int


@dataclass(frozen=True)
class _Place:
    store: Store
    folder: str

    def read(self, name: str) -> bytes:
        with suppress(OSError):
            return self.store.get(f"{self.folder}/{name}")
        return b""

    def root(self) -> Root | None:
        with suppress(ValueError):
            return decode(self.read(_ROOT), Root)
        return None

    def prune(self, keep: set[str]) -> None:
        oldest = self.store.now() - _UNUSED_PAGE_SECONDS
        stats = self.store.stats(self.folder).items()
        unused = [name for name, stat in stats if name not in keep and stat.modified < oldest]
        self.store.delete(f"{self.folder}/{name}" for name in unused if name != _ROOT)


class SummaryStorage:
    def __init__(self, store: Store, kind: str) -> None:
        """`kind` tells apart the transaction logs through which one table can be read."""
        self._cache_root = (disk.cache_folder() / "summaries").resolve()
        self._table = _Place(store, f"{OURS}/{SUMMARY}")
        self._cache = _Place(LocalStore(self._cache_root), disk.short_hash(f"{kind} {store}"))

    def roots(self) -> Iterator[tuple[Root, bool]]:
        """The saved summaries, newest first, and whether each is the table's own."""
        found = ((place.root(), place is self._table) for place in (self._table, self._cache))
        yield from sorted(((r, own) for r, own in found if r), key=lambda each: -each[0].version)

    def load(self, root: Root | None = None) -> FileSet:
        """The files of a root, or an empty set."""
        if root is None:
            return FileSet(self._read_page)
        return FileSet(
            self._read_page,
            recent={file.path: file for file in root.recent},
            pages=root.pages,
            coverage=dict(next(root.coverage.grouped([root.logs]))),
            keys_by_url=Counter(root.keys_by_url),
            count=root.count,
            rows=root.rows,
        )

    def save(
        self, files: FileSet, table_id: str, version: int, bookmark: str, *, in_table: bool
    ) -> None:
        """Raises only `PageLost`."""
        place = self._table if in_table else self._cache
        root = Root(
            table_id=table_id,
            version=version,
            bookmark=bookmark,
            recent=Files.of(files.recent.values()),
            pages=files.pages,
            logs=list(files.coverage),
            coverage=Sets.of([PackedKeys.of(files.coverage)]),
            keys_by_url=dict(files.keys_by_url),
            count=files.count,
            rows=files.rows,
        )
        try:
            self._save_pages(files, place)
            place.store.publish(f"{place.folder}/{_ROOT}", encode(root))
            if not in_table:
                self._prune_cache(files)
        except (Error, OSError) as error:
            logger.debug("The summary of %s is not saved: %s", self._table.store, error)

    def prune(self, files: FileSet) -> None:
        """Delete the table's pages that neither its root nor these files have needed lately."""
        root = self._table.root()
        self._table.prune({page.name for page in (*files.pages, *(root.pages if root else ()))})

    def _save_pages(self, files: FileSet, place: _Place) -> None:
        missing = {page.name for page in files.pages}
        for each in (place, self._table):  # a root in the cache may name the table's pages
            if missing:
                missing -= set(each.store.names(each.folder))
        # A new page is written even if it exists, as that copy may be the one that was damaged.
        for name in missing | files.unsaved.keys():
            place.store.publish(f"{place.folder}/{name}", files.bytes_of(name))
        files.unsaved.clear()

    def _read_page(self, name: str) -> bytes:
        for place in (self._cache, self._table):
            if name_of(data := place.read(name)) == name:
                return data
        raise PageLost(name)

    def _prune_cache(self, files: FileSet) -> None:
        self._cache.prune({page.name for page in files.pages})
        for folder in self._cache_root.iterdir():
            if folder.stat().st_mtime < time.time() - _UNUSED_CACHE_SECONDS:
                shutil.rmtree(folder)
