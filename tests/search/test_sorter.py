"""Sorting more results than fit in memory."""

import pytest

from ctingest import Client
from ctingest_search import sorter


@pytest.mark.parametrize("flags", [(), ("--unique",), ("--limit", 7)])
def test_duckdb_sorts_large_rows_without_holding_them(cli, large_certificates, monkeypatch, flags):
    def answers():
        forms = ("table", "json", "csv", "pem", "names")
        printed = [cli("search", ".test", "--format", form, *flags).out for form in forms]
        return printed, Client().search(".test").rows

    expected, held, insert = answers(), [], sorter._Spilled._insert
    monkeypatch.setattr(sorter, "_MEMORY_BYTES", 1)
    monkeypatch.setattr(sorter._Spilled, "_insert", lambda s, r: held.append(r) or insert(s, r))
    assert answers() == expected
    lists = [rows["all_domains"] for rows in held if "all_domains" in rows.column_names]
    assert {len(each) for column in lists for each in column.to_pylist()} == {1}
