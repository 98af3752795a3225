"""All that a plugin which keeps tables' histories elsewhere may use of this one.

Such a plugin adds a setting called `catalog`, whose value is a `Keeper`.
"""

from ctingest_delta_sink.deltalog import ERASING, LOG, DeltaLog, commit_path, reading
from ctingest_delta_sink.history import (
    FORMAT,
    FORMAT_PROPERTY,
    Action,
    Changes,
    Header,
    History,
    Keeper,
    changes_of,
    require_fit,
)
from ctingest_delta_sink.marks import CATALOG_PROPERTY, MARK_FILE, Mark, read_mark
from ctingest_delta_sink.pairing import MAIN_PROPERTY
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.store import Store, locate
from ctingest_delta_sink.table import WRITERS

__all__ = [
    "CATALOG_PROPERTY",
    "ERASING",
    "FORMAT",
    "FORMAT_PROPERTY",
    "LOG",
    "MAIN_PROPERTY",
    "MARK_FILE",
    "WRITERS",
    "Action",
    "Changes",
    "DeltaLog",
    "Header",
    "History",
    "Keeper",
    "Mark",
    "Store",
    "changes_of",
    "commit_path",
    "locate",
    "partitions_of",
    "read_mark",
    "reading",
    "require_fit",
]
