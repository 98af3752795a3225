"""Keep a complete copy of append-only logs, through plugins.

The public API is these names, and those of the modules `commands`, `coverage`, `disk`, `jobs`,
`monitoring`, `notes`, `results`, `testing`, `values` and `worker`. Importing this module loads no
large library.
"""

from ctingest._base.backoff import Backoff, Retries
from ctingest._base.console import first_error
from ctingest._base.errors import (
    Error,
    FatalError,
    Interrupted,
    Retryable,
    StdoutClosed,
    UsageError,
)
from ctingest._base.progress import Progress
from ctingest._base.redaction import mask_secret, redact, remember_password
from ctingest._base.spans import MAX_INDEX, Span, canonical_url
from ctingest._base.text import byte_size, columns, counted, csv_line, period_text, suggest, wrap
from ctingest._base.threads import run_ahead
from ctingest._base.version import __version__
from ctingest._cli.main import main
from ctingest._config.filters import state_filters
from ctingest._config.settings import Option, Settings
from ctingest._config.textfile import read_text
from ctingest._contracts.columns import DERIVED_BY, DerivedColumn, is_added_column
from ctingest._contracts.consumer import Channel, Check, Consumer, DiskPlan, Metric
from ctingest._contracts.executor import Driver, Executor, Link
from ctingest._contracts.hints import ConnectionHints, SinkHints, SourceHints
from ctingest._contracts.hooks import hookimpl
from ctingest._contracts.merger import Merged, Merger, Route
from ctingest._contracts.metadata import Folder, MetadataStore
from ctingest._contracts.optional import (
    SupportsClose,
    SupportsColumnChoice,
    SupportsCoverage,
    SupportsGrowth,
    SupportsHeads,
    SupportsIndexAt,
    SupportsIsEmpty,
    SupportsMetadata,
    SupportsReplace,
    SupportsWorkers,
    supports,
)
from ctingest._contracts.planner import Planner
from ctingest._contracts.sink import Filter, Sink, TwoPhaseSink, Writer, columns_read_by
from ctingest._contracts.source import (
    CLUSTER_BY,
    CLUSTER_TIME,
    PARTITION_BY,
    Batch,
    Connection,
    Deliver,
    Growth,
    HeadTime,
    Missing,
    Source,
)
from ctingest._contracts.table import (
    Bookmark,
    Changes,
    Floor,
    KeepPolicy,
    Partition,
    Snapshot,
    Table,
    any_partition,
)
from ctingest._plugin.command import Command, Context, Report, streamed
from ctingest._plugin.manager import Plugins
from ctingest.client import Client

__all__ = [
    "CLUSTER_BY",
    "CLUSTER_TIME",
    "DERIVED_BY",
    "MAX_INDEX",
    "PARTITION_BY",
    "Backoff",
    "Batch",
    "Bookmark",
    "Changes",
    "Channel",
    "Check",
    "Client",
    "Command",
    "Connection",
    "ConnectionHints",
    "Consumer",
    "Context",
    "Deliver",
    "DerivedColumn",
    "DiskPlan",
    "Driver",
    "Error",
    "Executor",
    "FatalError",
    "Filter",
    "Floor",
    "Folder",
    "Growth",
    "HeadTime",
    "Interrupted",
    "KeepPolicy",
    "Link",
    "Merged",
    "Merger",
    "MetadataStore",
    "Metric",
    "Missing",
    "Option",
    "Partition",
    "Planner",
    "Plugins",
    "Progress",
    "Report",
    "Retries",
    "Retryable",
    "Route",
    "Settings",
    "Sink",
    "SinkHints",
    "Snapshot",
    "Source",
    "SourceHints",
    "Span",
    "StdoutClosed",
    "SupportsClose",
    "SupportsColumnChoice",
    "SupportsCoverage",
    "SupportsGrowth",
    "SupportsHeads",
    "SupportsIndexAt",
    "SupportsIsEmpty",
    "SupportsMetadata",
    "SupportsReplace",
    "SupportsWorkers",
    "Table",
    "TwoPhaseSink",
    "UsageError",
    "Writer",
    "__version__",
    "any_partition",
    "byte_size",
    "canonical_url",
    "columns",
    "columns_read_by",
    "counted",
    "csv_line",
    "first_error",
    "hookimpl",
    "is_added_column",
    "main",
    "mask_secret",
    "period_text",
    "read_text",
    "redact",
    "remember_password",
    "run_ahead",
    "state_filters",
    "streamed",
    "suggest",
    "supports",
    "wrap",
]
