"""A table: a sink that can be read. Search, the index, alerts and the feed need nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

    from ctingest._base.progress import Progress
    from ctingest._contracts.consumer import Metric
    from ctingest._contracts.metadata import Folder, MetadataStore
    from ctingest._contracts.sink import Filter, Writer
    from ctingest.coverage import IndexSet

Partition = Mapping[str, str | None]
"""The value of each column by which a table is partitioned. None stands for an unknown one."""


def any_partition(partition: Partition) -> bool:
    """The filter of partitions that accepts all."""
    return True


@dataclass(frozen=True)
class Bookmark:
    """One commit of one table. Progress that has one is never applied to another table."""

    table: str
    """The table's id, which its file-for-file copies share."""
    version: int
    """The commit's number."""
    digest: str = ""
    """Tells the commit from another with its number, as after a restore. If empty, any matches."""

    def __str__(self) -> str:
        return f"{self.version} {self.table} {self.digest}"

    @classmethod
    def parse(cls, text: str) -> Bookmark:
        """The reverse of `str`."""
        version, _, rest = text.partition(" ")
        table, _, digest = rest.rpartition(" ")
        return cls(table, int(version), digest)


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


class Changes(Protocol):
    """What some consecutive commits did to the rows. Compaction changes none."""

    def added(
        self, partitions: Callable[[Partition], bool] = any_partition
    ) -> Mapping[str, IndexSet] | None:
        """The keys that a commit added without replacing a row, or None if that is no longer known.

        It may skip what `partitions` rejects.
        """

    def unchanged(self, keys: Mapping[str, IndexSet], /) -> Mapping[str, IndexSet]:
        """Those of the keys whose rows the snapshot is known to have as they were before."""


class Snapshot(Protocol):
    """One version of a table, which no later commit changes. Its methods are blocking code."""

    @property
    def id(self) -> str | None:
        """The table's unique id, or None if the table is yet to be created."""

    @property
    def version(self) -> int:
        """The number of its last commit. It is -1 if the table is yet to be created."""

    @property
    def schema(self) -> pa.Schema:
        """Its columns."""

    @property
    def coverage(self) -> Mapping[str, IndexSet]:
        """The indexes that it has of each log, by canonical URL. A log with none is left out."""

    @property
    def policy(self) -> KeepPolicy:
        """What it keeps. A staging table has only the floors that its merge will set."""

    def distinct_keys(self) -> Mapping[str, IndexSet]:
        """The keys that are known to have exactly one row."""

    def partitions(
        self, keys: Mapping[str, IndexSet] | None = None, /
    ) -> Iterable[tuple[str, Partition, int]]:
        """A log, a partition, and some of the log's entries in it, without reading any row.

        The same pair may come again. With `keys`, it gives only the partitions that have any.
        """

    def stripes(self, keys: Mapping[str, IndexSet], /) -> Iterable[Mapping[str, IndexSet]]:
        """The keys in parts that are cheap to scan one after another. Each log's come in order.

        A part has either one log, or logs that are stored together, in up to a million rows.
        """

    def scan(
        self,
        *,
        keys: Mapping[str, IndexSet] | None = None,
        columns: Sequence[str] | None = None,
        where: Filter | None = None,
        partitions: Callable[[Partition], bool] = any_partition,
        progress: Progress | None = None,
        read_ahead: bool = False,
    ) -> Iterable[pa.Table]:
        """The rows with these keys that `where` keeps, in no order, with at least these columns.

        With `where`, it may also give rows with other keys. It may skip what `partitions` rejects.
        With `read_ahead`, it may use several threads. The rows are read each time that the result
        is iterated: on any thread, after the table is closed, or in a process that it is pickled
        for. Each iteration adds to `progress`.
        """

    def bookmark(self) -> Bookmark:
        """That of its last commit."""

    def committed_at(self, version: int, /) -> float | None:
        """The Unix time of a commit, or None if it is no longer known."""

    def changes_since(self, bookmark: Bookmark, /, until: int | None = None) -> Changes | None:
        """The commits after a bookmark, up to a version or else up to this one.

        None if the bookmark is of another table, or of a commit that this one does not have.
        """


class Table(Protocol):
    """A two-phase sink that can be read and maintained. It needs every one of these methods."""

    def snapshot(self, version: int | None = None, /) -> Snapshot:
        """The latest version, or an earlier one. It raises `Error` if that cannot be read."""

    def stored_schema(self) -> pa.Schema | None:
        """The columns that it has to be sent, or None if they are not fixed yet. It is quick."""

    def writer(self) -> Writer:
        """Prepare for writing, and create the table if need be. A batch may have several logs."""

    def commit(self, receipts: Sequence[Any], /) -> int:
        """Publish rows, less those that it has or has given up. Returns how many were new."""

    def replace(self, keys: Mapping[str, IndexSet], receipts: Sequence[Any], /) -> None:
        """In one commit, delete the rows with these keys and publish the receipts."""

    def change_keep_policy(
        self, old: KeepPolicy, new: KeepPolicy, below: Mapping[str, int], /
    ) -> int | None:
        """In one commit, record `new` and delete each log's rows below an index. Returns how many.

        If the policy is no longer `old`, it changes nothing and returns None.
        """

    def round_floors(self, floors: Mapping[str, int], /) -> Mapping[str, int]:
        """Each log's index, or a lower one below which rows are much cheaper to delete."""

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

    def check_storage(self) -> None:
        """Raise if a file is lost or damaged. `verify` and `gaps --check` call it first."""

    def catch_up(self) -> None:
        """Finish any work that earlier commands left. Called by a run with nothing to write."""

    def disk_usage(self) -> tuple[float | None, int | None]:
        """The bytes that a row takes, and those that are free. Each is None if it is not known."""

    def notes(self) -> MetadataStore:
        """The store for small files, such as signed heads. It is pickled for workers."""

    def folder(self, name: str, /) -> Folder:
        """A folder for files that are derived from the rows. It is also a folder of `notes`."""

    def metrics(self) -> Iterable[Metric]:
        """Its own metrics, which `follow` serves. Called on another thread."""
