"""The sink of `--no-table`, which checks rows and stores none."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from ctingest import UsageError
from ctingest.coverage import IndexSet, keys_of, to_arrow, unite
from ctingest_watch.store.database import Database
from ctingest_watch.store.progress import CheckProgress


class WatchSink:
    """Its coverage is the rows that have been checked, so `follow` fills its gaps."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._check: Callable[[pa.Table], None] | None = None
        self._progress: CheckProgress | None = None
        self._checked: dict[str, IndexSet] = {}

    def attach(self, check: Callable[[pa.Table], None], progress: CheckProgress) -> None:
        self._check, self._progress, self._checked = check, progress, progress.checked()

    def identity(self) -> Path:
        return self._path

    def coverage(self) -> pa.Table:
        if self._progress or not self._path.exists():
            return to_arrow(self._checked)
        with closing(Database(self._path)) as file:
            return to_arrow(CheckProgress(file).checked())

    def write(self, batch: pa.Table) -> None:
        if not (self._check and self._progress):
            remedy = "use `ctingest follow --watchlist FILE --no-table`"
            raise UsageError("nothing would check or store these rows", remedy=remedy)
        self._check(batch)
        keys = keys_of(batch)
        grown = unite({log: self._checked[log] for log in keys if log in self._checked}, keys)
        self._progress.save_checked(grown)
        self._checked |= grown
