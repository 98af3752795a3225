"""Delta's own MERGE INTO, in pieces small enough for memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import WriterProperties
from deltalake.exceptions import CommitFailedError

from ctingest import Error, canonical_url
from ctingest_delta_sink.commits import attempts
from ctingest_delta_sink.schema import respell
from ctingest_delta_sink.table import FAILURES, Table, commit_path, gist

_PIECE_BYTES = 48 << 20


class MergeInto:
    """Gathers staged rows, and merges them into main one log at a time."""

    def __init__(self, main: Table, merged: Callable[[int, int], None]) -> None:
        """`merged(rows, inserted)` is called after each piece, and may raise to stop."""
        self._main, self._merged = main, merged
        self._held: dict[str, list[pa.Table]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)

    def add(self, rows: pa.Table) -> None:
        urls = rows["source_url"]
        if urls.null_count or rows["cert_index"].null_count:
            raise Error("some staged rows have no source_url or no cert_index; delete those rows")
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
        repeats = len(rows) - len(firsts)
        rows = rows.take(firsts)
        for piece in self._pieces(log, rows):
            self._merged(len(piece) + repeats, self._merge(log, piece))
            repeats = 0

    def _pieces(self, log: str, rows: pa.Table) -> Iterator[pa.Table]:
        yield rows

    def _merge(self, log: str, rows: pa.Table) -> int:
        main = self._main
        for _ in attempts(main):
            source = respell(rows, main.spellings.get(log, log))
            known, version = set(main.files), main.delta.version()
            try:
                metrics = (
                    main.delta.merge(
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
                if isinstance(error, CommitFailedError) and main.delta.version() != version:
                    continue
                raise Error(
                    f"MERGE INTO {main} failed: {gist(error)}; staging is intact, so mend that and "
                    "run the same command again"
                ) from error
            main.refresh()
            commits = map(commit_path, range(version + 1, main.delta.version() + 1))
            main.store.sync([*(main.files.keys() - known), *commits])
            break
        return int(metrics["num_target_rows_inserted"])


def _predicate(spellings: set[str], indexes: pa.ChunkedArray) -> str:
    """Match on the key, never on the date. The bounds spare other files and their writers."""
    urls = ", ".join("'" + url.replace("'", "''") + "'" for url in sorted(spellings))
    return (
        f"t.source_url IN ({urls}) AND t.cert_index = s.cert_index"
        f" AND t.cert_index >= {indexes[0].as_py()} AND t.cert_index <= {indexes[-1].as_py()}"
    )
