"""`search`, called with the last result of the page before."""

from dataclasses import replace

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from ctingest import Client, Command, Report
from ctingest.jobs import open_job
from ctingest_demo.certificates import MIDNIGHT
from ctingest_search import searcher, sorter
from ctingest_search.conditions import SearchQuery
from ctingest_search.query.query import Query, RowKey
from ctingest_search.search import search
from ctingest_search.snapshot import SearchSnapshot
from tests.support.aged import DAY
from tests.support.named import entry, precertificate

ALL = SearchQuery([".test"])


def build_table(serve, kind):
    """Two logs with the same 12 entries over three days. Every fourth entry begins a day."""
    entries = [
        make(f"{n}.test", serial=n + 1, time=MIDNIGHT + n // 2 * DAY * 1000 + n % 2)
        for n in range(6)
        for make in (precertificate, entry)
    ]
    logs = serve(entries), serve(entries)
    table = "source" if kind == "some times" else "ct-table"
    columns = "all_domains,tbs_sha256" if kind == "no times" else "all"
    Client(table=table).run(log=[log.url for log in logs], from_=0, columns=columns)
    if kind == "some times":
        rows = Client(table=table).read().read_all()
        times = [None if n % 3 else time for n, time in enumerate(rows["seen"].to_pylist())]
        at = rows.schema.get_field_index("seen")
        rows = rows.set_column(at, "seen", pa.array(times, rows["seen"].type))
        write_deltalake("ct-table", rows, partition_by=["seen_date"])
    Client().index()
    return logs


def results(query, *, uses_index=True):
    """The keys or the names of every page, all from one snapshot."""

    async def run(context):
        found = []
        async with open_job(context) as job:
            snapshot = await SearchSnapshot.load(job, uses_index=uses_index)
            while True:
                answer = await search(snapshot, query, found[-1] if found else None)
                keys = (RowKey(*map(row.get, RowKey._fields)) for row in answer.rows())
                found += (page := list(answer.names() if query.lists_names else keys))
                if len(page) != query.limit:
                    return Report({"found": found})

    return Client().call(Command("page", "", run)).found


@pytest.mark.parametrize("kind", ["all times", "some times", "no times"])
@pytest.mark.parametrize("uses_index", [False, True])
def test_the_pages_make_up_the_whole_answer(shared, monkeypatch, kind, uses_index):
    shared(build_table, kind)
    monkeypatch.setattr(searcher, "_LARGE_SCAN", 1)
    for query, count in (
        (replace(ALL, limit=5), 24),
        (replace(ALL, unique=True, limit=4), 6),
        (replace(ALL, lists_names=True, limit=4), 6),
    ):
        whole = results(replace(query, limit=None))
        assert (results(query, uses_index=uses_index), len(whole)) == (whole, count)


def test_so_they_do_when_duckdb_sorts_them(shared, monkeypatch):
    shared(build_table, "some times")
    whole = results(query := replace(ALL, unique=True))
    monkeypatch.setattr(sorter, "_MEMORY_BYTES", 1)
    assert results(replace(query, limit=4)) == whole


def test_a_page_does_not_read_the_rows_of_earlier_ones(shared, monkeypatch):
    shared(build_table, "all times")
    read, original = [], Query.filter

    def note_rows(query, rows):
        if query.after and query.after.seen < (MIDNIGHT + DAY * 1000) * 1000:
            read.extend(rows["cert_index"].to_pylist())
        return original(query, rows)

    monkeypatch.setattr(Query, "filter", note_rows)
    assert len(results(replace(ALL, limit=6))) == 24
    assert set(read) == {0, 1, 2, 3}
