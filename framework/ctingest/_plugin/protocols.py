"""What plugins implement, and the values that they exchange with the framework.

These are the required members. `capabilities` has the optional ones.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ctingest._base.spans import Span

if TYPE_CHECKING:
    import pyarrow as pa

    from ctingest._base.progress import Progress
    from ctingest.coverage import IndexSet

PARTITION_BY = b"ctingest.partition_by"
"""The key, in the metadata of a source's schema, that names a string column to partition by."""
DERIVED_BY = b"ctingest.derived_by"
"""The key, in the metadata of a derived column's field, that names its plugin."""


def is_added_column(field: pa.Field, source_schema: pa.Schema) -> bool:
    """Whether another program added this column to a table. A sink is not sent it."""
    is_derived = DERIVED_BY in (field.metadata or {})
    return bool(field.nullable) and not is_derived and field.name not in source_schema.names


@dataclass(frozen=True)
class DerivedColumn:
    """A column that is computed from others: when it is stored or sent, or else when it is read."""

    name: str
    """In lower case, with underscores between words."""
    type: pa.DataType
    """The type of its values."""
    needs: Sequence[str]
    """The columns that it is computed from, which may be derived too."""
    compute: Callable[[pa.Table], Any]
    """Given rows with those columns, returns an array or a list with a value for each row.

    It is pickled for workers, and runs on several threads at once.
    """
    uses: Sequence[str] = ()
    """More columns that `compute` is given, where the rows have them."""


@dataclass(frozen=True)
class Replica:
    """A sink that is kept up to date from the table."""

    url: str
    """Its URL, for which a plugin must offer a sink."""
    choices: Mapping[str, object] = field(default_factory=dict)
    """Its own `columns` and `match`, as in the config file. By default, it is sent everything."""


@dataclass(frozen=True)
class Floor:
    """Where the kept range of a log starts."""

    index: int
    """Every entry below it has been given up."""
    period: float
    """The `--keep`, in seconds, under which that happened."""


@dataclass(frozen=True)
class KeepPolicy:
    """What a table keeps."""

    period: float | None = None
    """For how many seconds after they were logged it keeps entries. None means for ever."""
    floors: Mapping[str, Floor] = field(default_factory=dict)
    """For each log that has one, its floor."""

    def floor_of(self, log: str) -> int:
        """The index of a log's floor, or 0."""
        return self.floors[log].index if log in self.floors else 0

    def count_missing(self, log: str, stored: IndexSet) -> int:
        """The entries that a log lacks, from its floor or else its first row to its last row."""
        start, stop = stored.bounds if stored else (0, 0)
        if start >= (floor := self.floor_of(log)):
            return max(stop - (floor or start), 0) - len(stored)
        return len(type(stored).spanning(floor, stop) - stored)

    def can_lower(self, floor: Floor) -> bool:
        """Whether the period has become longer since the floor was set."""
        return self.period is None or self.period > floor.period

    def lowered_to(self, floors: Mapping[str, Floor]) -> KeepPolicy:
        """The policy with each of these floors that is a log's first, or may lower its own."""
        changed = {
            log: floor
            for log, floor in floors.items()
            if not (own := self.floors.get(log))
            or (floor.index < own.index and self.can_lower(own))
        }
        return KeepPolicy(self.period, {**self.floors, **changed})


@dataclass(frozen=True)
class Batch:
    """Rows of one log, as a source delivers them."""

    rows: pa.Table
    """In the source's schema. String columns other than the key may be dictionary-encoded."""
    unparsed: int = 0
    """How many of the rows could not be parsed, and hold only raw data."""
    verified: int = 0
    """How many of the rows were proved against the log's signed head."""
    age: float = 0.0
    """Seconds for which the source has held the oldest row. They count towards its deadline."""
    incomplete: int = 0
    """How many of the rows lack details that could not be fetched, such as an issuer's."""
    to_refetch: Sequence[int] = ()
    """The indexes of those that a later fetch may complete. They count as outstanding work."""


