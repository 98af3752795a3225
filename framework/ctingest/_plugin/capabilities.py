"""The optional members of sinks, sources and connections, one protocol for each feature.

They are structural: an object has a capability if it has the methods, and need not inherit.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, TypeVar, runtime_checkable

if TYPE_CHECKING:
    from datetime import datetime
    from pathlib import Path

    import pyarrow as pa

    from ctingest._base.progress import Progress
    from ctingest._base.spans import Span
    from ctingest._plugin.protocols import (
        Driver,
        Filter,
        Folder,
        HeadTime,
        KeepPolicy,
        MetadataStore,
        Metric,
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
class SupportsRead(Protocol):
    """A sink that `verify` and `export` can read."""

    def read(self, span: Span, columns: Sequence[str] | None, /) -> Iterable[pa.Table]:
        """The stored rows of a span, in any order, with the key and `columns` (None for all)."""


@runtime_checkable
class SupportsDeferredRead(Protocol):
    """A sink whose rows can be read by workers."""

    def defer_read(self, span: Span, columns: Sequence[str] | None, /) -> Iterable[pa.Table]:
        """Like `read`, but the result is small, is pickled, and reads when it is iterated."""


@runtime_checkable
class SupportsStorageCheck(Protocol):
    """A sink whose `coverage` relies on records of its files, without checking each."""

    def check_storage(self) -> None:
        """Raise if a file is lost or damaged. `verify` and `gaps --check` call it first."""


@runtime_checkable
class SupportsMetadata(Protocol):
    """A sink with its own place for metadata. For any other, it is kept beside the ledger."""

    def notes(self) -> MetadataStore:
        """The store. It is pickled for workers."""


@runtime_checkable
class SupportsCatchUp(Protocol):
    """A sink that may have work left over from an earlier run."""

    def catch_up(self) -> None:
        """Called by a run that has nothing to write."""


@runtime_checkable
class SupportsMetrics(Protocol):
    """A sink with metrics of its own, which `follow` serves."""

    def metrics(self) -> Iterable[Metric]:
        """The current values. Called on another thread."""


@runtime_checkable
class SupportsReplace(Protocol):
    """A sink whose rows `verify --repair` can replace, directly or as a replica."""

    def replace(self, keys: Mapping[str, IndexSet], receipts: Sequence[Any], /) -> None:
        """In one commit, delete the rows with these keys and publish the receipts.

        For a plain sink, each receipt is a batch.
        """


@runtime_checkable
class SupportsOptimize(Protocol):
    """A sink that `optimize` and `follow` can compact and vacuum."""

    def optimize(
        self,
        progress: Progress,
        check_cancelled: Callable[[], None],
        retention: float | None,
        incremental: bool,
        /,
    ) -> Mapping[str, int]:
        """Compact, and unless `retention` is None, delete files unused for that many seconds.

        Runs on its own thread, concurrently with commits. `follow` sets `incremental`, to ask for
        only the cheap work. Returns the counts `removed`, `added`, `repeats` and `vacuumed`.
        """


@runtime_checkable
class SupportsFind(Protocol):
    """A sink that `search` can search."""

    def find(
        self,
        row_filter: Filter,
        columns: Sequence[str],
        partition_filter: Callable[[Mapping[str, str | None]], bool],
        progress: Progress,
        /,
    ) -> Iterable[pa.Table]:
        """The rows that `row_filter` keeps. It may skip what `partition_filter` rejects."""


@runtime_checkable
class SupportsIndex(Protocol):
    """A sink that can have an index. It needs `read` too. All is as of the last `coverage`."""

    def folder(self, name: str, /) -> Folder:
        """A folder, beside the rows, for files that are derived from them."""

    def bookmark(self) -> str:
        """Text that identifies the current rows."""

    def unchanged_since(
        self, bookmark: str, keys: Mapping[str, IndexSet], /
    ) -> Mapping[str, IndexSet]:
        """Those of the keys whose rows are known to be as they were at the bookmark."""

    def distinct_keys(self) -> Mapping[str, IndexSet]:
        """The keys that are known to have exactly one row."""

    def take(
        self,
        keys: Mapping[str, IndexSet],
        columns: Sequence[str],
        partition_filter: Callable[[Mapping[str, str | None]], bool],
        /,
    ) -> Iterable[pa.Table]:
        """The rows with some scattered keys. It skips what `partition_filter` rejects."""

    def find_among(
        self,
        keys: Mapping[str, IndexSet],
        row_filter: Filter,
        columns: Sequence[str],
        partition_filter: Callable[[Mapping[str, str | None]], bool],
        progress: Progress,
        /,
    ) -> Iterable[pa.Table]:
        """Like `find`, but it may skip other keys, and the filter may have `input_columns`."""


@runtime_checkable
class SupportsScan(Protocol):
    """A sink that `sql` and `read` can read."""

    def scan(
        self,
        logs: Collection[str],
        columns: Sequence[str],
        partition_filter: Callable[[Mapping[str, str | None]], bool],
        progress: Progress,
        /,
    ) -> Iterable[pa.Table]:
        """The rows of some logs, or of all if none is named, as of the last `coverage`.

        The result is iterated any number of times, on any thread, and also after `close`.
        """


@runtime_checkable
class SupportsVersions(Protocol):
    """A sink that `--at-version` can read as it was."""

    def use_version(self, version: int, /) -> None:
        """From now on, report and read that version. Nothing is written afterwards."""


@runtime_checkable
class SupportsHistory(Protocol):
    """A sink that knows what each of its commits added. All is as of the last `coverage`."""

    def latest_version(self) -> tuple[str, int] | None:
        """The table's unique id and the number of its last commit, or None if there is no table."""

    def committed_at(self, version: int, /) -> float | None:
        """The Unix time of a commit, or None if it is no longer known."""

    def added_in(
        self, version: int, partition_filter: Callable[[Mapping[str, str | None]], bool], /
    ) -> Mapping[str, IndexSet] | None:
        """The keys that a commit added and did not remove, or None if that is no longer known.

        It skips what `partition_filter` rejects.
        """


