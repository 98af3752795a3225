"""Delta's own MERGE INTO, in pieces small enough for memory."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import WriterProperties
from deltalake.exceptions import CommitFailedError

from ctingest import Error, canonical_url
from ctingest_delta_sink.schema import with_source_url
from ctingest_delta_sink.table import data_files
from ctingest_delta_sink.table.commits import append, attempts
from ctingest_delta_sink.table.snapshot import Table
from ctingest_delta_sink.txlog.base import FAILURES, short_message
from ctingest_delta_sink.txlog.delta_log import DeltaLog

_PIECE_BYTES = 24 << 20
# MERGE holds every row of each file that its bounds cannot rule out, at about 6 KB a row.
_MOST_ROWS_SCANNED = 70_000
# deltalake cuts the strings in its statistics here.
_STATISTICS_LENGTH = 64


class MergeInto:
    """Gathers staged rows, and merges them into main one log at a time."""

    def __init__(self, main: Table, merged: Callable[[int, int], None]) -> None:
        """`merged(rows, inserted)` is called after each piece, and may raise to stop."""
        self._main, self._merged = main, merged
        self._held: dict[str, list[pa.Table]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)

    def add(self, rows: pa.Table) -> None:
        data_files.require_keys(rows)
        urls = rows["source_url"]
        for url in urls.unique().to_pylist():
            log, part = canonical_url(url), rows.filter(pc.equal(urls, url))
            self._held[log].append(part)
            self._bytes[log] += part.nbytes
        while sum(self._bytes.values()) >= _PIECE_BYTES:
            self._flush(max(self._bytes, key=self._bytes.__getitem__))

    def finish(self) -> None:
        for log in sorted(self._held):
            self._flush(log)

    def _flush(self, log: str) -> None:
        del self._bytes[log]
        rows = pa.concat_tables(self._held.pop(log))
        # MERGE would insert a key that repeats in its source once for each repeat.
        _, firsts = np.unique(np.asarray(rows["cert_index"]), return_index=True)
        unique = rows.take(firsts)
        start, last = (unique["cert_index"][n].as_py() for n in (0, -1))
        fits = _rows_scanned(self._main, log, start, last + 1) <= _MOST_ROWS_SCANNED
        self._merged(len(rows), (self._merge if fits else self._append)(log, unique))

    def _append(self, log: str, rows: pa.Table) -> int:
        """The same result as MERGE INTO, from the keys alone."""
        main = self._main
        rows = rows.filter(~main.held(log).holds(rows["cert_index"]))
        if not len(rows):
            return 0
        rows = with_source_url(rows, main.spellings.get(log, log))
        return append(main, data_files.write(main.store, rows, main.partition_by))

    def _merge(self, log: str, rows: pa.Table) -> int:
        main = self._main
        assert isinstance(main.txlog, DeltaLog)
        for _ in attempts(main):
            source = with_source_url(rows, main.spellings.get(log, log))
            version = main.header.version
            try:
                metrics = (
                    main.txlog.delta.merge(
                        source,
                        _predicate(main.all_spellings(log), source["cert_index"]),
                        source_alias="s",
                        target_alias="t",
                        writer_properties=WriterProperties(compression="ZSTD", compression_level=1),
                    )
                    .when_not_matched_insert_all()
                    .execute()
                )
            except FAILURES as error:
                main.refresh()
                if isinstance(error, CommitFailedError) and main.header.version != version:
                    continue
                raise Error(
                    f"MERGE INTO {main} failed: {short_message(error)}; staging is intact, so mend "
                    "that and run the same command again"
                ) from error
            break
        return int(metrics["num_target_rows_inserted"])


def _rows_scanned(main: Table, log: str, start: int, stop: int) -> int:
    """The rows of the files whose statistics allow keys of this log in this span."""

    def in_reach(file: data_files.DataFile) -> bool:
        if not file.has_statistics or not file.keys:
            return True
        length = None if file.is_ours else _STATISTICS_LENGTH
        low, high = min(file.keys)[:length], max(file.keys)[:length]
        starts, stops = zip(*(indexes.bounds for indexes in file.keys.values()), strict=True)
        has_log = any(low <= url[:length] <= high for url in spellings)
        return has_log and min(starts) < stop and max(stops) > start

    spellings = main.all_spellings(log)
    return sum(file.rows for file in main.files.values() if in_reach(file))


def _predicate(spellings: set[str], indexes: pa.ChunkedArray) -> str:
    """Match on the key, never on the date. The bounds spare other files and their writers."""
    urls = ", ".join("'" + url.replace("'", "''") + "'" for url in sorted(spellings))
    return (
        f"t.source_url IN ({urls}) AND t.cert_index = s.cert_index"
        f" AND t.cert_index >= {indexes[0].as_py()} AND t.cert_index <= {indexes[-1].as_py()}"
    )
