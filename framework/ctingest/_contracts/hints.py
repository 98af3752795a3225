"""What a sink, a source or a connection may tell about itself. Each hint has a default.

Define any of a class's methods on your own. Inheriting from it only adds type checking.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ctingest._contracts.source import HeadTime

T = TypeVar("T")


def hints_of(value: object, defaults: type[T]) -> T:
    """An object's own hints, and the defaults for the rest."""
    hints = defaults()
    for name, default in vars(defaults).items():
        own = getattr(value, name, None)
        if not name.startswith("_") and own is not None and callable(own) == callable(default):
            setattr(hints, name, own)
    return hints


class SinkHints:
    """The hints of a sink."""

    uses_stdout: bool = False
    """If true, only `follow` gives it a ledger, `--json` is refused, and a closed pipe exits 0."""

    def exists(self) -> bool:
        """Whether its destination is there, though it has no rows. Called after `coverage`."""
        return False

    def identity(self) -> str | Path | None:
        """The path of a local file, or else any text, by which its ledger is found from anywhere.

        The ledger is kept beside that file, or else under `$XDG_STATE_HOME`. Only a hash is stored.
        """
        return None

    def display_name(self) -> str | None:
        """What messages show in place of its URL. They mask the long parts that it leaves out."""
        return None

    def stored_columns(self) -> Collection[str]:
        """The columns of its destination, if that exists and cannot take others.

        If they lack derived columns of a set that `--columns` names, the sink is closed, and is
        asked for again with a schema that leaves those out.
        """
        return ()

    def check_writable(self) -> None:
        """For `doctor`: raise if a write would fail. It must leave its destination as it is."""

    def coverage_interval(self) -> float:
        """The seconds between the calls of `coverage` by which `follow` sees others' changes."""
        return 60.0


class SourceHints:
    """The hints of a source."""

    time_column: str | None = None
    """The timestamp column that says when an entry was logged. `--keep` needs it.

    A string column with that name and the suffix `_date` has its date in UTC, as 2027-03-01.
    """

    def selection(self) -> Sequence[str]:
        """The values of its own options for selecting logs. `all` includes any other value.

        Two followers can share a sink if these, or their `--log`, differ.
        """
        return ()

    def column_sets(self) -> Mapping[str, Sequence[str]]:
        """The columns of each set that `--columns` takes, besides `all`.

        A set may gain derived columns. A table that lacks them still takes it, with a warning.
        """
        return {}

    def bytes_per_row(self, columns: Sequence[str], /) -> float | None:
        """What a row with these columns usually takes in compressed Parquet."""
        return None

    def bytes_per_shared_row(self, columns: Sequence[str], /) -> float | None:
        """The same after `optimize`, if many logs have copies of the same entries."""
        return None

    def identifying_columns(self) -> Sequence[str]:
        """The columns that `identify` can use. With none, tables without heads are not compared."""
        return ()

    def identify(self, row: Mapping[str, Any], /) -> object:
        """A value that differs between two entries, or None if another program wrote the row.

        The row has those of the `identifying_columns` that are stored.
        """
        return row


class ConnectionHints:
    """The hints of a connection. None of them makes a request."""

    async def merge_delay_of(self, log: str, /) -> float:
        """By how many seconds a log's timestamps can be out of order. By default, a day."""
        return 86_400.0

    async def names_of(self, logs: Collection[str], /) -> Mapping[str, str]:
        """The names that it knows of some logs, each given by its URL or by the source's own id."""
        return {}

    def head_time(self, log: str, /) -> HeadTime | None:
        """As of the last `size`. With it, `follow` notices a log that has stopped signing heads."""
        return None

    def requests(self) -> Mapping[tuple[str, str], int]:
        """The number of requests for each `(log, outcome)`. Called on another thread."""
        return {}
