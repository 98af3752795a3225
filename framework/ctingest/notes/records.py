"""Reading and writing records: JSON files that have a version, and never change once written.

A record is named by its contents, so two tables can share records by copying the files.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar, Self

import msgspec

from ctingest._base.errors import Error
from ctingest._contracts.metadata import MetadataStore
from ctingest.disk import short_hash

VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A kind of record. Subclass it, and give it fields."""

    FOLDER: ClassVar[str]
    """The folder of the metadata store that has the records of this kind."""
    IF_DAMAGED: ClassVar[str] = "restore it, or delete it"
    """The remedy for a file that cannot be read."""
    version: int = VERSION
    """The version of its format."""

    @classmethod
    def read(cls, store: MetadataStore) -> dict[str, Self]:
        """All the records of this kind, by name."""
        found = {}
        for name, data in store.read(f"{cls.FOLDER}/").items():
            require_known_version(store, name, data)
            try:
                found[name] = msgspec.json.decode(data, type=cls)
            except msgspec.DecodeError:
                raise Error(f"{store.locate(name)} is damaged", remedy=cls.IF_DAMAGED) from None
        return found

    def write(self, store: MetadataStore) -> str:
        """Returns its name. That of a record about one log starts with the log's hash."""
        data = msgspec.json.encode(self)
        log = f"{short_hash(url)}-" if (url := getattr(self, "source_url", None)) else ""
        store.write(name := f"{self.FOLDER}/{log}{short_hash(data.decode())}.json", data)
        return name

    def replace(self, store: MetadataStore, names: Collection[str]) -> None:
        """Write it, and then delete the records that it supersedes."""
        for name in set(names) - {self.write(store)}:
            store.delete(name)


def require_known_version(store: MetadataStore, name: str, data: bytes) -> None:
    with suppress(msgspec.DecodeError):
        if msgspec.json.decode(data, type=_Versioned).version > VERSION:
            raise Error(f"{store.locate(name)} is from a newer release", remedy="upgrade ctingest")
