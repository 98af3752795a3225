"""The protocol for a database engine. All engines run the same SQL."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from ctingest import Error, FatalError, disk
from ctingest_catalog.db.url import CatalogUrl

Row = tuple[Any, ...]


class Engine(Protocol):
    """One connection, made when it is needed. It is used by one thread at a time."""

    list_tables: str
    """The query for the names of the tables that could be mistaken for ours."""
    has_indexes: bool

    def exists(self) -> bool:
        """Whether the database exists. This creates no file."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """An atomic, isolated transaction. The driver's exceptions become `Error`."""

    def execute(self, query: str, parameters: Sequence[object]) -> list[Row]:
        """Each `?` in the query is a parameter."""

    def prepare(self) -> None:
        """Within a transaction that may create the catalog, exclude all others that may."""

    def close(self) -> None: ...


def locked(url: CatalogUrl) -> Error:
    return Error(
        f"the catalog {url} has been locked for {url.lock_timeout:g} s",
        remedy="end the program that holds it, or try later",
    )


def not_ours(url: CatalogUrl) -> Error:
    return FatalError(
        f"{url} is not a ctingest catalog", remedy="give --catalog a file that is, or a new one"
    )


def unusable(url: CatalogUrl, error: Exception) -> Error:
    cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
    return Error(f"cannot use the catalog {url}: {cause}", remedy=disk.remedy_for(error))


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Create a database file atomically, unless another process creates it first."""
    disk.make_folder(path.parent)
    with suppress(FileExistsError), disk.atomic_write(path, overwrite=False) as temporary:
        yield temporary
