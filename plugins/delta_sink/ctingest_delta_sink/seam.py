"""The public API of the Delta plugin, for a plugin that keeps transaction logs elsewhere.

Such a plugin returns a `Catalog` from the hook `ctingest_catalog`.
"""

from ctingest_delta_sink.schema import partitions_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import WRITERS
from ctingest_delta_sink.table.pairing import MAIN_PROPERTY
from ctingest_delta_sink.txlog.actions import (
    Action,
    ActionCodec,
    Changes,
    SetProperties,
    changes_of,
    operation_of,
)
from ctingest_delta_sink.txlog.base import (
    FORMAT,
    FORMAT_PROPERTY,
    Catalog,
    SupportsCommitFiles,
    TableMetadata,
    TransactionLog,
    require_fit,
)
from ctingest_delta_sink.txlog.catalog_marker import CATALOG_PROPERTY, MARK_FILE, Mark, read_mark
from ctingest_delta_sink.txlog.checkpoints import INTERVAL_PROPERTY, is_checkpoint_due, pointer
from ctingest_delta_sink.txlog.delta_log import ERASING, DeltaLog
from ctingest_delta_sink.txlog.diagnosis import reading
from ctingest_delta_sink.txlog.replay import ACTIONS, LOG, POINTER, checkpoint_path, commit_path
from ctingest_delta_sink.txlog.statistics import StatisticsFormat

__all__ = [
    "ACTIONS",
    "CATALOG_PROPERTY",
    "ERASING",
    "FORMAT",
    "FORMAT_PROPERTY",
    "INTERVAL_PROPERTY",
    "LOG",
    "MAIN_PROPERTY",
    "MARK_FILE",
    "POINTER",
    "WRITERS",
    "Action",
    "ActionCodec",
    "Catalog",
    "Changes",
    "DeltaLog",
    "Mark",
    "SetProperties",
    "StatisticsFormat",
    "Store",
    "SupportsCommitFiles",
    "TableMetadata",
    "TransactionLog",
    "changes_of",
    "checkpoint_path",
    "commit_path",
    "is_checkpoint_due",
    "locate",
    "operation_of",
    "partitions_of",
    "pointer",
    "read_mark",
    "reading",
    "require_fit",
]