@dataclass(frozen=True, order=True)
class Missing:
    """A span that could not be fetched."""

    span: Span
    """The entries."""
    reason: str
    """Why, in words for the user."""
    remedy: str = ""
    """What the user can do, if running the command again is not enough."""


@dataclass(frozen=True)
class HeadTime:
    """How fresh a log's head is."""

    signed_at: float
    """The Unix time at which the log signed its newest head."""
    max_age: float | None
    """How many seconds the log may take to sign another, or None if there is no known limit."""


Deliver = Callable[[Batch | Missing], Awaitable[None]]
"""The async function to which a source passes each `Batch` and each `Missing`."""


@dataclass(frozen=True)
class Metric:
    """One sample for Prometheus."""

    name: str
    """Served as `ctingest_NAME`. It is a counter if the name ends in `_total`, else a gauge."""
    help: str
    """One line that describes the metric."""
    value: float
    """The current value."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The same label names in every sample of one metric."""


class MetadataStore(Protocol):
    """Small files that are kept beside the rows, such as signed heads. Blocking and thread-safe.

    A name is `FOLDER/FILE`. A source keeps a log's heads in `heads`, and any evidence against it in
    `evidence`, under names that start with `ctingest.disk.short_hash` of the log's URL. A merge
    moves those to main, and `export` copies them.
    """

    def read(self, prefix: str) -> dict[str, bytes]:
        """The files whose names start with `prefix`, from main and from staging."""

    def write(self, name: str, data: bytes) -> None:
        """Store a file, atomically and durably."""

    def delete(self, name: str) -> None:
        """Delete a file, if it exists."""

    def lock(self, name: str) -> AbstractContextManager[bool]:
        """Try for an exclusive lock, and yield whether it is held. It ends with the process."""

    def is_locked(self, name: str) -> bool:
        """Whether any process holds the lock."""

    def locate(self, name: str) -> str:
        """The file's path or URL, for messages."""


class Folder(Protocol):
    """Files of any size that are kept beside the rows. Blocking and thread-safe."""

    def sizes(self) -> dict[str, int]:
        """The size of each file, by its name."""

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """A file, or a part of it. A failure is an `OSError`, such as `FileNotFoundError`."""

    def write(self, name: str, data: bytes) -> None:
        """Store a file, atomically and durably."""

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""

    def lock(self) -> AbstractContextManager[bool]:
        """Try for the folder's exclusive lock, and yield whether it is held."""


class Source(Protocol):
    """Where entries come from. It holds only settings, so that it can be pickled for workers."""

    @property
    def schema(self) -> pa.Schema:
        """The columns of its rows. They include `source_url` (string) and `cert_index` (int64)."""

    def log_url(self, text: str) -> str:
        """The `source_url` for a log as a user or a state file writes it, or a `UsageError`."""

    def connect(self, notes: MetadataStore) -> AbstractAsyncContextManager[Connection]:
        """Set up what one process needs for fetching. It makes no request yet."""


class Connection(Protocol):
    """A source in use by one process. Its methods are called concurrently."""

    async def select(self, named: Sequence[str]) -> Sequence[str]:
        """The `source_url` of each log that `--log` names, or that the source's options select."""

    async def size(self, log: str) -> int:
        """How many entries the log has now. Runs on the driver. The source does its own retries."""

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        """Deliver each entry of some sorted spans of one log once, in batches of any order.

        Runs on a worker. The source does its own retries: it delivers `Missing` to give up a span,
        and raises `Error` to give up the whole log. `deliver` blocks while the sink is behind.
        After cancellation the source may still deliver what it has, in a shielded scope.
        """


class Driver(Protocol):
    """How a worker's connection reaches the driver's, about one log. Messages are pickled."""

    def tell(self, news: object) -> None:
        """Call the driver's `receive`, without waiting. Messages arrive in order."""

    async def ask(self, question: object) -> Any:
        """Call the driver's `answer`, and return its result."""


