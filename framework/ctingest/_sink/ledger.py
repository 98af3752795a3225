"""The ledger: which spans a sink was given, for a sink that cannot say so itself."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ctingest._base.console import without_password
from ctingest._base.errors import Error, UsageError
from ctingest.coverage import SCHEMA, IndexSet

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"CTil")
_TOUCHING = "FROM spans WHERE sink = ? AND source_url = ? AND start <= ? AND stop >= ?"


@dataclass(frozen=True)
class Ledger:
    """An SQLite file. A sink is known in it by a hash, because URLs can hold passwords."""

    path: Path
    sink: str

    @classmethod
    def of(cls, url: str, named: str | None, choice: str = "") -> "Ledger":
        """`choice` tells apart the runs that send the sink different rows."""
        # Without the password, so that changing that does not start the sink over.
        sink, kind = _digest(without_password(url)), re.sub(r"\W", "", url.partition(":")[0])[:20]
        path = Path(os.path.expanduser(named or f".ctingest/{kind}-{sink}.sqlite"))
        return cls(path, f"{sink}:{choice and _digest(choice)}")

    def note_delivery(self) -> None:
        """Remember that the sink has had rows, so that finding it empty means something."""
        self._deliveries.record({"": IndexSet.of([0])})

    def has_delivered(self) -> bool:
        return len(self._deliveries.coverage()) > 0

    @property
    def _deliveries(self) -> "Ledger":
        return Ledger(self.path, self.sink.partition(":")[0] + ":delivered")

    def forget(self) -> None:
        """Start this sink over, whatever was chosen for it."""
        with self.transaction() as db:
            db.execute("DELETE FROM spans WHERE sink LIKE ?", [self.sink.partition(":")[0] + ":%"])

    def coverage(self) -> pa.Table:
        if not os.path.exists(self.path):
            return SCHEMA.empty_table()
        with self.transaction() as db:
            rows = db.execute(
                "SELECT source_url, start, stop FROM spans WHERE sink = ?", [self.sink]
            )
            return pa.Table.from_pylist([dict(row) for row in rows], SCHEMA)

    def record(self, keys: Mapping[str, IndexSet]) -> None:
        """Add spans, durably, joining each to those it touches so that the file stays small."""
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
                f"cannot use the ledger {self.path}: {error}; mend that, or name another file with "
                "--ledger, which sends the entries again"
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
            raise UsageError(f"{self.path} is another program's database; give --ledger a new file")
        if db.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise Error(f"the ledger {self.path} is from a newer release; upgrade ctingest")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
