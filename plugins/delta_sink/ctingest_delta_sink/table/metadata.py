"""The `MetadataStore` of a table, in its folder `_ctingest/`."""

import posixpath
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from ctingest import Error
from ctingest.disk import remedy_for
from ctingest_delta_sink.storage.base import OURS, SUMMARY, Store

# The folders that a merge moves from staging to main, and those that it deletes with staging.
MOVED = ("heads", "evidence", "following", "selections", "ends", "incomplete", "cutoffs")
DISCARDED = ("follower", "probes", SUMMARY, "lineage", "copied", "original", "replaced", "repaired")


@dataclass(frozen=True)
class TableMetadataStore:
    store: Store

    def read(self, prefix: str) -> dict[str, bytes]:
        folder, stem = posixpath.split(prefix)
        found = {}
        for name in self.store.names(posixpath.join(OURS, folder)):
            path = posixpath.join(folder, name)
            if name.startswith(stem) and not name.startswith("."):
                try:
                    with suppress(FileNotFoundError):  # superseded a moment ago
                        found[path] = self.store.get(f"{OURS}/{path}")
                except OSError as error:
                    raise Error(
                        f"cannot read {self.locate(path)}: {error.strerror}",
                        remedy=remedy_for(error),
                    ) from error
        return found

    def write(self, name: str, data: bytes) -> None:
        self.store.publish(f"{OURS}/{name}", data)

    def delete(self, name: str) -> None:
        self.store.delete([f"{OURS}/{name}"])

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return self.store.lock(name, wait=False)

    def is_locked(self, name: str) -> bool:
        return self.store.is_locked(name)

    def locate(self, name: str) -> str:
        return f"{self.store}/{OURS}/{name}"


@dataclass(frozen=True)
class TableFolder:
    """A `Folder` in `_ctingest/`."""

    store: Store
    name: str

    def sizes(self) -> dict[str, int]:
        return {name: stat.size for name, stat in self.store.stats(self._at("")).items()}

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        if length is None:
            return self.store.get(self._at(name))[start:]
        return self.store.get_range(self._at(name), start, length)

    def write(self, name: str, data: bytes) -> None:
        self.store.publish(self._at(name), data)

    def delete(self, names: Iterable[str]) -> None:
        self.store.delete(map(self._at, names))
        self.store.remove_if_empty(self._at(""))

    def lock(self) -> AbstractContextManager[bool]:
        return self.store.lock(self.name, wait=False)

    def _at(self, name: str) -> str:
        return f"{OURS}/{self.name}/{name}".removesuffix("/")


def move_metadata(staging: Store, main: Store) -> None:
    source, target = TableMetadataStore(staging), TableMetadataStore(main)
    for folder in MOVED:
        for name, data in source.read(f"{folder}/").items():
            target.write(name, data)
            source.delete(name)
