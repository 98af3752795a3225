"""The rows that have been replaced, and those that are to be, since they lack details."""

import uuid
from collections.abc import Iterable, Mapping

from ctingest._contracts.metadata import MetadataStore
from ctingest.coverage import IndexSet, Keys, from_lists, to_lists, unite
from ctingest.notes.records import Record


class Replaced(Record, frozen=True):
    """One repair. It is kept for good, since a copy of the old rows may be updated at any time."""

    FOLDER = "replaced"
    """Where these records are."""
    id: str
    """Unique to this repair."""
    keys: dict[str, tuple[list[int], list[int]]]
    """For each log, the starts and the stops of the replaced spans."""

    @classmethod
    def of(cls, keys: Keys) -> "Replaced":
        """A new repair of these rows."""
        return cls(uuid.uuid4().hex, to_lists(keys))


class Incomplete(Record, frozen=True):
    """Rows to fetch again. It is written before their commit, so some may not be stored."""

    FOLDER = "incomplete"
    IF_DAMAGED = "delete it, and run `ctingest verify --deep --repair`"
    source_url: str
    starts: list[int]
    stops: list[int]
    is_proved: bool
    """If so, only an entry that is proved too may replace the row."""

    @classmethod
    def of(cls, log: str, indexes: IndexSet, *, is_proved: bool) -> "Incomplete":
        return cls(log, indexes.starts.tolist(), indexes.stops.tolist(), is_proved)

    @property
    def keys(self) -> dict[str, IndexSet]:
        return from_lists({self.source_url: (self.starts, self.stops)})


def keys_in(records: Iterable[Incomplete]) -> dict[str, IndexSet]:
    return unite(*(record.keys for record in records))


def forget_incomplete(store: MetadataStore, records: Mapping[str, Incomplete], done: Keys) -> None:
    """Take some keys out of the records, and join what is left of each log's."""
    groups: dict[tuple[str, bool], dict[str, Incomplete]] = {}
    for name, record in records.items():
        groups.setdefault((record.source_url, record.is_proved), {})[name] = record
    for (log, is_proved), group in groups.items():
        listed = IndexSet.union(record.keys[log] for record in group.values())
        left = listed - done.get(log, IndexSet.empty())
        if not left:
            for name in group:
                store.delete(name)
        elif left != listed or len(group) > 1:
            Incomplete.of(log, left, is_proved=is_proved).replace(store, group)
