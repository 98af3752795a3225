"""The source's notes, kept under `_ctingest/` in the table."""

import posixpath
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from ctingest import Error
from ctingest_delta_sink.storage.base import OURS, Store

# What a merge carries from staging to main. The rest is about one table alone.
CARRIED = ("heads", "evidence", "following")
LEFT = ("follower", "probes")


@dataclass(frozen=True)
class TableMetadataStore:
    store: Store

    def read(self, prefix: str) -> dict[str, bytes]:
        folder, stem = posixpath.split(prefix)
        found = {}
        for name in self.store.names(posixpath.join(OURS, folder)):
            note = posixpath.join(folder, name)
            if name.startswith(stem) and not name.startswith("."):
                try:
                    with suppress(FileNotFoundError):  # superseded a moment ago
                        found[note] = self.store.get(f"{OURS}/{note}")
                except OSError as error:
                    raise Error(f"cannot read {self.locate(note)}: {error}; mend that") from error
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


def carry_over(staging: Store, main: Store) -> None:
    ours, theirs = TableMetadataStore(staging), TableMetadataStore(main)
    for folder in CARRIED:
        for name, data in ours.read(f"{folder}/").items():
            theirs.write(name, data)
            ours.delete(name)
