"""The framework's own implementations of `MetadataStore`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ctingest import disk
from ctingest._base.errors import Error
from ctingest._contracts.metadata import MetadataStore


@dataclass(frozen=True)
class FolderMetadataStore:
    """For a sink that has no metadata store of its own."""

    folder: Path

    def read(self, prefix: str) -> dict[str, bytes]:
        found = {}
        with self._wrapping_errors():
            for path in self.folder.glob(f"{prefix}*"):
                with suppress(FileNotFoundError):
                    if not path.name.startswith("."):
                        found[path.relative_to(self.folder).as_posix()] = path.read_bytes()
        return found

    def write(self, name: str, data: bytes) -> None:
        with self._wrapping_errors():
            disk.publish(self.folder / name, data)

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        with ExitStack() as stack:
            with self._wrapping_errors():
                acquired = stack.enter_context(disk.lock(self.folder / "locks" / name, wait=False))
            yield acquired

    def is_locked(self, name: str) -> bool:
        with self._wrapping_errors():
            return disk.is_locked(self.folder / "locks" / name)

    def delete(self, name: str) -> None:
        with self._wrapping_errors():
            (self.folder / name).unlink(missing_ok=True)

    def locate(self, name: str) -> str:
        return str(self.folder / name)

    @contextmanager
    def _wrapping_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(
                f"cannot use {self.folder}: {error.strerror}",
                remedy=disk.remedy_for(error, "give --ledger a path in a writable folder"),
            ) from error


@dataclass(frozen=True)
class LayeredMetadataStore:
    """Reads from several stores, and writes only to the first."""

    layers: Sequence[MetadataStore]

    def read(self, prefix: str) -> dict[str, bytes]:
        return {name: data for each in self.layers for name, data in each.read(prefix).items()}

    def write(self, name: str, data: bytes) -> None:
        self.layers[0].write(name, data)

    def delete(self, name: str) -> None:
        self.layers[0].delete(name)

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return self.layers[0].lock(name)

    def is_locked(self, name: str) -> bool:
        return any(store.is_locked(name) for store in self.layers)

    def locate(self, name: str) -> str:
        holder = next((store for store in self.layers if store.read(name)), self.layers[0])
        return holder.locate(name)


@dataclass(frozen=True)
class ReadOnlyMetadataStore:
    """Reads a store, and discards what is written."""

    store: MetadataStore
    _discarded: set[str] = field(default_factory=set)

    def read(self, prefix: str) -> dict[str, bytes]:
        return self.store.read(prefix)

    def write(self, name: str, data: bytes) -> None:
        self._discarded.add(name)

    def delete(self, name: str) -> None:
        pass

    def lock(self, name: str) -> AbstractContextManager[bool]:
        return nullcontext(False)

    def is_locked(self, name: str) -> bool:
        return self.store.is_locked(name)

    def locate(self, name: str) -> str:
        if name in self._discarded:
            return "no file yet, since this command stores nothing"
        return self.store.locate(name)
