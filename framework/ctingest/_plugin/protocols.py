"""What plugins hand to the core: a source, a gap planner, sinks, a merger and an executor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ctingest._base.spans import Span

if TYPE_CHECKING:
    import pyarrow as pa

    from ctingest._base.console import Progress

PARTITION_BY = b"ctingest.partition_by"
"""The key, in the metadata of a source's schema, that names a string column to partition by."""


@dataclass(frozen=True)
class Batch:
    """Rows of one log, in the source's schema. Strings other than the key may be dictionaries."""

    rows: pa.Table
    unparsed: int = 0
    verified: int = 0


@dataclass(frozen=True, order=True)
class Missing:
    """A span that could not be had, and why."""

    span: Span
    reason: str


Deliver = Callable[[Batch | Missing], Awaitable[None]]


@dataclass(frozen=True)
class Metric:
    """One sample, shown as `ctingest_NAME`. It is of a counter if the name ends in `_total`."""

    name: str
    help: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


class MetadataStore(Protocol):
    """Small files that a source keeps beside its rows. Blocking code, for any thread.

    A name is `FOLDER/FILE`. A merge carries `heads`, `evidence` and `following` over to main.
    """

    def read(self, prefix: str) -> dict[str, bytes]:
        """The notes whose names begin so, from main and from staging."""

    def write(self, name: str, data: bytes) -> None:
        """Store a note, whole or not at all, durably."""

    def delete(self, name: str) -> None: ...

    def lock(self, name: str) -> AbstractContextManager[bool]:
        """Hold a lock alone, if nobody has it. It does not outlive its process for long."""

    def is_locked(self, name: str) -> bool: ...

    def locate(self, name: str) -> str:
        """Where a user would find the note."""


class Source(Protocol):
    """Where entries come from. It holds settings alone, so that it can be pickled for a worker."""

    @property
    def schema(self) -> pa.Schema:
        """The columns of its rows, with `source_url` (string) and `cert_index` (int64)."""

    def log_url(self, text: str) -> str:
        """The `source_url` for a key of the state file, or a `UsageError`."""

    def connect(self, notes: MetadataStore) -> AbstractAsyncContextManager[Connection]:
        """Set up what a process needs to fetch. No request is made yet."""


class Connection(Protocol):
    """A source at work in one process. Calls overlap, for one log and for many.

    For `--since` it also needs `async index_at(log, time)`: an index below which all is older.
    With `requests()`, a count for each `(log, outcome)`, its requests are in the metrics.

    For workers to act as one towards a log, it needs these too:

    - `most_workers(log)`, on the driver: how many are of any use.
    - `async brief(log)`, on the driver: what each needs to know, to be pickled.
    - `join(log, briefing, driver)`, on a worker, before any work. See `Driver`.
    - `hear(log, news)` and `async answer(log, question)`, on the driver, if workers use that.
    - `share(log, fraction)`, on a worker, each time that another takes up the log or leaves it.
    """

    async def select(self, named: Sequence[str]) -> Sequence[str]:
        """The `source_url` of each log that `--log` names, or the source's own options choose."""

    async def size(self, log: str) -> int:
        """How many entries the log has now. Runs on the driver; the source does the retrying."""

    async def fetch(self, spans: Sequence[Span], deliver: Deliver) -> None:
        """Deliver each entry of some sorted spans of one log, once, in batches of any order.

        Runs on a worker. The source does the retrying: it delivers `Missing` for a span that it
        gives up, and raises `Error` to give up the whole log. `deliver` blocks while the sink is
        behind. Once cancelled, the source may still deliver what it holds, under a shield.
        """


class Driver(Protocol):
    """A worker's line to the driver's connection, about one log. What crosses it is pickled."""

    def tell(self, news: object) -> None:
        """Have its `hear` called, before anything that is asked later."""

    async def ask(self, question: object) -> Any:
        """The result of its `answer`."""


class Planner(Protocol):
    def plan(self, wanted: Sequence[Span], coverage: Sequence[pa.Table]) -> pa.Table:
        """The parts of `wanted` (one span for each log) that none of the tables covers.

        Runs on the driver. Coverage and result have the columns `source_url`, `start` and `stop`.
        """


