"""What a table records about its replicas, so that commands that do not feed them know of them.

`replicas/ID.json` says how far one has got, and may be behind. `resend/ID-UNIQUE.json` lists rows
that were replaced, and that it must be sent again. All of this is blocking code.
"""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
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
from ctingest._sink.ledger import hashed
from ctingest.coverage import IndexSet, from_lists, subtract, to_lists, unite
from ctingest.notes.records import require_known_version
from ctingest.notes.repairs import Replaced

VERSION = 1
_REPAIR_LOCK = "repair"

Keys = Mapping[str, IndexSet]
_Spans = dict[str, tuple[list[int], list[int]]]


class Scope(msgspec.Struct, frozen=True):
    """The part of a table that a replica wants."""

    logs: tuple[str, ...] = ()
    """If there are none, it wants all."""
    start: int = 0
    stop: int = MAX_INDEX

    def of(self, stored: Keys) -> dict[str, IndexSet]:
        span = IndexSet.spanning(self.start, self.stop)
        return {log: keys & span for log, keys in stored.items() if log in (self.logs or stored)}


class _Versioned(msgspec.Struct):
    version: int


class Record(_Versioned):
    name: str
    """Its URL, without secrets."""
    scope: Scope = Scope()
    filter: str = ""
    """A hash of the key of its filter."""
    sent: _Spans = {}
    error: str | None = None
    """Why the last attempt to feed it failed."""

    @classmethod
    def of(cls, name: str, scope: Scope, filter: str, sent: Keys, error: str | None) -> Self:
        return cls(VERSION, name, scope, filter, to_lists(sent), error)

    @property
    def keys(self) -> dict[str, IndexSet]:
        return from_lists(self.sent)


class _Resend(_Versioned):
    keys: _Spans


def replica_id(url: str) -> str:
    """A URL with no host may name a path, whose meaning depends on the working folder."""
    scheme, _, rest = url.partition(":")
    is_path = rest not in ("", "-") and "://" not in url
    return hashed(
        f"{scheme}:{os.path.realpath(os.path.expanduser(rest))}"
        if is_path
        else without_password(url)
    )


@dataclass(frozen=True)
class Registry:
    metadata: MetadataStore

    def records(self) -> dict[str, Record]:
        """By id."""
        return self._read("")

    def record(self, replica: str) -> Record | None:
        return self._read(replica).get(replica)

    def save(self, replica: str, record: Record) -> None:
        self.metadata.write(f"replicas/{replica}.json", msgspec.json.encode(record))

    def save_if_idle(self, replica: str, record: Record) -> None:
        with self.lock(replica) as is_idle:
            if is_idle:
                self.save(replica, record)

    def remove(self, replica: str) -> None:
        self.forget([f"replicas/{replica}.json", *self.metadata.read(f"resend/{replica}-")])

    def lock(self, replica: str) -> AbstractContextManager[bool]:
        """The process that feeds a replica holds it."""
        return self.metadata.lock(f"replica-{replica}")

    def is_fed(self, replica: str) -> bool:
        return self.metadata.is_locked(f"replica-{replica}")

    def lacking(self, replica: str, record: Record, stored: Keys) -> dict[str, IndexSet]:
        has = subtract(record.keys, self.to_resend(replica)[1])
        return subtract(record.scope.of(stored), has)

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
        """If so, the table may still have the old rows of a note that was read before."""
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
        for path in notes:
            self.metadata.delete(path)

    def _read(self, replica: str) -> dict[str, Record]:
        found = {}
        for path, data in sorted(self.metadata.read(f"replicas/{replica}").items()):
            require_known_version(self.metadata, path, data)
            key = path.removeprefix("replicas/").removesuffix(".json")
            try:
                found[key] = msgspec.json.decode(data, type=Record)
            except msgspec.DecodeError:  # as if it had been sent nothing, so no row is given up
                found[key] = Record(VERSION, key, error="its record is damaged")
        return found