class Planner(Protocol):
    """Finds gaps. Blocking code that runs on the driver."""

    def plan(self, wanted: Sequence[Span], coverage: Sequence[pa.Table]) -> pa.Table:
        """The parts of `wanted` (one span for each log) that no table in `coverage` covers.

        The tables and the result have the columns `source_url`, `start` and `stop`.
        """


class Filter(Protocol):
    """Chooses the rows that a sink receives. Runs on workers, so it is pickled."""

    @property
    def key(self) -> str:
        """Equal for two filters only if they choose the same rows. The ledger is kept by it."""

    @property
    def column(self) -> str:
        """The column that it reads. If it reads several, it also has `input_columns`."""

    def __call__(self, rows: pa.Table) -> Any:
        """A boolean array that is true for the rows to keep."""


def columns_read_by(row_filter: Filter) -> Sequence[str]:
    """A filter's `input_columns`, or else its one `column`."""
    return getattr(row_filter, "input_columns", None) or [row_filter.column]


class Sink(Protocol):
    """A plain sink: blocking code that is created, used and closed on one thread of the driver."""

    def write(self, batch: pa.Table) -> None:
        """Store the rows durably before returning. Only `Retryable` is retried."""


class Writer(Protocol):
    """The half of a two-phase sink that is pickled and sent to workers."""

    def write(self, batch: pa.Table) -> Any:
        """Put rows of one log where a commit can publish them, and return a small receipt.

        Runs on several threads at once. A receipt may never be committed, and no call reports that.
        """


class TwoPhaseSink(Protocol):
    """A sink whose rows are written by workers and committed by the driver."""

    def writer(self) -> Writer:
        """Prepare for writing. Runs on the driver, and only if there is something to write."""

    def commit(self, receipts: Sequence[Any]) -> int:
        """Publish the rows of the receipts durably, and return how many were new.

        Runs on the driver. After `Retryable`, it is called again with the same receipts.
        """


@dataclass(frozen=True)
class Route:
    """The sinks that a command uses."""

    main: str
    """The main sink's URL."""
    staging: str | None = None
    """If set, rows are written to this sink, and main only counts as coverage."""
    main_is_named: bool = True
    """False if `main` is only the default, so that a merger may choose another."""


@dataclass(frozen=True)
class Merged:
    """The result of a merge, in rows.

    The last three add up to `inserted`. They are None in a dry run, or if not reported.
    """

    inserted: int = 0
    """Added to main."""
    skipped: int = 0
    """Not added, because main or an earlier staged row had the key."""
    adopted: int | None = None
    """Added by linking or copying whole staged files."""
    merge_into: int | None = None
    """Added by MERGE INTO."""
    appended: int | None = None
    """Checked against main's keys, and written to new files."""


class Merger(Protocol):
    """Moves rows from a staging sink to a main one. Blocking code that runs on the driver."""

    def pair(self) -> Route:
        """The route to use, or a `UsageError` if the two sinks must not be used together.

        Every command with a staging sink calls it first. It changes nothing.
        """

    def merge(self, progress: Progress, checkpoint: Callable[[], None]) -> Merged:
        """Add to main each staged key that it lacks, then remove the merged rows from staging.

        `checkpoint` raises after an interrupt. Call it wherever the merge can stop safely.
        """


class Link(Protocol):
    """One end of a connection between the driver and a worker. Blocking code.

    One thread sends, and another receives. Both raise `EOFError` once the connection has ended.
    """

    name: str
    """The name of the other end, for messages."""

    def send(self, data: bytes) -> None:
        """Send one message."""

    def receive(self) -> bytes:
        """Wait for the next message."""

    def close(self) -> None:
        """End the connection for both ends. Called on a third thread."""


class Executor(Protocol):
    """Starts workers. Blocking code, called from any thread of the driver."""

    is_local: bool
    """Whether workers see the driver's files. If so, the driver does small jobs itself."""

    def workers_for(self, entries: int) -> int:
        """How many workers to use for this many entries."""

    def start(self) -> Link | None:
        """Have a worker run `ctingest.worker.serve` on a new link, or return None if none is free.

        It is called again to replace each worker that dies.
        """

    def close(self) -> None:
        """Release its resources. Called last."""