class Filter(Protocol):
    """Chooses the rows that a sink receives. Runs on a worker."""

    @property
    def key(self) -> str:
        """The same for two filters just if they choose the same rows. Progress is kept by it."""

    @property
    def column(self) -> str:
        """The one column that it looks at."""

    def __call__(self, rows: pa.Table) -> Any:
        """A boolean array, true for the rows to keep."""


class Sink(Protocol):
    """A plain sink: blocking code that lives on one thread of the driver.

    All else is optional:

    - `close()`.
    - `coverage()`: what it holds, as an Arrow table of `source_url`, `start` and `stop`. Without
      it, the core keeps a ledger.
    - `is_empty()`: if true, the ledger starts over.
    - `uses_stdout = True`: no ledger unless asked, and a closed pipe ends the run quietly.
    - `read(span, columns)`: yields the stored rows of a span, for `verify`.
    - `notes()`: its own place for the source's `MetadataStore`.
    - `catch_up()`: called in place of any write by a run that has nothing to fetch.
    - `metrics()`: yields `Metric`s of its own for `follow`, on another thread.
    """

    def write(self, batch: pa.Table) -> None:
        """Store the rows, durably, before returning. An exception is final unless `Retryable`."""


class Writer(Protocol):
    """The half of a two-phase sink that is pickled and sent to workers."""

    def write(self, batch: pa.Table) -> Any:
        """Put rows of one log where a commit can publish them, and return a small receipt.

        Runs on a worker, on several threads at once. The receipt may never be committed, and no
        call announces that.
        """


class TwoPhaseSink(Protocol):
    """A sink whose workers write and whose driver commits. Its optional methods are `Sink`'s.

    Some commands need more:

    - `replace(keys, receipts)`, for `verify --repair`: one commit that deletes the rows with those
      keys (an `IndexSet` for each log) and publishes the receipts.
    - `optimize(progress, checkpoint, retention, lazily)`, for `optimize` and `follow`. It runs on
      a thread beside the commits.
    - `find(filter, columns, may_hold, progress)`, for `search`: yields the rows that are kept.
    """

    def writer(self) -> Writer:
        """Get ready to be written. Runs on the driver, and only if there is something to write."""

    def commit(self, receipts: Sequence[Any]) -> int:
        """Publish the receipts' rows, durably, and say how many were new.

        Runs on the driver. After `Retryable` it is called again with the same receipts.
        """


@dataclass(frozen=True)
class Route:
    """The URLs of the sinks that a command works on. With `staging`, rows are written there."""

    main: str
    staging: str | None = None
    main_is_named: bool = True


@dataclass(frozen=True)
class Merged:
    inserted: int = 0
    skipped: int = 0


class Merger(Protocol):
    """Moves rows from a staging sink to a main one. Blocking code that runs on the driver."""

    def pair(self) -> Route:
        """The route to use, which staging may decide, or a `UsageError` for an unsafe pair.

        Called first, by every command that has a staging path. It changes nothing.
        """

    def merge(self, progress: Progress, checkpoint: Callable[[], None]) -> Merged:
        """Give main each staged key that it lacks, once; then take the merged rows from staging.

        `checkpoint` raises once the user has interrupted. Call it wherever stopping is safe.
        """


class Link(Protocol):
    """One end of a line between the driver and a worker. Blocking code.

    One thread sends and another receives. Either raises `EOFError` once the line has ended.
    """

    name: str
    """The other end, for messages."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes: ...

    def close(self) -> None:
        """End the line, for both ends. Called on a third thread."""


class Executor(Protocol):
    """Where workers run. Blocking code, for any thread of the driver."""

    is_local: bool
    """If so, workers see the driver's files, and the driver does a job that is worth but one."""

    def workers_for(self, entries: int) -> int:
        """How many a job of this size is worth."""

    def start(self) -> Link | None:
        """Have a worker run `ctingest.worker.serve` on a new link. None if none is free just now.

        It is called again for each worker that dies.
        """

    def close(self) -> None: ...
