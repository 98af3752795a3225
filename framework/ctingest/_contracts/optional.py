"""The optional members of sinks, sources and connections, one protocol for each feature.

They are structural: an object has a capability if it has the methods, and need not inherit.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, TypeVar, runtime_checkable

if TYPE_CHECKING:
    from datetime import datetime

    import pyarrow as pa

    from ctingest._contracts.executor import Driver
    from ctingest._contracts.metadata import MetadataStore
    from ctingest._contracts.source import Growth, Source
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

    def is_empty(self) -> bool | None:
        """If true, the ledger is reset and all rows are sent again. None means not known."""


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
class SupportsColumnChoice(Protocol):
    """A source that computes only the columns that are needed."""

    def with_columns(self, names: Sequence[str], /) -> Source:
        """A source of the same class, whose `schema` has those of the names that it can deliver.

        They may include derived columns, if its own plugin offers them.
        """


@runtime_checkable
class SupportsIndexAt(Protocol):
    """A connection that can serve `--since`."""

    async def index_at(self, log: str, time: datetime, /) -> int:
        """An index below which every entry is older than `time`."""


@runtime_checkable
class SupportsGrowth(Protocol):
    """A connection for whose logs `doctor` and `follow` can give an estimate."""

    async def growth(self, log: str, /) -> Growth:
        """Called after `size`. It should make only a few requests."""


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
