"""Certificates with very many names."""

import pytest

from ctingest import Client
from ctingest_certificates.patterns import names
from ctingest_delta_sink.files import searching, writing
from ctingest_search import sorter
from ctingest_search.index import update
from ctingest_search.query import batches
from ctingest_search.query.scanning import ScanFilter
from tests.support.named import entry, precertificate


@pytest.fixture
def table(serve, monkeypatch):
    """Two in three of its certificates are large, and each has a precertificate."""
    monkeypatch.setattr(writing, "_GROUP_BYTES", 60_000)
    entries = [
        kind(*(f"{n}-{i}.test" for i in range(600 if n % 3 else 1)), serial=n + 1)
        for n in range(9)
        for kind in (precertificate, entry)
    ]
    Client().run(log=serve(entries).url, from_=0)


@pytest.mark.parametrize("flags", [(), ("--unique",), ("--limit", 7)])
def test_duckdb_sorts_large_rows_without_holding_them(cli, table, monkeypatch, flags):
    def answers():
        forms = ("json", "csv", "pem", "names")
        printed = [cli("search", ".test", "--format", form, *flags).out for form in forms]
        return printed, Client().search(".test").rows

    expected, held, insert = answers(), [], sorter._Spilled._insert
    monkeypatch.setattr(sorter, "_MEMORY_BYTES", 1)
    monkeypatch.setattr(sorter._Spilled, "_insert", lambda s, r: held.append(r) or insert(s, r))
    assert answers() == expected
    lists = [rows["all_domains"] for rows in held if "all_domains" in rows.column_names]
    assert {len(each) for column in lists for each in column.to_pylist()} == {1}


def test_names_are_read_in_batches_of_bounded_size(table, monkeypatch):
    sizes, read = [], names.Readings.of
    monkeypatch.setattr(names.Readings, "of", lambda each: sizes.append(len(each)) or read(each))
    monkeypatch.setattr(batches, "MOST_BYTES", 10_000)
    monkeypatch.setattr(update, "_BATCH_BYTES", 10_000)
    monkeypatch.setattr(update, "_SEGMENT_BYTES", 1 << 20)
    assert len(Client().search(".test").rows) == 18
    Client().index()
    assert len(Client().search(".test").rows) == 18
    assert 600 <= max(sizes) < 1200


def test_a_scan_does_not_join_large_row_groups(table, monkeypatch, scanned_batches):
    monkeypatch.setattr(searching, "_SEARCH_BYTES", 10_000)
    assert len(Client().search("1-1.test").rows) == 2
    assert sum(scanned_batches) == 18
    assert max(scanned_batches) <= 5


@pytest.fixture
def scanned_batches(monkeypatch):
    counts, call = [], ScanFilter.__call__
    monkeypatch.setattr(ScanFilter, "__call__", lambda f, r: counts.append(len(r)) or call(f, r))
    return counts
