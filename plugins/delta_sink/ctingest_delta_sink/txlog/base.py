"""A table's history: its versions, and the files of each. `_delta_log` keeps one, or a catalog."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
from deltalake import Schema
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from ctingest import Error, FatalError, Metric
from ctingest_delta_sink.schema import differences
from ctingest_delta_sink.storage.base import Store

FORMAT, FORMAT_PROPERTY = "1", "ctingest.format"
# What deltalake and pyarrow raise over bad storage or bad bytes.
FAILURES = (DeltaError, OSError, pa.ArrowException, ValueError, KeyError)

Action = AddAction | RemoveAction


@dataclass(frozen=True)
class TableMetadata:
    id: str
    version: int
    schema: pa.Schema
    properties: Mapping[str, str]


@dataclass(frozen=True)
class Added:
    """What the history says of a file. `url` is the least `source_url` in its statistics."""

    size: int
    partition: Mapping[str, str | None]
    rows: int
    url: str | None


Changes = dict[str, Added | None]
"""For each path, what it now is. None means removed."""


class TransactionLog(Protocol):
    """Use it from one thread at a time, but for `metrics`. Failures are `Error`."""

    header: TableMetadata | None
    """The version in hand, if there is a table."""
    spans_tables: bool
    """Whether one commit can change several tables."""
    lost_file_remedy: str
    """How a user makes the table do without a data file that is lost."""

    def open(self) -> None:
        """Read the latest version's header."""

    def listing(self) -> Changes:
        """The files of the version in hand."""

    def advance(self) -> Changes | None:
        """Move to the latest version by reading the new commits alone. None means: `open` again."""

    def begin_write(self) -> None:
        """Get ready to change the table, or refuse. The caller holds a lock on it."""

    def catch_up(self) -> None:
        """With nothing to write, refuse as `begin_write` would, or finish what other commands left."""

    def create(self, schema: pa.Schema, properties: Mapping[str, str]) -> None:
        """Make version 0. It may fail only because another process got there first."""

    def commit(self, actions: Mapping["TransactionLog", Sequence[Action]]) -> bool:
        """Commit durably, on the version in hand of this table and of any others.

        False means that a table has moved on. After `Error` the commit may still have landed, but
        not after `NotCommitted`.
        """

    def sync(self, versions: range) -> None:
        """Make durable the commits that others made."""

    def checkpoint(self) -> None:
        """Spare readers the commits so far, if checkpoints do not come by themselves."""

    def wait_for_mirror(self) -> bool:
        """Wait a little for other readers to see our commits. If they do not, delete nothing."""

    def removed_since(self, moment: float) -> dict[str, float]:
        """When readers learned of each removal from that moment on. Infinity if they have not."""

    def expire(self, moment: float) -> None:
        """Forget what no version from that moment on needs."""

    def erase(self) -> None:
        """End the table in one step."""

    def finish_erasing(self) -> None:
        """Clear up after an `erase` that was cut short."""

    def metrics(self) -> Iterable[Metric]: ...

    def close(self) -> None:
        """Let go of connections and threads. It can be used again afterwards."""


class Catalog(Protocol):
    """Keeps transaction logs outside the tables. Offer one from the hook `ctingest_catalog`."""

    def transaction_log(self, store: Store, source_schema: pa.Schema) -> TransactionLog:
        """The log of the table in `store`, which need not exist yet. Nothing is read."""


class NotCommitted(Error):
    """A commit failed, and is known never to land."""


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
    if found := differences(schema, partitions, source):
        raise FatalError(
            f"the table {store} has another schema: {', '.join(found)}; use a new table"
        )
    if properties.get(FORMAT_PROPERTY, FORMAT) != FORMAT:
        raise FatalError(f"the table {store} is from a newer release; upgrade ctingest")


def changes_of(actions: Sequence[Mapping[str, Any]]) -> Changes:
    """What one commit does, from its actions as Delta spells them."""
    changes: Changes = {unquote(a["remove"]["path"]): None for a in actions if "remove" in a}
    for add in (action["add"] for action in actions if "add" in action):
        statistics = json.loads(add.get("stats") or "{}")
        url = (statistics.get("minValues") or {}).get("source_url")
        rows = statistics.get("numRecords", -1)
        changes[unquote(add["path"])] = Added(add["size"], add["partitionValues"], rows, url)
    return changes
