"""Keep a complete copy of append-only logs, through plugins.

The public API is these names, and those of the modules `coverage`, `disk`, `jobs`, `monitoring`,
`results`, `testing`, `values` and `worker`. Importing this module loads no large library.
"""

from ctingest._base.backoff import Backoff
from ctingest._base.console import first_error
from ctingest._base.errors import Error, FatalError, Retryable, UsageError
from ctingest._base.progress import Progress
from ctingest._base.redaction import redact
from ctingest._base.spans import Span, canonical_url
from ctingest._base.text import columns, counted, wrap
from ctingest._base.textfile import read_text
from ctingest._base.version import __version__
from ctingest._cli.main import main
from ctingest._config.filters import state_filters
from ctingest._config.settings import Option, Settings
from ctingest._plugin.capabilities import (
    SupportsAnswer,
    SupportsCatchUp,
    SupportsClose,
    SupportsCoverage,
    SupportsCoverageInterval,
    SupportsDeferredRead,
    SupportsDisplayName,
    SupportsExists,
    SupportsFind,
    SupportsHeadTime,
    SupportsHear,
    SupportsIdentity,
    SupportsIndexAt,
    SupportsIsEmpty,
    SupportsMetadata,
    SupportsMetrics,
    SupportsOptimize,
    SupportsRead,
    SupportsReplace,
    SupportsRequestCounts,
    SupportsSelection,
    SupportsStorageCheck,
    SupportsWorkerLimit,
    SupportsWorkers,
    UsesStdout,
    supports,
)
from ctingest._plugin.command import Command, Context, Report
from ctingest._plugin.hookspecs import hookimpl
from ctingest._plugin.manager import Plugins
from ctingest._plugin.protocols import (
    PARTITION_BY,
    Batch,
    Connection,
    Deliver,
    Driver,
    Executor,
    Filter,
    HeadTime,
    Link,
    Merged,
    Merger,
    MetadataStore,
    Metric,
    Missing,
    Planner,
    Route,
    Sink,
    Source,
    TwoPhaseSink,
    Writer,
)
from ctingest.client import Client

# Earlier names, which keep working.
Final, Notes, discreet = FatalError, MetadataStore, redact

__all__ = [
    "PARTITION_BY",
    "Backoff",
    "Batch",
    "Client",
    "Command",
    "Connection",
    "Context",
    "Deliver",
    "Driver",
    "Error",
    "Executor",
    "FatalError",
    "Filter",
    "Final",
    "HeadTime",
    "Link",
    "Merged",
    "Merger",
    "MetadataStore",
    "Metric",
    "Missing",
    "Notes",
    "Option",
    "Planner",
    "Plugins",
    "Progress",
    "Report",
    "Retryable",
    "Route",
    "Settings",
    "Sink",
    "Source",
    "Span",
    "SupportsAnswer",
    "SupportsCatchUp",
    "SupportsClose",
    "SupportsCoverage",
    "SupportsCoverageInterval",
    "SupportsDeferredRead",
    "SupportsDisplayName",
    "SupportsExists",
    "SupportsFind",
    "SupportsHeadTime",
    "SupportsHear",
    "SupportsIdentity",
    "SupportsIndexAt",
    "SupportsIsEmpty",
    "SupportsMetadata",
    "SupportsMetrics",
    "SupportsOptimize",
    "SupportsRead",
    "SupportsReplace",
    "SupportsRequestCounts",
    "SupportsSelection",
    "SupportsStorageCheck",
    "SupportsWorkerLimit",
    "SupportsWorkers",
    "TwoPhaseSink",
    "UsageError",
    "UsesStdout",
    "Writer",
    "__version__",
    "canonical_url",
    "columns",
    "counted",
    "discreet",
    "first_error",
    "hookimpl",
    "main",
    "read_text",
    "redact",
    "state_filters",
    "supports",
    "wrap",
]
