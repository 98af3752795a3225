"""Delta's own MERGE INTO, in pieces small enough for memory."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, PostCommitHookProperties, WriterProperties
from deltalake.exceptions import CommitFailedError

from ctingest import Error, canonical_url
from ctingest.coverage import first_rows
from ctingest.disk import remedy_for
from ctingest_delta_sink.files.columns import by_url, with_source_url
from ctingest_delta_sink.files.data_file import DataFile, count_rows
from ctingest_delta_sink.table.commits import append, attempts
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_delta_sink.table.rewriting import write_new_keys
from ctingest_delta_sink.txlog.base import FAILURES, short_message
from ctingest_delta_sink.txlog.delta_log import is_contended
from ctingest_delta_sink.txlog.native import catching_panics, hiding_panic_messages

_PIECE_BYTES = 24 << 20
# MERGE holds every row of each file that its bounds cannot rule out, at about 6 KB a row.
_MAX_ROWS_SCANNED = 70_000
# It also loads the whole log, at a cost that grows with the number of files.
_MAX_FILES = 2000
# deltalake would delete log files after 30 days, whatever `--retention` says.
_NO_LOG_CLEANUP = PostCommitHookProperties(cleanup_expired_logs=False)
# deltalake truncates the strings in its statistics to this length.
_STATISTICS_LENGTH = 64


class MergeInto:
    """Collects staged rows, and merges them into main one log at a time."""

    def __init__(self, main: OpenTable, on_piece: Callable[[int, int, int], None]) -> None:
        """`on_piece(staged, merged, appended)` is called after each piece. It may raise."""
        self._main, self._on_piece = main, on_piece
        self._pending: dict[str, list[pa.Table]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)
        self._loaded: tuple[DeltaTable, dict[str, str] | None] | None = None

    def add(self, rows: pa.Table) -> None:
        for url, part in by_url(rows):
            log = canonical_url(url)
            self._pending[log].append(part)
            self._bytes[log] += part.nbytes
        while sum(self._bytes.values()) >= _PIECE_BYTES:
            self._flush(max(self._bytes, key=self._bytes.__getitem__))

    def finish(self) -> None:
        for log in sorted(self._pending):
            self._flush(log)

    def _flush(self, log: str) -> None:
        del self._bytes[log]
        rows = pa.concat_tables(self._pending.pop(log))
        main = self._main
        # MERGE would insert a key that its source repeats once for each repeat.
        indexes, positions = first_rows(rows)
        span = int(indexes[0]), int(indexes[-1]) + 1
        if main.files.count <= _MAX_FILES and _rows_scanned(main, log, *span) <= _MAX_ROWS_SCANNED:
            self._on_piece(len(rows), self._merge(log, rows.take(positions)), 0)
        else:
            # The same result, from main's keys alone.
            files = list(write_new_keys(main, [rows], main.accounted_for, main.spellings))
            self._on_piece(len(rows), 0, count_rows(append(main, files)))

    def _merge(self, log: str, rows: pa.Table) -> int:
        main = self._main
        for _ in attempts(main):
            if floor := main.policy.floor_of(log):
                rows = rows.filter(pc.greater_equal(rows["cert_index"], floor))
            if not len(rows):
                return 0
            source = with_source_url(rows, main.spellings.get(log, log))
            version = main.header.version
            try:
                with hiding_panic_messages(), catching_panics():
                    merge = self._delta_table().merge(
                        source,
                        _predicate(main.all_spellings(log), source["cert_index"]),
                        source_alias="s",
                        target_alias="t",
                        writer_properties=WriterProperties(compression="ZSTD", compression_level=1),
                        post_commithook_properties=_NO_LOG_CLEANUP,
                    )
                    metrics = merge.when_not_matched_insert_all().execute()
            except FAILURES as error:
                main.refresh()
                has_lost_race = (
                    isinstance(error, CommitFailedError) and main.header.version != version
                )
                if has_lost_race or is_contended(main.store, error):
                    continue
                raise Error(
                    f"MERGE INTO {main} failed: {short_message(error)}",
                    remedy=f"{remedy_for(error, 'fix that')}, and merge again (staging is intact)",
                ) from error
            break
        return int(metrics["num_target_rows_inserted"])

    def _delta_table(self) -> DeltaTable:
        """Main, at the version that was checked."""
        store, version = self._main.store, self._main.header.version
        options = store.delta_options  # temporary keys may have been replaced
        if self._loaded and self._loaded[1] == options:
            self._loaded[0].load_as_version(version)
        else:
            self._loaded = DeltaTable(store.delta_uri, version, options), options
        return self._loaded[0]


def _rows_scanned(main: OpenTable, log: str, start: int, stop: int) -> int:
    """The rows of the files whose statistics allow keys of this log in this span."""

    def may_overlap(file: DataFile) -> bool:
        if not file.has_statistics or not file.keys:
            return True
        length = None if file.is_ours else _STATISTICS_LENGTH
        low, high = min(file.keys)[:length], max(file.keys)[:length]
        starts, stops = zip(*(indexes.bounds for indexes in file.keys.values()), strict=True)
        has_log = any(low <= url[:length] <= high for url in spellings)
        return has_log and min(starts) < stop and max(stops) > start

    spellings = main.all_spellings(log)
    return sum(file.rows for file in main.all_files() if may_overlap(file))


def _predicate(spellings: set[str], indexes: pa.ChunkedArray) -> str:
    """Match on the key, never on the date. The bounds exclude other files, and conflicts."""
    urls = ", ".join("'" + url.replace("'", "''") + "'" for url in sorted(spellings))
    return (
        f"t.source_url IN ({urls}) AND t.cert_index = s.cert_index"
        f" AND t.cert_index >= {indexes[0].as_py()} AND t.cert_index <= {indexes[-1].as_py()}"
    )
