"""What differs from one database to the next. The SQL does not."""

import os
import uuid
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
    """The query for the names of the tables that could be taken for ours."""
    has_indexes: bool

    def exists(self) -> bool:
        """False if even looking would create a file."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """All or nothing; a reader sees one moment. The driver's failures leave it as `Error`."""

    def execute(self, query: str, parameters: Sequence[object]) -> list[Row]:
        """Each `?` in the query is a parameter."""

    def prepare(self) -> None:
        """Within a transaction that may create the catalog, shut out all others that may."""

    def close(self) -> None: ...


def locked(address: CatalogUrl) -> Error:
    return Error(
        f"the catalog {address} has been locked for {address.patience:g} s; end the program that "
        "holds it, or try later"
    )


def not_ours(address: CatalogUrl) -> Error:
    return FatalError(
        f"{address} is not a ctingest catalog; give --catalog a file that is, or a new one"
    )


def unusable(address: CatalogUrl, error: Exception) -> Error:
    cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
    return Error(f"cannot use the catalog {address}: {cause}; mend that, and run again to carry on")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """A draft that becomes the file, unless there is one by then. A kill leaves none half made."""
    disk.make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        disk.fsync(draft)
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    disk.fsync(path.parent)
