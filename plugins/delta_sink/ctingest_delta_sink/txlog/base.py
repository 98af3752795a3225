"""The protocol for a table's transaction log, which `_delta_log` or a catalog keeps."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from deltalake import Schema
from deltalake.exceptions import DeltaError

from ctingest import Error, FatalError, Metric, Plugins, Settings
from ctingest_delta_sink.schema import differences
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.txlog.actions import Action, Changes

FORMAT = "1"
"""The version of the format of a new table."""
KEEPING_FORMAT = "2"
"""The version of a table that has been given `--keep`."""
FORMAT_PROPERTY = "ctingest.format"
"""The table property that holds that version."""
# What deltalake and pyarrow raise for failed storage or damaged files.
FAILURES = (DeltaError, OSError, pa.ArrowException, ValueError, KeyError)


@dataclass(frozen=True)
class TableMetadata:
    """A table's id, schema and properties at one version."""

    id: str
    """Unique to the table, wherever it moves."""
    version: int
    """The number of the commit, from 0."""
    schema: pa.Schema
    """The columns, as the table stores them."""
    properties: Mapping[str, str]
    """Delta's table properties."""


class TransactionLog(Protocol):
    """A table's versions. Only `metrics` is thread-safe. Every failure is an `Error`."""

    header: TableMetadata | None
    """The version that is loaded, or None if there is no table."""
    spans_tables: bool
    """Whether one commit can change several tables."""
    lost_file_remedy: str
    """How a user removes a lost data file from the table."""

    def open(self) -> None:
        """Load the latest version's `header`."""

    def open_version(self, version: int) -> None:
        """Load an earlier version's `header`, after `open`."""

    def listing(self) -> Changes:
        """The files of the loaded version."""

    def advance(self) -> Changes | None:
        """Load the latest version by reading only new commits, or return None to ask for `open`."""

    def bookmark(self) -> str | None:
        """Text that identifies the loaded version and its history, or None if there is none."""

    def resume(self, bookmark: str) -> bool:
        """Load the version of a bookmark, without reading its files. False if it is not ours.

        The bookmark may be any process's, and may be of another table or another kind of log.
        """

    def begin_write(self) -> None:
        """Prepare to change the table, or refuse. The caller holds a lock on it."""

    def catch_up(self) -> None:
        """With nothing to write: refuse like `begin_write`, or finish other commands' work."""

    def create(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        """Commit version 0. A failure may only mean that another process did so first."""

    def commit(self, actions: Mapping["TransactionLog", Sequence[Action]]) -> bool:
        """Commit durably, on the loaded version of this table and of any others.

        Returns False if a table has a newer version. After `Error` the commit may still have
        succeeded, but not after `NotCommitted`.
        """

    def sync(self, versions: range) -> None:
        """Make durable the commits that other code made."""

    def checkpoint(self) -> None:
        """Write a checkpoint, unless they are written automatically."""

    def wait_for_mirror(self) -> bool:
        """Wait briefly until other readers see our commits. If False, no file may be deleted."""

    def removals(self, since: float, until: float) -> Iterable[tuple[str, float]]:
        """The removals that readers saw between two Unix times, and when. Infinity if not yet."""

    def expire(self, moment: float) -> None:
        """Delete the history that no version since a Unix time needs."""

    def erase(self) -> None:
        """Delete the log, atomically."""

    def finish_erasing(self) -> None:
        """Finish an `erase` that was interrupted."""

    def metrics(self) -> Iterable[Metric]:
        """Metrics for `follow` to serve."""

    def close(self) -> None:
        """Release connections and threads. It can be used again afterwards."""


class SupportsCommitFiles(Protocol):
    """A `TransactionLog` whose `_delta_log` may be behind it."""

    def commit_file(self, version: int) -> bytes | None:
        """What `_delta_log` has or will have for a version, or None if it no longer knows."""


class Catalog(Protocol):
    """Keeps transaction logs outside the tables. Offer one from the hook `ctingest_catalog`."""

    def transaction_log(self, store: Store, source_schema: pa.Schema) -> TransactionLog:
        """The log of the table in `store`, which need not exist yet. Nothing is read."""


class NotCommitted(Error):
    """A commit failed, and is known not to have taken effect."""


def short_message(error: BaseException) -> str:
    """A library's message, without the Rust backtrace, colours, or the body of an S3 error."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split("\n   0:")[0]
    text = re.sub(r"<\?xml.*?<Code>(\w+)</Code>.*", r"\1", text, flags=re.DOTALL)
    return " ".join(text.split())[:300] or type(error).__name__


def require_fit(
    store: Store,
    source: pa.Schema,
    schema: Schema,
    partitions: Sequence[str],
    properties: Mapping[str, str],
) -> None:
    """Raise unless the table can hold the source's rows, in a format that this release reads."""
    if found := differences(schema, partitions, source):
        raise FatalError(
            f"the table {store} has another schema: {', '.join(found)}", remedy="use a new table"
        )
    if properties.get(FORMAT_PROPERTY, FORMAT) not in (FORMAT, KEEPING_FORMAT):
        raise FatalError(f"the table {store} is from a newer release", remedy="upgrade ctingest")


def find_catalog(plugins: Plugins, settings: Settings) -> Catalog | None:
    """The catalog that a plugin offers, if any does."""
    offer = plugins.offer("catalog", settings=settings)
    if offer and not hasattr(offer.value, "transaction_log"):
        raise offer.guard.wrong_result("ctingest_catalog", offer.value, "a seam.Catalog")
    return offer.value if offer else None
