"""The mark that shows a table to be in a catalog, so that nobody commits to its `_delta_log`.

It is both a table property and a file. The file covers the time when the log lags or is lost.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ctingest import Error, UsageError
from ctingest.disk import remedy_for
from ctingest_delta_sink.storage.base import OURS, Store

CATALOG_PROPERTY = "ctingest.catalog"
"""The table property that holds the id of the table's catalog."""
MARK_FILE = f"{OURS}/catalog.json"
"""The path of the file that holds a table's `Mark`."""

_VERSION = 1


@dataclass(frozen=True)
class Mark:
    """The catalog that a table belongs to."""

    catalog_id: str
    """The catalog's unique id."""
    url: str = ""
    """Without a password. It is there for messages, and may be out of date."""

    def __str__(self) -> str:
        return f"the catalog {self.url or self.catalog_id}"

    def encode(self) -> bytes:
        """The contents of the mark's file."""
        return json.dumps({"version": _VERSION, **asdict(self)}).encode()


def read_mark(store: Store, properties: Mapping[str, str]) -> Mark | None:
    """The table's mark, from its file or else from its properties."""
    try:
        document = json.loads(store.get(MARK_FILE))
        if document["version"] != _VERSION:
            raise Error(f"{store}/{MARK_FILE} is from a newer release", remedy="upgrade ctingest")
        return Mark(str(document["catalog_id"]), str(document["url"]))
    except (FileNotFoundError, NotADirectoryError):
        return Mark(properties[CATALOG_PROPERTY]) if CATALOG_PROPERTY in properties else None
    except OSError as error:
        raise Error(
            f"cannot read {store}/{MARK_FILE}: {error.strerror}", remedy=remedy_for(error)
        ) from error
    except (ValueError, LookupError, TypeError):
        raise Error(
            f"{store}/{MARK_FILE} is damaged",
            remedy="move it away, and run `ctingest catalog reconcile --rebuild`",
        ) from None


def refuse_if_marked(store: Store, properties: Mapping[str, str]) -> None:
    if mark := read_mark(store, properties):
        raise UsageError(
            f"the table {store} belongs to {mark}",
            remedy="pass that as --catalog, or go back to plain files with `ctingest catalog "
            "detach`",
        )
