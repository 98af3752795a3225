"""Data files of which only the metadata is real, for tables too large to fill."""

from ctingest.coverage import IndexSet
from ctingest_delta_sink.files.data_file import DataFile, path_of
from ctingest_delta_sink.storage.base import Store


def stand_in(store: Store, url: str, start: int, rows: int) -> DataFile:
    partition, indexes = {"seen_date": "2026-05-01"}, IndexSet.spanning(start, start + rows)
    path = path_of(partition, url, indexes, 0)
    store.put(path, b"stand-in")
    return DataFile(path, 8, partition, rows, {url: indexes})
