"""The optional members of sinks, sources and connections, one protocol for each feature.

They are structural: an object has a capability if it has the methods, and need not inherit.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, TypeVar, runtime_checkable

if TYPE_CHECKING:
    from datetime import datetime
    from pathlib import Path

    import pyarrow as pa

    from ctingest._plugin.protocols import (
        Driver,
        HeadTime,
        MetadataStore,
        Source,
    )
    from ctingest.coverage import IndexSet

T = TypeVar("T")


def supports(value: object, capability: type[T]) -> TypeGuard[T]:
    """Whether an object has every method of a capability.

    Unlike `isinstance`, this follows `__getattr__`, and ignores an attribute that is not callable.
    """
    return all(callable(getattr(value, name, None)) for name in methods_of(capability))


def methods_of(capability: type) -> list[str]:
    members = vars(capability).items()
    return [name for name, member in members if inspect.isfunction(member) and name[0] != "_"]


@runtime_checkable
class SupportsClose(Protocol):
    """A sink that holds resources."""

    def close(self) -> None:
        """Called last, also after a failure. Its own failure is only a warning."""


@runtime_checkable
class SupportsCoverage(Protocol):
    """A sink that knows what it holds. For any other, the framework keeps a ledger."""

    def coverage(self) -> pa.Table:
        """The stored spans, as `source_url`, `start` and `stop`. They may overlap."""


@runtime_checkable
class SupportsIsEmpty(Protocol):
    """A sink with a ledger that can tell when it has lost all its rows."""

    def is_empty(self) -> bool:
        """If true, the ledger is reset and all rows are sent again."""


@runtime_checkable
class SupportsExists(Protocol):
    """A sink that can tell an empty destination from one that is not there."""

    def exists(self) -> bool:
        """Called after `coverage`. Without this method, a sink exists if it has any coverage."""


@runtime_checkable
class SupportsIdentity(Protocol):
    """A sink whose ledger is found from any working folder, however its URL is written."""

    def identity(self) -> str | Path:
        """What identifies the destination: the path of a local file, or else any text.

        The ledger is kept beside that file, or else under `$XDG_STATE_HOME`. Only a hash is stored.
        """


@runtime_checkable
class SupportsDisplayName(Protocol):
    """A sink whose URL has a secret other than a password, such as a token in its path."""

    def display_name(self) -> str:
        """What messages show in place of the URL. They mask the long parts that it leaves out."""


@runtime_checkable
class SupportsCoverageInterval(Protocol):
    """A sink whose `coverage` is costly."""

    def coverage_interval(self) -> float:
        """The seconds between the calls by which `follow` sees others' changes. By default, 60."""


@runtime_checkable
class UsesStdout(Protocol):
    """A sink that writes to standard output."""

    @property
    def uses_stdout(self) -> bool:
        """If true, it has no ledger by default, `--json` is refused, and a closed pipe exits 0."""


@runtime_checkable
class SupportsMetadata(Protocol):
    """A sink with its own place for metadata. For any other, it is kept beside the ledger."""

    def notes(self) -> MetadataStore:
        """The store. It is pickled for workers."""


@runtime_checkable
class SupportsReplace(Protocol):
    """A sink that replaces its own rows when a table has replaced them."""

    def replace(self, keys: Mapping[str, IndexSet], receipts: Sequence[Any], /) -> None:
        """In one commit, delete the rows with these keys and publish the receipts.

        For a plain sink, each receipt is a batch.
        """


@runtime_checkable
class SupportsColumnSets(Protocol):
    """A source with names for some choices of columns."""

    def column_sets(self) -> Mapping[str, Sequence[str]]:
        """The columns of each set that `--columns` takes, besides `all`."""


@runtime_checkable
class SupportsColumnChoice(Protocol):
    """A source that computes only the columns that are needed."""

    def with_columns(self, names: Sequence[str], /) -> Source:
        """A source of the same class, whose `schema` has those of the names that it can deliver.

        They may include derived columns, if its own plugin offers them.
        """


@runtime_checkable
class SupportsRowSize(Protocol):
    """A source that can estimate the size of a new table."""

    def bytes_per_row(self, columns: Sequence[str], /) -> float:
        """What a row with these columns usually takes in compressed Parquet."""


@runtime_checkable
class SupportsSelection(Protocol):
    """A source with its own options for selecting logs."""

    def selection(self) -> Sequence[str]:
        """Their values. Two followers can share a sink if these, or their `--log`, differ."""


@runtime_checkable
class SupportsIndexAt(Protocol):
    """A connection that can serve `--since`."""

    async def index_at(self, log: str, time: datetime, /) -> int:
        """An index below which every entry is older than `time`."""


@runtime_checkable
class SupportsMergeDelay(Protocol):
    """A connection that tells `--keep` how far a log's timestamps can be out of order."""

    async def merge_delay_of(self, log: str, /) -> float:
        """In seconds, with no request to the log. Without this method, it is a day."""


@runtime_checkable
class SupportsHeadTime(Protocol):
    """A connection that lets `follow` notice a log that has stopped signing heads."""

    def head_time(self, log: str, /) -> HeadTime | None:
        """As of the last `size`, or None if it is not known. It makes no request."""


@runtime_checkable
class SupportsHeads(Protocol):
    """A connection that stores heads, so that two histories of a log are never mixed."""

    async def stored_head_size(self, log: str, store: MetadataStore, /) -> int | None:
        """The size of the largest head in a store, or None if it has none."""

    async def compare_heads(
        self, log: str, ours: MetadataStore, theirs: MetadataStore, stop: int, /
    ) -> bool | None:
        """Whether two stores' heads agree on the entries below `stop`, or None if one has none.

        It asks the log only if they do not settle that, and raises `Error` if the log does not.
        """

    async def final_size(self, log: str, /) -> int | None:
        """The size of a log that is known to take no more entries. It does not ask the log."""


@runtime_checkable
class SupportsRequestCounts(Protocol):
    """A connection whose requests appear in the metrics."""

    def requests(self) -> Mapping[tuple[str, str], int]:
        """The number of requests for each `(log, outcome)`. Called on another thread."""


@runtime_checkable
class SupportsWorkers(Protocol):
    """A connection whose workers share state about a log, such as its signed head."""

    def max_workers(self, log: str, /) -> float:
        """On the driver: how many workers a log can use, which may be infinite."""

    async def worker_state(self, log: str, /) -> object:
        """On the driver: the state that each worker needs. It is pickled."""

    def join(self, log: str, state: Any, driver: Driver, /) -> None:
        """On a worker, before any task: receive that state, and a way to reach the driver."""

    def share(self, log: str, fraction: float, /) -> None:
        """On a worker: its share of the log's connections, each time that the share changes."""

    def receive(self, log: str, message: Any, /) -> None:
        """On the driver: take one message from `Driver.tell`."""

    async def answer(self, log: str, question: Any, /) -> object:
        """On the driver: answer one question from `Driver.ask`. The result is pickled."""
