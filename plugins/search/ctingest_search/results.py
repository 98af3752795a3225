"""What `Client.search` and `Client.index` return."""

from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from ctingest_search import formats

__all__ = ["IndexResult", "NamesResult", "SearchResult", "SearchedRange"]


@dataclass(frozen=True)
class SearchedRange:
    """The range of one log that was searched."""

    source_url: str
    """The log."""
    start: int
    """The lowest stored index."""
    stop: int
    """One past the highest stored index."""
    missing: int
    """Entries in the range that are not stored, and so were not searched."""
    floor: int = 0
    """Where the log's kept range starts. `--keep` has given up the entries below it."""


@dataclass(frozen=True)
class SearchResult:
    """The result of `search`."""

    rows: pa.Table
    """The matching rows, newest first. A column that the table lacks is null."""
    complete: bool
    """False if there are gaps, or the search names a time or a log that the table lacks."""
    logs: list[SearchedRange]
    """The range that was searched in each log."""
    filters: dict[str, object]
    """The settings that narrowed the search, from any source."""
    version: int | None = None
    """The version of the table that was searched, if it has versions."""
    covers_since: str | None = None
    """The time from which the table holds each log, or None if it holds all from their start."""
    covers: str = ""
    """The same for people, such as "Covers 31 logs since 3 March"."""
    shortfalls: list[str] = field(default_factory=list)
    """The reasons for which `complete` is false, for people."""

    @cached_property
    def results(self) -> list[dict[str, Any]]:
        """The rows as `--json` prints them."""
        return [formats.as_json(row) for row in formats.records(self.rows.to_batches())]


@dataclass(frozen=True)
class StreamedResult:
    """The result of `search` with `streamed=True`, which is for the server alone."""

    batches: Generator[pa.RecordBatch, None, None]
    """Closing it frees any temporary files."""
    about: SearchResult
    """With no rows."""


@dataclass(frozen=True)
class NamesResult:
    """The result of `search` with `format="names"`."""

    names: list[str]
    """The names that matched, in lower case, each once, sorted."""
    complete: bool
    """As in `SearchResult`."""
    logs: list[SearchedRange]
    """As in `SearchResult`."""
    filters: dict[str, object]
    """As in `SearchResult`."""
    version: int | None = None
    """As in `SearchResult`."""
    covers_since: str | None = None
    """As in `SearchResult`."""
    covers: str = ""
    """As in `SearchResult`."""
    shortfalls: list[str] = field(default_factory=list)
    """As in `SearchResult`."""


@dataclass(frozen=True)
class IndexResult:
    """The result of `index`. After `--drop`, all is empty."""

    added: int = 0
    """The rows that this command indexed."""
    rows: int = 0
    """The rows that the index has."""
    unindexed: int = 0
    """The keys that it leaves to a scan, because another program may have repeated them."""
    bytes: int = 0
    """The size of its files."""
    segments: int = 0
    """The sorted runs, each of which a lookup reads."""
    columns: list[str] = field(default_factory=list)
    """The columns that it has."""
