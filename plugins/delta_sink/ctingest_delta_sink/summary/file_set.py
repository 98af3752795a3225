"""The live files of a table, and its coverage. Each operation costs by the files that it touches.

The newest few thousand files are in memory. Older ones are in pages, which are read when needed.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from cachetools import LRUCache

from ctingest import canonical_url
from ctingest.coverage import IndexSet, Keys, subtract
from ctingest_delta_sink.files.data_file import DataFile, has_any, keys_in
from ctingest_delta_sink.summary.encoding import Files, decode
from ctingest_delta_sink.summary.pages import PageIndex, SummaryPage, make_page

# Enough for the files that a follower of all logs has yet to compact.
_RECENT_FILES = 4096
_PAGE_FILES, _PAGE_SPANS = 2048, 1 << 19
_CACHED_PAGES = 8


@dataclass(frozen=True)
class _Listing:
    pages: list[bytes]
    recent: list[DataFile]

    def __iter__(self) -> Iterator[DataFile]:
        return chain((file for data in self.pages for file in decode(data, Files)), self.recent)


@dataclass
class FileSet:
    """Any method may raise `PageLost`."""

    read_page: Callable[[str], bytes]
    recent: dict[str, DataFile] = field(default_factory=dict)
    """The newest files, by path, oldest first."""
    pages: list[SummaryPage] = field(default_factory=list)
    coverage: dict[str, IndexSet] = field(default_factory=dict)
    keys_by_url: Counter[str] = field(default_factory=Counter)
    """For each spelling of a URL, its keys. One that is in two files counts twice."""
    count: int = 0
    rows: int = 0
    unsaved: dict[str, bytes] = field(default_factory=dict)
    """The bytes of the pages that `read_page` cannot find yet."""

    def __post_init__(self) -> None:
        self._index: PageIndex | None = None
        self._recent_spans = sum(file.span_count for file in self.recent.values())
        self._decoded: LRUCache[str, list[DataFile]] = LRUCache(_CACHED_PAGES)

    def copy(self) -> "FileSet":
        """One that no `update` of this one changes. They share their decoded pages."""
        other = copy.copy(self)
        other.recent, other.pages, other.coverage = (
            {**self.recent},
            [*self.pages],
            {**self.coverage},
        )
        other.keys_by_url, other.unsaved = Counter(self.keys_by_url), {**self.unsaved}
        return other

    def all(self) -> Iterable[DataFile]:
        """The files as they are now. Only this call can fail, and not an iteration."""
        return _Listing([self.bytes_of(page.name) for page in self.pages], [*self.recent.values()])

    def overlapping(self, keys: Keys) -> list[DataFile]:
        """The files that have any of the keys."""
        wanted = {log: indexes.bounds for log, indexes in keys.items() if indexes}
        names = self._page_index.names_for((log, *span) for log, span in wanted.items())
        near = {
            file.path: file
            for file in self._candidates(names)
            for log, start, stop in file.bounds
            if log in wanted and start < wanted[log][1] and stop > wanted[log][0]
        }
        return [file for file in near.values() if has_any(file.keys, keys)]

    def near(self, paths: Iterable[str]) -> Iterator[DataFile]:
        """Some files that include any with one of these paths, or with its name if it is ours."""
        return self._candidates(self._page_index.names_for_paths(paths))

    def find(self, paths: Collection[str]) -> dict[str, DataFile]:
        """Those of the paths that are live."""
        found = {path: self.recent[path] for path in paths if path in self.recent}
        older = set(paths) - found.keys()
        for name in self._page_index.names_for_paths(older):
            found |= {file.path: file for file in self._files_of(name) if file.path in older}
        return found

    def update(self, added: Iterable[DataFile], removed: Collection[str] = ()) -> None:
        """Add files that are not live, and remove those of the paths that are."""
        gone = self._remove(removed)
        lost = keys_in(gone)
        for files in _chunks(added):
            self.recent |= {file.path: file for file in files}
            self._recent_spans += sum(file.span_count for file in files)
            self._tally(files, 1)
            new = keys_in(files)
            lost = subtract(lost, new)
            for log, indexes in new.items():
                self.coverage[log] = (
                    self.coverage[log] | indexes if log in self.coverage else indexes
                )
            self._seal()
        if lost:  # which is rare, as compaction adds the keys that it removes
            self.coverage = subtract(self.coverage, subtract(lost, keys_in(self.overlapping(lost))))

    def spellings(self) -> dict[str, list[str]]:
        """For each log, the spellings of its URL, the most common first."""
        found = defaultdict(list)
        for url, _ in Counter(dict(sorted(self.keys_by_url.items()))).most_common():
            found[canonical_url(url)].append(url)
        return found

    def bytes_of(self, name: str) -> bytes:
        return self.unsaved.get(name) or self.read_page(name)

    @property
    def _page_index(self) -> PageIndex:
        self._index = self._index or PageIndex(self.pages)
        return self._index

    def _files_of(self, name: str) -> list[DataFile]:
        if (files := self._decoded.get(name)) is None:
            files = self._decoded[name] = list(decode(self.bytes_of(name), Files))
        return files

    def _candidates(self, names: set[str]) -> Iterator[DataFile]:
        for page in self.pages if names else ():
            if page.name in names:
                yield from self._files_of(page.name)
        yield from self.recent.values()

    def _remove(self, paths: Collection[str]) -> list[DataFile]:
        gone = [self._pop_recent(path) for path in paths if path in self.recent]
        older = set(paths) - {file.path for file in gone}
        for name in self._page_index.names_for_paths(older):
            files = self._files_of(name)
            if len(kept := [file for file in files if file.path not in older]) < len(files):
                gone += (file for file in files if file.path in older)
                at = [page.name for page in self.pages].index(name)
                self.pages[at : at + 1] = [self._new_page(kept)] if kept else []
                self.unsaved.pop(name, None)
                self._index = None
        self._tally(gone, -1)
        return gone

    def _tally(self, files: Sequence[DataFile], sign: int) -> None:
        for file in files:
            self.count += sign
            self.rows += sign * file.rows
            for url, indexes in file.keys.items():
                self.keys_by_url[url] += sign * len(indexes)
        self.keys_by_url = +self.keys_by_url

    def _seal(self) -> None:
        """Move the oldest of the recent files to pages, while there are too many."""
        while len(self.recent) >= _RECENT_FILES + _PAGE_FILES or self._recent_spans >= _PAGE_SPANS:
            files = next(_chunks(self.recent.values()))
            self.pages.append(self._new_page(files))
            self._index = None
            for file in files:
                self._pop_recent(file.path)

    def _pop_recent(self, path: str) -> DataFile:
        file = self.recent.pop(path)
        self._recent_spans -= file.span_count
        return file

    def _new_page(self, files: Sequence[DataFile]) -> SummaryPage:
        page, data = make_page(files)
        self.unsaved[page.name] = data
        return page


def _chunks(files: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    """As many files at a time as make a page."""
    chunk, spans = [], 0
    for file in files:
        chunk.append(file)
        if len(chunk) == _PAGE_FILES or (spans := spans + file.span_count) >= _PAGE_SPANS:
            yield chunk
            chunk, spans = [], 0
    if chunk:
        yield chunk