@runtime_checkable
class SupportsPartitionCounts(Protocol):
    """A sink for which `status --daily` can count entries without reading them."""

    def partition_counts(self) -> Iterable[tuple[str, Mapping[str, str | None], int]]:
        """A log, a partition, and some entries of the log in it. The same pair may come again."""


@runtime_checkable
class SupportsStoredSchema(Protocol):
    """A sink whose columns are fixed when it is created."""

    def stored_schema(self) -> pa.Schema | None:
        """Its columns, or None if it is yet to be created. It is sent these, and not `schema`."""


@runtime_checkable
class SupportsKeep(Protocol):
    """A sink that can apply `--keep`. It needs `read` too, and stores no row below a floor."""

    def keep_policy(self) -> KeepPolicy:
        """As of the last `coverage`. A staging sink only holds floors for its merge to apply."""

    def change_keep_policy(
        self, old: KeepPolicy, new: KeepPolicy, below: Mapping[str, int], /
    ) -> int | None:
        """In one commit, record `new` and delete each log's rows below an index. Returns how many.

        If the policy is no longer `old`, it changes nothing and returns None.
        """

    def partitions_in(self, span: Span, /) -> Iterable[Mapping[str, str | None]]:
        """The partitions that have rows of a span. Their dates can save reading the rows."""

    def round_floor(self, log: str, index: int, /) -> int:
        """The index, or a lower one below which rows are much cheaper to delete."""


@runtime_checkable
class SupportsDiskSpace(Protocol):
    """A sink for which `run` estimates the space that it needs."""

    def stored_bytes_per_row(self) -> float | None:
        """As of the last `coverage`, or None if it has too few rows to tell."""

    def free_bytes(self) -> int | None:
        """None if there is no limit."""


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
