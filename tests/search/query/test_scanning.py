"""The order and the batches of a scan."""

import pytest

from ctingest import Client
from ctingest_certificates.patterns import names
from ctingest_delta_sink.files import searching
from ctingest_search import searcher
from ctingest_search.index import update
from ctingest_search.query import scanning
from ctingest_search.query.scanning import ScanFilter
from tests.support.aged import aged
from tests.support.tables import data_files


def test_a_large_scan_for_the_newest_rows_stops_at_the_day_that_has_enough(serve, monkeypatch):
    ct = Client()
    ct.run(log=serve(aged(*((3, days) for days in (9, 1, 5, 0, 2, 7)))).url, from_=0)
    everything = ct.search("*").rows
    monkeypatch.setattr(searcher, "_LARGE_SCAN", 1)
    for limit in (1, 3, 4, 13, 19):
        assert ct.search("*", limit=limit).rows == everything[:limit]
    oldest = data_files("ct-table")[0]
    oldest.write_bytes(bytes(oldest.stat().st_size))
    assert ct.search("*", limit=12).rows == everything[:12]


def test_names_are_read_in_batches_of_bounded_size(large_certificates, monkeypatch):
    sizes, read = [], names.Readings.of
    monkeypatch.setattr(names.Readings, "of", lambda each: sizes.append(len(each)) or read(each))
    monkeypatch.setattr(scanning, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(update, "_BATCH_BYTES", 10_000)
    monkeypatch.setattr(update, "_SEGMENT_BYTES", 1 << 20)
    assert len(Client().search(".test").rows) == 18
    Client().index()
    assert len(Client().search(".test").rows) == 18
    assert 600 <= max(sizes) < 1200


def test_a_scan_does_not_join_large_row_groups(large_certificates, monkeypatch, scanned_batches):
    monkeypatch.setattr(searching, "_SEARCH_BYTES", 10_000)
    assert len(Client().search("1-1.test").rows) == 2
    assert sum(scanned_batches) == 18
    assert max(scanned_batches) <= 5


@pytest.fixture
def scanned_batches(monkeypatch):
    counts, call = [], ScanFilter.__call__
    monkeypatch.setattr(ScanFilter, "__call__", lambda f, r: counts.append(len(r)) or call(f, r))
    return counts
