"""What a search reads: one version of the table, of any staging table, and of the index."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import trio
from msgspec import structs

from ctingest import Bookmark, Error, FatalError, Folder, Snapshot, UsageError
from ctingest.coverage import Keys, from_lists, unite
from ctingest.jobs import Job, SinkHandle
from ctingest_search.index.columns import IndexedColumns
from ctingest_search.index.manifest import FOLDER, Manifest, read_manifest
from ctingest_search.index.parts import Damaged
from ctingest_search.query.query import Query, RowKey


class HistoryExpired(Error):
    """A vacuum has deleted some commits, or their files."""


@dataclass(frozen=True)
class SearchSnapshot:
    """It can serve any number of searches while its job is open."""

    job: Job
    tables: Mapping[SinkHandle, Snapshot]
    """A snapshot of each of the job's sinks. Call its methods through that sink's handle."""
    stored: Keys
    """The keys that any of them has."""
    manifest: Manifest | None
    """The index, if there is one that can be used."""
    index_problem: str = ""
    """Why an index that exists cannot be used."""
    _indexed: list[Keys] = field(default_factory=list, init=False, compare=False)

    @classmethod
    async def load(cls, job: Job, *, uses_index: bool = True, last: Self | None = None) -> Self:
        """Load the latest version. A table that is open already reads only its new commits.

        If nothing has changed since the job's `last` snapshot, it returns that.
        """
        for sink in job.sinks:
            sink.require_table("a search")
        # The manifest comes first, as it is of no use for an earlier version than its own.
        manifest, problem = await _usable_manifest(job) if uses_index else (None, "")
        tables = {sink: await sink.snapshot() for sink in job.sinks}
        is_same = last and all(last.tables.get(sink) is table for sink, table in tables.items())
        if last and is_same and (last.manifest, last.index_problem) == (manifest, problem):
            return last
        stored = unite(*(table.coverage for table in tables.values()))
        return cls(job, tables, stored, manifest, problem)

    @classmethod
    def without_index(cls, job: Job, main: Snapshot) -> Self:
        """For a job with no staging, whose table has been loaded already."""
        return cls(job, {job.main: main}, main.coverage, None)

    @property
    def main(self) -> Snapshot:
        return self.tables[self.job.main]

    @property
    def version(self) -> int | None:
        """The main table's version, or None if only staging exists."""
        return self.main.version if self.main.id else None

    async def indexed(self) -> Keys:
        """The keys whose rows are still as the index has them. It reads the later commits once."""
        if self.manifest and not self._indexed:
            spans = from_lists(self.manifest.spans)
            unchanged = partial(self.manifest.unchanged_in, self.main, spans)
            self._indexed.append(await self.job.main.call("read its history", unchanged))
        return self._indexed[0] if self.manifest else {}

    def following(self, query: Query, after: RowKey | None) -> Query:
        """The query for the rows after a place. It skips later days, if every row has a time."""
        query = replace(query, after=after)
        schemas = (table.schema for table in self.tables.values())
        # Another program's rows may have no time. They come last, and could be in any day.
        if all("seen" in each.names and not each.field("seen").nullable for each in schemas):
            return replace(query, times=query.times_left)
        return query

    async def added_after(self, version: int) -> Keys:
        """The keys that later versions have added to the main table."""
        url, latest = self.job.main.url, self.version or 0
        if version > latest:
            raise UsageError(f"{url} has no version {version}", remedy=f"give one up to {latest}")

        def read() -> Keys | None:
            changes = self.main.changes_since(Bookmark(self.main.id or "", version))
            return changes.added() if changes else {}

        if (found := await self.job.main.call("read its history", read)) is None:
            cause = f"{url} no longer knows what was added after version {version}"
            raise HistoryExpired(cause, remedy="give a later one")
        return found


def index_folder(job: Job) -> Folder:
    return job.main.require_table("the index").folder(FOLDER)


async def _usable_manifest(job: Job) -> tuple[Manifest | None, str]:
    """The index's manifest, or else the reason for which it cannot be used."""
    try:
        manifest = await trio.to_thread.run_sync(read_manifest, index_folder(job))
    except (Damaged, FatalError) as error:
        return None, error.cause if isinstance(error, FatalError) else str(error)
    if manifest is None:
        return None, ""
    if not manifest.suits(columns := IndexedColumns.of(job).origins):
        return None, "it has other columns than the table"
    return structs.replace(manifest, columns=columns), ""
