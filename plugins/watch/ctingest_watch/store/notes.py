"""With `--no-table`, the alerts file also has the heads, and where following began."""

from contextlib import AbstractContextManager
from pathlib import Path

from ctingest import disk
from ctingest_watch.store.database import AlertsFile


class Notes:
    """A `MetadataStore`."""

    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def read(self, prefix: str) -> dict[str, bytes]:
        rows = self._file.query("SELECT name, data FROM notes WHERE instr(name, ?) = 1", prefix)
        return {row[0]: row[1] for row in rows}

    def write(self, name: str, data: bytes) -> None:
        self._file.query("REPLACE INTO notes VALUES (?, ?)", name, data)

    def delete(self, name: str) -> None:
        self._file.query("DELETE FROM notes WHERE name = ?", name)

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return self._file.lock(self._lock_path(name))

    def is_locked(self, name: str) -> bool:
        return disk.is_locked(self._lock_path(name))

    def locate(self, name: str) -> str:
        return f"{self._file.path} (as {name} in the table `notes`)"

    def _lock_path(self, name: str) -> Path:
        return Path(f"{self._file.path}.{disk.short_hash(name)}.lock")
