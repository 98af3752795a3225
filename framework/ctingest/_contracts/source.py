"""A source: where entries come from. `optional` and `hints` have its other members."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ctingest._base.spans import Span

if TYPE_CHECKING:
    import pyarrow as pa

    from ctingest._contracts.metadata import MetadataStore

PARTITION_BY = b"ctingest.partition_by"
"""The key, in the metadata of a source's schema, that names a string column to partition by."""
CLUSTER_BY = b"ctingest.cluster_by"
"""The key that names text columns, with commas between them, which tell that rows are alike.

Rows with the same value in the first of them that a table has are stored next to each other.
"""
CLUSTER_TIME = b"ctingest.cluster_time"
"""The key that names a timestamp column, by which those groups of rows are put in order."""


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


Deliver = Callable[[Batch | Missing], Awaitable[None]]
"""The async function to which a source passes each `Batch` and each `Missing`."""


@dataclass(frozen=True)
class HeadTime:
    """How fresh a log's head is."""

    signed_at: float
    """The Unix time at which the log signed its newest head."""
    max_age: float | None
    """How many seconds the log may take to sign another, or None if there is no known limit."""


@dataclass(frozen=True)
class Growth:
    """How fast a log grows."""

    entries_per_day: float
    """At the rate of about the last day."""
    bytes_per_entry: float | None = None
    """What downloading an entry takes, if that is known."""
