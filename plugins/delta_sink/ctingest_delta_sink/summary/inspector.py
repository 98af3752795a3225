"""From the add actions of a log to data files with their keys, and checking the files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from ctingest_delta_sink.files import inspection
from ctingest_delta_sink.files.data_file import DamagedFile, DataFile
from ctingest_delta_sink.storage.base import Store, concurrently
from ctingest_delta_sink.txlog.actions import Added
from ctingest_delta_sink.txlog.diagnosis import reading

Seen = Mapping[str, DataFile | None]
"""Files that were inspected before, by path. None stands for one whose name gives its keys."""

_FILES_AT_ONCE = 4096


@dataclass(frozen=True)
class Inspector:
    store: Store
    lost_file_remedy: str

    def reading(self, path: str) -> AbstractContextManager[None]:
        return reading(self.store, path, self.lost_file_remedy)

    def inspect(self, added: Mapping[str, Added], seen: Seen) -> Iterator[DataFile]:
        """Each file with its keys, in order. The store is not asked about those that were seen."""
        remaining = iter(added.items())
        while some := list(islice(remaining, _FILES_AT_ONCE)):
            self._check_sizes({path: add.size for path, add in some if path not in seen})
            yield from concurrently(self.store, partial(self._with_keys, seen), some)

    def check_sizes(self, files: Iterable[DataFile]) -> None:
        self._check_sizes({file.path: file.size for file in files})

    def verify(self, file: DataFile) -> None:
        """Check that a file still has its keys, before other rows are dropped on their account."""
        self.check_sizes([file])
        with self.reading(file.path):
            inspection.verify_checksum(self.store, file)
            if inspection.read_keys(self.store, file).keys != file.keys:
                raise DamagedFile("its keys have changed since it was committed")

    def _check_sizes(self, expected: Mapping[str, int]) -> None:
        """Otherwise the rows of a deleted or truncated file would count as stored."""
        with reading(self.store):
            found = self.store.sizes(expected)
        for path, size in expected.items():
            if (actual := found.get(path)) != size:
                wrong = "it is gone" if actual is None else f"it has {actual:,} bytes, not {size:,}"
                with self.reading(path):
                    raise DamagedFile(wrong)

    def _with_keys(self, seen: Seen, item: tuple[str, Added]) -> DataFile:
        path, add = item
        keys = inspection.stated_keys(path, add.rows, add.url, add.keys)
        file = DataFile(path, add.size, add.partition, add.rows, keys or {}, add.url is not None)
        if keys:
            return file
        if (earlier := seen.get(path)) and earlier.size == add.size:
            return replace(file, rows=earlier.rows, keys=earlier.keys)
        with self.reading(path):
            return inspection.read_keys(self.store, file)
