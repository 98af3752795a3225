"""The ledger: a record of the spans that were sent to a sink that cannot report its coverage."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.spans import Span
from ctingest._contracts.optional import SupportsCoverage, SupportsIsEmpty, supports
from ctingest._contracts.table import Table
from ctingest.coverage import SCHEMA, IndexSet, from_arrow
from ctingest.disk import remedy_for, short_hash

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"CTil")
_TOUCHING = "FROM spans WHERE sink = ? AND source_url = ? AND start <= ? AND stop >= ?"


@dataclass(frozen=True)
class Ledger:
    """An SQLite file. It identifies a sink by a hash, because a URL can contain a password."""

    path: Path
    sink: str

    @classmethod
    def of(cls, identity: str, path: Path) -> "Ledger":
        return cls(path, f"{hashed(identity)}:")

    @property
    def metadata_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.notes")

    def for_filter(self, key: str) -> "Ledger":
        """Each filter has its own record, since each sends the sink different rows."""
        return Ledger(self.path, self.sink + (key and hashed(key)))

    def take_over(self, other: "Ledger") -> None:
        """Move all of a sink's records here, from under another name or in another file."""
        query = "SELECT sink, source_url, start, stop FROM spans WHERE sink LIKE ?"
        with other.transaction() as db:
            rows = db.execute(query, [f"{other.sink}%"]).fetchall()
        records: dict[tuple[str, str], list[Span]] = defaultdict(list)
        for sink, url, start, stop in rows:
            records[sink.removeprefix(other.sink), url].append(Span(url, start, stop))
        for (suffix, url), spans in records.items():
            Ledger(self.path, self.sink + suffix).record({url: IndexSet.covering(spans)})
        if records:
            other.forget()

    def note_delivery(self) -> None:
        """Record that the sink has received rows, so that finding it empty shows a loss."""
        self._deliveries.record({"": IndexSet.of([0])})

    def has_delivered(self) -> bool:
        return len(self._deliveries.coverage()) > 0

    @property
    def _deliveries(self) -> "Ledger":
        return Ledger(self.path, self.sink.partition(":")[0] + ":delivered")

    def forget(self, log: str | None = None) -> None:
        """Delete the sink's records, for every filter: all of them, or those of one log."""
        query = "DELETE FROM spans WHERE sink LIKE ? AND source_url = coalesce(?, source_url)"
        with self.transaction() as db:
            db.execute(query, [self._any_filter, log])

    def coverage(self) -> pa.Table:
        return self._spans_like(self.sink)

    def coverage_of_all_filters(self) -> dict[str, IndexSet]:
        return from_arrow(self._spans_like(self._any_filter))

    @property
    def _any_filter(self) -> str:
        return self.sink.partition(":")[0] + ":%"

    def _spans_like(self, sink: str) -> pa.Table:
        if not os.path.exists(self.path):
            return SCHEMA.empty_table()
        with self.transaction() as db:
            rows = db.execute("SELECT source_url, start, stop FROM spans WHERE sink LIKE ?", [sink])
            return pa.Table.from_pylist([dict(row) for row in rows], SCHEMA)

    def record(self, keys: Mapping[str, IndexSet]) -> None:
        """Add spans, durably, merging adjacent ones so that the file stays small."""
        with self.transaction() as db:
            for url, indexes in keys.items():
                for start, stop in indexes.spans():
                    near = (self.sink, url, stop, start)
                    low, high = db.execute(
                        f"SELECT min(start), max(stop) {_TOUCHING}", near
                    ).fetchone()
                    db.execute(f"DELETE {_TOUCHING}", near)
                    joined = (start, stop) if low is None else (min(start, low), max(stop, high))
                    db.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", (self.sink, url, *joined))

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as db, db:
                db.row_factory = sqlite3.Row
                db.execute("BEGIN IMMEDIATE")
                self._check_format(db)
                yield db
        except (OSError, sqlite3.Error) as error:
            raise Error(
                f"cannot use the ledger {self.path}: {error}", remedy=_remedy(error)
            ) from error

    def _check_format(self, db: sqlite3.Connection) -> None:
        if db.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {VERSION}")
            db.execute(
                "CREATE TABLE spans (sink TEXT, source_url TEXT, start INTEGER, stop INTEGER,"
                " PRIMARY KEY (sink, source_url, stop)) WITHOUT ROWID"
            )
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise UsageError(
                f"{self.path} is another program's database", remedy="give --ledger a new file"
            )
        if db.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise Error(
                f"the ledger {self.path} is from a newer release", remedy="upgrade ctingest"
            )


class LedgerTracker:
    """Keeps the ledger of one open sink, and resets it if the sink has lost its rows."""

    def __init__(self, ledger: Ledger, sink: object) -> None:
        self._ledger = ledger
        # A sink whose filter has matched nothing yet is empty without having lost anything.
        self.has_delivered = has_delivered = ledger.has_delivered()
        self._needs_reset = has_delivered and _is_empty(sink)
        self._has_other_rows = False
        if not has_delivered and supports(sink, SupportsIsEmpty):
            self._has_other_rows = sink.is_empty() not in (True, None)

    def coverage(self) -> pa.Table:
        return SCHEMA.empty_table() if self._needs_reset else self._ledger.coverage()

    def prepare(self) -> None:
        """Call this before any row is sent. It fails if the ledger cannot be written."""
        if self._needs_reset:
            self._ledger.forget()
            self._needs_reset = self.has_delivered = False
        if self._has_other_rows:
            self._has_other_rows = False
            logger.warning(
                "the sink has rows that the ledger %s does not record, and they may be sent again",
                self._ledger.path,
            )
        self._ledger.record({})

    def record(self, keys: Mapping[str, IndexSet], *, has_rows: bool) -> None:
        if has_rows and not self.has_delivered:
            self._ledger.note_delivery()
            self.has_delivered = True
        self._ledger.record(keys)


def _remedy(error: Exception) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return "restore it, or give --ledger a new file, which resends all entries"
    if name.startswith("SQLITE_BUSY"):
        return "wait for the program that has locked it"
    return remedy_for(error, "check its permissions, the free space, and `ulimit -n`")


def _is_empty(sink: object) -> bool:
    if supports(sink, SupportsIsEmpty):
        return bool(sink.is_empty())
    if supports(sink, Table):
        return not sink.snapshot().coverage
    return supports(sink, SupportsCoverage) and not len(pa.table(sink.coverage()))


def hashed(text: str) -> str:
    return short_hash(text, errors="surrogateescape")
