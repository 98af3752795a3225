"""A merger: it moves rows from a staging sink to a main one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ctingest._base.progress import Progress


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
