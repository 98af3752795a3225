"""What the methods of `Client` return. The attributes are the keys of the commands' JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ctingest._base.spans import Span
from ctingest._base.text import wrap
from ctingest._contracts.consumer import Check
from ctingest._plugin.manager import Plugin

__all__ = [
    "DiskChoice",
    "DoctorResult",
    "ExportResult",
    "FollowResult",
    "GapsResult",
    "LogEstimate",
    "LogRange",
    "LogStatus",
    "MissingSpan",
    "OptimizeResult",
    "Plugin",
    "PluginsResult",
    "ReplicaStatus",
    "ReplicasResult",
    "RunResult",
    "StatusResult",
]


@dataclass(frozen=True)
class LogRange:
    """The range of one log that a command checked."""

    source_url: str
    """The log."""
    start: int
    """The first index."""
    stop: int
    """One past the last index."""
    ceiling: str | None
    """What set `stop`."""
    error: str | None
    """Why the log could not be contacted."""
    missing_above: int = 0
    """Entries that are missing between a live service's ceiling and the highest stored index."""
    floor: int = 0
    """Where the log's kept range starts. `--keep` has given up the entries below it."""


@dataclass(frozen=True)
class MissingSpan:
    """Entries that were planned, and not stored."""

    source_url: str
    """The log."""
    start: int
    """The first index."""
    stop: int
    """One past the last index."""
    reason: str
    """Why they were not stored."""


@dataclass(frozen=True)
class ExportResult:
    """The result of `export`."""

    planned: int
    """Entries that the sink lacked."""
    written: int
    """Rows that it added. A filter, or another writer, can make them fewer than `planned`."""
    unparsed: int
    """Entries that could not be parsed, and were stored raw."""
    verified: int
    """Entries that were proved against a signed head."""
    missing: list[MissingSpan]
    """What it still lacks."""
    filters: dict[str, object]
    """The settings that narrowed what the sink received, from any source."""


@dataclass(frozen=True)
class RunResult(ExportResult):
    """The result of `run`: the attributes of `ExportResult`, and two more."""

    incomplete: int
    """Rows of these logs that still lack details, such as an issuer's."""
    logs: list[LogRange]
    """The range that was checked in each log."""


@dataclass(frozen=True)
class GapsResult:
    """The result of `gaps`."""

    entries: int
    """How many entries are missing."""
    gaps: list[Span]
    """The missing spans, sorted."""
    logs: list[LogRange]
    """The range that was checked in each log."""
    filters: dict[str, object]
    """A sink's filters, and any range that a variable or the config file set."""
    incomplete: int = 0
    """Rows that `run` would fetch again, since they lack details such as an issuer's."""


@dataclass(frozen=True)
class FollowResult:
    """The result of `follow`."""

    written: int
    """Rows that the sink added."""
    commits: int
    """The number of commits."""
    incomplete: int
    """Rows that were stored without details that could not be fetched."""


@dataclass(frozen=True)
class LogStatus:
    """How much of one log is stored."""

    source_url: str
    """The log."""
    tree_size: int | None
    """How many entries the log has, if it could be contacted."""
    start: int
    """The lowest stored index."""
    stop: int
    """One past the highest stored index."""
    stored: int
    """How many entries are stored."""
    missing: int
    """Entries that are not stored, from `start`, or from `floor` if there is one, to `stop`."""
    lag: int | None
    """Entries of the log from `stop` on."""
    error: str | None
    """Why the log could not be contacted."""
    floor: int = 0
    """Where the log's kept range starts. `--keep` has given up the entries below it."""
    head_time: float | None = None
    """The Unix time at which the log signed its head, if that is known."""
    daily: dict[str, int] | None = None
    """With `daily`, the stored entries for each date of logging, in order."""
    incomplete: int = 0
    """Rows that lack details such as an issuer's, and are yet to be fetched again."""
    is_closed: bool = False
    """Whether it is offline for good, and nothing more is due from it. `tree_size` is its last."""


@dataclass(frozen=True)
class ReplicaStatus:
    """A replica, as its last record in the table has it."""

    url: str
    """Its URL, with secrets masked."""
    lag: int
    """Rows of the table that it lacks."""
    error: str | None
    """Why the last attempt to feed it failed."""

    def describe(self) -> Iterator[str]:
        """Its lines for people."""
        yield from wrap(["replica", f"{self.url}:", f"lag {self.lag:,}"])
        if self.error:
            yield from wrap(self.error.split(), indent="  ")


@dataclass(frozen=True)
class ReplicasResult:
    """The result of `replicas`."""

    replicas: list[ReplicaStatus]
    """One item for each replica."""


@dataclass(frozen=True)
class StatusResult:
    """The result of `status`."""

    logs: list[LogStatus]
    """One item for each log."""
    columns: list[str] = field(default_factory=list)
    """The table's columns."""
    keep: float | None = None
    """The seconds for which the table keeps entries, or None for ever."""
    replicas: list[ReplicaStatus] = field(default_factory=list)
    """One item for each replica."""


@dataclass(frozen=True)
class LogEstimate:
    """What `doctor` has found of one log."""

    source_url: str
    """The log."""
    tree_size: int | None
    """How many entries it has, if it answered."""
    entries_per_day: int | None
    """How fast it grows, if that is known."""
    stored: int
    """How many of its entries are stored."""
    missing: int
    """Entries in gaps."""
    lag: int | None
    """Entries above the highest stored one, if it answered and has been started."""
    error: str | None
    """Why it could not be read."""


@dataclass(frozen=True)
class DiskChoice:
    """How one choice of columns would fit the disk."""

    columns: str | None
    """The name of the set, or None for columns that are no set."""
    bytes_per_day: int
    """What a day's rows take once they are compacted."""
    days_until_full: float | None
    """With the present `--keep`. None if the disk never fills."""
    longest_keep: float | None
    """The longest period that fits, in seconds, for logs that start at their heads, if any does."""


@dataclass(frozen=True)
class DoctorResult:
    """The result of `doctor`. An estimate is None if it cannot be made."""

    checks: list[Check]
    """What was checked."""
    entries_per_day: int | None
    """The growth of the logs that answered."""
    bytes_per_day: int | None
    """What a day's rows take once they are compacted, with their index."""
    download_bytes_per_day: int | None
    """What a day's entries take to download."""
    free_bytes: int | None
    """The free space of the table's disk."""
    days_until_full: float | None
    """How long that lasts. It is None too if the disk never fills."""
    choices: list[DiskChoice]
    """The columns that are chosen, and then each other set."""
    logs: list[LogEstimate]
    """One item for each log."""


@dataclass(frozen=True)
class OptimizeResult:
    """The result of `optimize`."""

    removed: int
    """Files that were replaced."""
    added: int
    """Files that replaced them."""
    repeats: int
    """Rows that were dropped because another row had their key."""
    vacuumed: int
    """Unused files that were deleted."""
    deleted: int = 0
    """Rows that `--keep` deleted, or in a dry run would delete."""
    given_up: list[Span] = field(default_factory=list)
    """For each log whose floor rose, the span from its earlier floor to its new one."""


@dataclass(frozen=True)
class PluginsResult:
    """The result of `plugins`."""

    plugins: list[Plugin]
    """Every plugin, including those that are off or broken."""
