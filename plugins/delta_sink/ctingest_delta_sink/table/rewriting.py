"""Writing the files that take the place of others. Nothing here commits.

A change data feed shows each row of a file that a commit removes as deleted, and each row of a
file that it adds as inserted. So in a table that has one, the rows that are to go are first moved
to files of their own, by a commit that is marked as changing no row.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ctingest.coverage import count_keys, subtract
from ctingest_delta_sink.files.data_file import DataFile, Keys, keys_in
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_delta_sink.table.rows import rewrite_without


def all_or_none(table: OpenTable, written: Iterable[DataFile]) -> list[DataFile]:
    """Write files. After a failure they are deleted, since the disk may be full."""
    files: list[DataFile] = []
    try:
        for file in written:
            files.append(file)
    except BaseException:
        table.store.delete(file.path for file in files)
        raise
    return files


def split(table: OpenTable, file: DataFile, keys: Keys) -> Iterator[DataFile]:
    """Write all of a file's rows again, those with one of the keys apart from the others."""
    yield from rewrite_without(table, file, keys)
    yield from rewrite_without(table, file, subtract(keys_in([file]), keys))


def has_other_rows(file: DataFile, keys: Keys) -> bool:
    # Another program's file may have rows with no key.
    is_all_keyed = file.rows == count_keys(file.keys)
    return bool(subtract(keys_in([file]), keys)) or not is_all_keyed


@dataclass
class Replacements:
    """The new files for those that lose some keys. Each is written once, for all attempts."""

    table: OpenTable
    keys: Keys
    _written: dict[tuple[str, bool], list[DataFile]] = field(default_factory=dict)

    def of(self, files: Sequence[DataFile], *, is_split: bool) -> list[DataFile]:
        """With `is_split`, the rows that have the keys are written too."""
        write = split if is_split else rewrite_without

        def new_files() -> Iterator[DataFile]:
            for file in files:
                written = self._written.setdefault((file.path, is_split), [])
                if not written:
                    for new in write(self.table, file, self.keys):
                        written.append(new)
                        yield new

        all_or_none(self.table, new_files())
        return [new for file in files for new in self._written[file.path, is_split]]
