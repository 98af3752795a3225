"""The sink of `--no-table`, which checks rows and stores none."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from ctingest import Settings, UsageError
from ctingest.coverage import keys_of, to_arrow, unite
from ctingest_watch.rules.watchlist import read_watchlist
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.store.identity import take_over_from_moved_list
from ctingest_watch.store.notes import Notes
from ctingest_watch.store.progress import CheckProgress

logger = logging.getLogger("ctingest.watch")


class WatchSink:
    """Its coverage is the rows that have been checked, so `follow` fills its gaps."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._temporary_files = ExitStack()
        if settings.is_flag("dry-run") and settings["dry-run"] and not os.path.exists(path):
            folder = self._temporary_files.enter_context(tempfile.TemporaryDirectory())
            path = Path(folder, path.name)
        elif not (settings["alerts"] or os.path.exists(path)):
            items = read_watchlist(Path(settings["watchlist"])).items
            take_over_from_moved_list(path, items)
        self._file = AlertsFile(path)
        self._progress = CheckProgress(self._file)
        self._checked = self._progress.checked()
        self._check: Callable[[pa.Table], None] | None = None

    def attach(self, check: Callable[[pa.Table], None]) -> None:
        """Called once the file is locked."""
        self._check, self._checked = check, self._progress.checked()
        if not self._checked:
            logger.info("%s is new: it has no earlier run to go on from", self._file.path)

    def notes(self) -> Notes:
        return Notes(self._file)

    def coverage(self) -> pa.Table:
        return to_arrow(self._checked)

    def close(self) -> None:
        with self._temporary_files:
            self._file.close()

    def write(self, batch: pa.Table) -> None:
        if not self._check:
            remedy = "use `ctingest follow --watchlist FILE --no-table`"
            raise UsageError("nothing would check or store these rows", remedy=remedy)
        self._check(batch)
        keys = keys_of(batch)
        grown = unite({log: self._checked[log] for log in keys if log in self._checked}, keys)
        self._progress.save_checked(grown)
        self._checked |= grown
