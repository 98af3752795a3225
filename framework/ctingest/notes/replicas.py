"""What a table records about its replicas, so that commands that do not feed them know of them.

`replicas/ID.json` says how far one has got, and may be behind. `resend/ID-UNIQUE.json` lists rows
that were replaced, and that it must be sent again. All of this is blocking code.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec

from ctingest import disk
from ctingest._base.errors import Error
from ctingest._base.redaction import without_password
from ctingest._base.spans import MAX_INDEX
from ctingest._contracts.metadata import MetadataStore
from ctingest.coverage import IndexSet, Keys, count_keys, from_lists, subtract, to_lists, unite
from ctingest.notes.records import require_known_version
from ctingest.notes.repairs import Replaced
from ctingest.results import ReplicaStatus

VERSION = 1
_REPAIR_LOCK = "repair"

_Spans = dict[str, tuple[list[int], list[int]]]


class ReplicaScope(msgspec.Struct, frozen=True):
    """The part of a table that a replica wants."""

    logs: tuple[str, ...] = ()
    """If there are none, it wants all."""
    start: int = 0
    """The first index."""
    stop: int = MAX_INDEX
    """One past the last index."""

    def of(self, stored: Keys) -> dict[str, IndexSet]:
        """Those of the keys that it includes."""
        span = IndexSet.spanning(self.start, self.stop)
        return {log: keys & span for log, keys in stored.items() if log in (self.logs or stored)}


class ReplicaRecord(msgspec.Struct):
    """How far one replica has got. The watcher has one too, so that `--keep` spares its rows."""

    version: int
    """The version of the format."""
    name: str
    """Its URL, without secrets."""
    scope: ReplicaScope = ReplicaScope()
    """What it wants."""
    filter: str = ""
    """A hash of the key of its filter."""
    sent: _Spans = {}
    """The starts and the stops of the spans that it has."""
    error: str | None = None
    """Why the last attempt to feed it failed."""

    @classmethod
    def of(cls, name: str, scope: ReplicaScope, filter: str, sent: Keys, error: str | None) -> Self:
        """A record in the current format."""
        return cls(VERSION, name, scope, filter, to_lists(sent), error)

    @property
    def keys(self) -> dict[str, IndexSet]:
        """The rows that it has."""
        return from_lists(self.sent)


class _Resend(msgspec.Struct):
    version: int
    keys: _Spans


def replica_id(url: str) -> str:
    """The name of a replica's files. It is the same from any folder, and with any password."""
    scheme, _, rest = url.partition(":")
    is_path = rest not in ("", "-") and "://" not in url
    if is_path:
        url = f"{scheme}:{os.path.realpath(os.path.expanduser(rest))}"
    return disk.short_hash(url if is_path else without_password(url), errors="surrogateescape")


@dataclass(frozen=True)
class ReplicaRegistry:
    """The records of a table's replicas. Its methods take a `replica_id`."""

    metadata: MetadataStore
    """The table's store."""

    def records(self) -> dict[str, ReplicaRecord]:
        """All the records, by id."""
        return self._read("")

    def record(self, replica: str) -> ReplicaRecord | None:
        """One record, or None if the replica is not registered."""
        return self._read(replica).get(replica)

    def save(self, replica: str, record: ReplicaRecord) -> None:
        """Register a replica, or update its record."""
        self.metadata.write(f"replicas/{replica}.json", msgspec.json.encode(record))

    def save_if_idle(self, replica: str, record: ReplicaRecord) -> None:
        """Save the record, unless a running command is feeding the replica."""
        with self.lock(replica) as is_idle:
            if is_idle:
                self.save(replica, record)

    def remove(self, replica: str) -> None:
        """Forget a replica."""
        self.forget([f"replicas/{replica}.json", *self.metadata.read(f"resend/{replica}-")])

    def lock(self, replica: str) -> AbstractContextManager[bool]:
        """The process that feeds a replica holds it."""
        return self.metadata.lock(f"replica-{replica}")

    def is_fed(self, replica: str) -> bool:
        """Whether a running command is feeding the replica."""
        return self.metadata.is_locked(f"replica-{replica}")

    def lacking(self, replica: str, record: ReplicaRecord, stored: Keys) -> dict[str, IndexSet]:
        """The rows among `stored` that a replica wants and lacks, or has to be sent again."""
        has = subtract(record.keys, self.to_resend(replica)[1])
        return subtract(record.scope.of(stored), has)

    def statuses(self, stored: Keys) -> list[ReplicaStatus]:
        """How far each replica is behind a table that has these rows, sorted by name."""
        found = (
            ReplicaStatus(record.name, count_keys(self.lacking(key, record, stored)), record.error)
            for key, record in self.records().items()
        )
        return sorted(found, key=lambda status: status.url)

    @contextmanager
    def replacing(self, keys: Keys) -> Iterator[None]:
        """Enter it to replace rows. The notes come first, so that a crash cannot lose them."""
        with disk.wait_for_lock(partial(self.metadata.lock, _REPAIR_LOCK)):
            note = msgspec.json.encode(_Resend(VERSION, to_lists(keys)))
            Replaced.of(keys).write(self.metadata)
            for replica in self.records():
                self.metadata.write(f"resend/{replica}-{uuid.uuid4().hex}.json", note)
            yield

    def is_replacing(self) -> bool:
        """Whether a repair is running, so that the table may still have a note's old rows."""
        return self.metadata.is_locked(_REPAIR_LOCK)

    def to_resend(self, replica: str) -> tuple[list[str], dict[str, IndexSet]]:
        """The names of a replica's notes, and their keys."""
        notes, parts = self.metadata.read(f"resend/{replica}-"), []
        for path, data in notes.items():
            require_known_version(self.metadata, path, data)
            try:
                parts.append(from_lists(msgspec.json.decode(data, type=_Resend).keys))
            except msgspec.DecodeError:
                raise Error(
                    f"{self.metadata.locate(path)}, a list of rows to resend, is damaged",
                    remedy="restore it, or delete it and empty the replica",
                ) from None
        return list(notes), unite(*parts)

    def forget(self, notes: Sequence[str]) -> None:
        """Delete notes that `to_resend` has named, once their rows are sent."""
        for path in notes:
            self.metadata.delete(path)

    def _read(self, replica: str) -> dict[str, ReplicaRecord]:
        found = {}
        for path, data in sorted(self.metadata.read(f"replicas/{replica}").items()):
            require_known_version(self.metadata, path, data)
            key = path.removeprefix("replicas/").removesuffix(".json")
            try:
                found[key] = msgspec.json.decode(data, type=ReplicaRecord)
            except msgspec.DecodeError:  # as if it had been sent nothing, so no row is given up
                found[key] = ReplicaRecord(VERSION, key, error="its record is damaged")
        return found
