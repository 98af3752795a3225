"""Data files of which only the metadata is real, for tables too large to fill."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from ctingest.coverage import IndexSet, count_keys
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.files.data_file import DataFile, path_of
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.commits import addition
from ctingest_delta_sink.txlog.delta_log import DeltaLog

FILE_ROWS = 1 << 16

_FILES_PER_DAY = 3000


def stand_in(store: Store, url: str, start: int, rows: int) -> DataFile:
    partition, indexes = {"seen_date": "2026-05-01"}, IndexSet.spanning(start, start + rows)
    path = path_of(partition, {url: indexes}, None, 0)
    store.put(path, b"stand-in")
    return DataFile(path, 8, partition, rows, {url: indexes})


def stand_in_table(root: Path, urls: Sequence[str], files: int, logs_per_file: int = 1) -> None:
    """A table with a checkpoint and no summary, in which a file has about 65,536 rows.

    Each log starts at index 0. A day has as many files as all of CT fills. With several logs to a
    file, which must divide the number of logs, the files are clustered ones.
    """
    store, rounds = locate(str(root)), files // (len(urls) // logs_per_file)
    edges = [n * (files // len(urls) * FILE_ROWS) // rounds for n in range(rounds + 2)]
    (txlog := DeltaLog(store, SCHEMA)).create(SCHEMA, {})
    txlog.open()
    for first in range(0, files, _FILES_PER_DAY):
        partition = {"seen_date": str(date(2024, 1, 1) + timedelta(first // _FILES_PER_DAY))}
        (root / f"seen_date={partition['seen_date']}").mkdir()
        actions = []
        for number in range(first, min(first + _FILES_PER_DAY, files)):
            round_, log = divmod(number * logs_per_file, len(urls))
            indexes = IndexSet.spanning(*edges[round_ : round_ + 2])
            keys = dict.fromkeys(urls[log : log + logs_per_file], indexes)
            period = (number, number + 1) if logs_per_file > 1 else None
            (root / (path := path_of(partition, keys, period, 0))).touch()
            actions.append(addition(DataFile(path, 0, partition, count_keys(keys), keys), True))
        txlog.commit({txlog: actions})
        txlog.advance()
    txlog.checkpoint()
