"""Keep a complete copy of append-only logs, through plugins.

These names, and those of the modules `coverage`, `disk`, `jobs`, `monitoring`, `testing`,
`values` and `worker`, are the public API. Importing this module loads no heavy library.
"""

from ctingest._base.console import Progress, columns, counted, redact
from ctingest._base.errors import Error, FatalError, Retryable, UsageError
from ctingest._base.spans import Span, canonical_url
from ctingest._base.textfile import read_text
from ctingest._base.version import __version__
from ctingest._cli.main import main
from ctingest._config.settings import Option, Settings
from ctingest._plugin.command import Command, Context, Report
from ctingest._plugin.hookspecs import hookimpl
from ctingest._plugin.protocols import (
    PARTITION_BY,
    Batch,
    Connection,
    Deliver,
    Driver,
    Executor,
    Filter,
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

# Earlier names, which keep working.
Final, Notes, discreet = FatalError, MetadataStore, redact

__all__ = [
    "PARTITION_BY",
    "Batch",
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
    "Link",
    "Merged",
    "Merger",
    "MetadataStore",
    "Metric",
    "Missing",
    "Notes",
    "Option",
    "Planner",
    "Progress",
    "Report",
    "Retryable",
    "Route",
    "Settings",
    "Sink",
    "Source",
    "Span",
    "TwoPhaseSink",
    "UsageError",
    "Writer",
    "__version__",
    "canonical_url",
    "columns",
    "counted",
    "discreet",
    "hookimpl",
    "main",
    "read_text",
    "redact",
]
