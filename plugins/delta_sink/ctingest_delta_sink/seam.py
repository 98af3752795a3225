"""The public API of the Delta plugin, for a plugin that keeps transaction logs elsewhere.

Such a plugin returns a `Catalog` from the hook `ctingest_catalog`.
"""

from ctingest_delta_sink.compat import Header, History, Keeper
from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.pairing import MAIN_PROPERTY
from ctingest_delta_sink.table.snapshot import WRITERS
from ctingest_delta_sink.txlog.base import (
    FORMAT,
    FORMAT_PROPERTY,
    Action,
    Catalog,
    Changes,
    TableMetadata,
    TransactionLog,
    changes_of,
    require_fit,
)
from ctingest_delta_sink.txlog.catalog_marker import CATALOG_PROPERTY, MARK_FILE, Mark, read_mark
from ctingest_delta_sink.txlog.delta_log import ERASING, DeltaLog
from ctingest_delta_sink.txlog.diagnosis import LOG, commit_path, reading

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
    "Catalog",
    "Changes",
    "DeltaLog",
    "Header",
    "History",
    "Keeper",
    "Mark",
    "Store",
    "TableMetadata",
    "TransactionLog",
    "changes_of",
    "commit_path",
    "locate",
    "partitions_of",
    "read_mark",
    "reading",
    "require_fit",
]
