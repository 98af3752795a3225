"""A sink: where rows go. `optional` and `hints` have its other members."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow as pa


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
