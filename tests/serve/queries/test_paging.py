"""Paging by key, and the cursors of results."""

import base64
import json
import shutil
from itertools import pairwise

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from ctingest import Client, Command, Report
from ctingest.jobs import open_job
from ctingest_search.conditions import SearchQuery
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.queries import paging
from tests.support.aged import aged
from tests.support.named import entry, precertificate
from tests.support.tables import forget_commits, keys, write_foreign

CERTS, NAMES = ROUTES = ("/api/query/certs", "/api/query/names")


def pages(server, path, between, *, limit, **filters):
    cursor, found = "", []
    while True:
        page = server.json(path, limit=limit, cursor=cursor, **filters)
        found += page["results"]
        assert page["has_more"] == ("next_cursor" in page)
        if not (cursor := page.get("next_cursor")):
            return found
        assert len(page["results"]) == limit
        between()


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("unique", [False, True])
def test_paging_loses_and_repeats_nothing_while_the_table_grows(start, add, serve, unique, indexed):
    times = [1000 * (n // 4) + 1_800_000_000_000 for n in range(10)]
    for log in (serve([]), serve([])):
        add(*(precertificate(f"{n}.a.test", time=t) for n, t in enumerate(times)), log=log)
    if indexed:
        Client().index()
    expected = Client().search(".a.test", unique=unique).results
    later = iter(range(10))

    def grow():
        """A certificate would take the place of its precertificate."""
        add(entry(f"{next(later)}.a.test", time=times[-1] + 5000))

    found = pages(start(), CERTS, grow, q=".a.test", unique=unique, limit=3)
    assert [(row["source_url"], row["cert_index"]) for row in found] == [
        (row["source_url"], row["cert_index"]) for row in expected
    ]


def test_another_programs_rows_with_no_time_are_paged_and_streamed(start):
    write_foreign("ct-table", keys("https://a.test", range(2)))
    server = start(feed_window="9999d")
    rows, stream = Client().read().read_all(), server.stream()
    rows = rows.set_column(0, "cert_index", [[2, 3]])
    rows = rows.set_column(2, "seen", pa.nulls(2, rows["seen"].type))
    write_deltalake("ct-table", rows, mode="append")
    first = server.json(CERTS, q="*", limit=1)
    rest = server.json(CERTS, q="*", cursor=first["next_cursor"])
    assert [row["cert_index"] for row in first["results"] + rest["results"]] == [1, 0, 3, 2]
    assert stream.indexes(2) == [2, 3]


def test_names_are_paged_while_earlier_ones_arrive(start, add):
    add(*(f"m{n}.test" for n in range(5)))
    batches = iter("abc")

    def grow():
        letter = next(batches)
        add(*(f"{letter}{n}.test" for n in range(5)))

    assert pages(start(), NAMES, grow, q=".test", limit=2) == [f"m{n}.test" for n in range(5)]


def test_a_later_page_is_as_complete_as_the_first(start, serve, fill):
    fill(serve(aged((1, 9), (1, 5), (1, 5.5), (1, 5.2))), "ct-table", (1, 4))
    first = (server := start()).json(CERTS, q="*", limit=2)
    second = server.json(CERTS, q="*", limit=2, cursor=first["next_cursor"])
    assert (first["complete"], second["complete"], len(second["results"])) == (True, True, 1)


def test_a_page_of_large_certificates_ends_early_and_loses_none(start, add, monkeypatch):
    add(*(entry(*(f"{n}-{i}.test" for i in range(200)), serial=n + 1) for n in range(5)))
    monkeypatch.setattr(paging, "_PAGE_BYTES", 4000)
    server, cursor, found = start(), "", []
    for _ in range(3):
        page = server.json(CERTS, q=".test", cursor=cursor)
        found.append([row["cert_index"] for row in page["results"]])
        cursor = page.get("next_cursor")
    assert (found, cursor) == ([[4, 3], [2, 1], [0]], None)


def test_a_cursor_of_folded_results_expires_with_the_history(start, add):
    add("a.test", "b.test")
    server, search = start(), {"q": ".test", "unique": True, "limit": 1}
    cursor = server.json(CERTS, **search)["next_cursor"]
    add("c.test")
    add("d.test")
    forget_commits("ct-table", before=3)
    for each in (cursor, cursor.rpartition("~")[2]):
        assert "vacuum; start again" in server.error(CERTS, 410, cursor=each, **search)


def test_a_cursor_needs_a_table_that_has_its_commit(start, add):
    add("a.test", "b.test")
    shutil.copytree("ct-table", "backup")
    add("c.test")
    shutil.copytree("ct-table", "copy")
    server = start()
    cursors = {path: server.json(path, q="*", limit=1)["next_cursor"] for path in ROUTES}
    for name in "de":
        add(f"{name}.test", table="backup")
    add(table="stranger")
    copy, restored, stranger = (start(table=name) for name in ("copy", "backup", "stranger"))
    for path, cursor in cursors.items():
        in_format_1 = cursor.rpartition("~")[2]
        for each in (cursor, in_format_1):
            assert len(copy.json(path, q="*", cursor=each)["results"]) == 2
        assert "restore; start again" in restored.error(path, 410, q="*", cursor=cursor)
        assert "another table" in stranger.error(path, 410, q="*", cursor=cursor)
        for damaged in (cursor[1:], cursor.removesuffix(in_format_1)):
            assert "next_cursor" in server.error(path, 400, q="*", cursor=damaged)
    for view, path in zip(("certificates", "names"), ROUTES, strict=True):
        restored.get("/", 410, q="*", view=view, cursor=cursors[path])


def test_a_cursor_may_have_any_depth_and_any_time_but_no_number_beyond_64_bits(start, add):
    add("a.test")
    server = start()

    def ask(status, depth, seen, index):
        cursor = base64.urlsafe_b64encode(json.dumps(["r1", depth, seen, "", index, None]).encode())
        return server.get(CERTS, status, q="*", cursor=cursor.decode()).json()

    assert len(ask(200, 10**9, 2**63 - 1, 0)["results"]) == 1
    assert ask(200, 0, -(2**63), 0)["results"] == []
    for numbers in ((2**63, 0), (0, 2**63)):
        assert "not a cursor" in ask(400, 0, *numbers)["error"]


def listing(query, cursor=None):
    async def find(context):
        async with open_job(context) as job:
            found.append(
                await paging.find_listing(query, 2, cursor, await SearchSnapshot.load(job))
            )
        return Report({})

    found = []
    Client().call(Command("listing", "", find))
    return found[0]


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("options", [{}, {"unique": True}, {"lists_names": True}])
def test_a_listing_has_a_total_and_leads_back_while_the_table_grows(add, indexed, options):
    add(*(entry(f"m{n}.test", serial=n + 1, time=10**12 + 1000 * n) for n in range(7)))
    if indexed:
        Client().index()
    query = SearchQuery([".test"], with_details=True, **options)
    seen = [listing(query)]
    add("a.test", entry("z.test", serial=99, time=10**12 + 2500))
    while cursor := seen[-1].page.next_cursor:
        seen.append(listing(query, cursor))
    assert [(each.first, each.total, each.precision) for each in seen] == [
        (first, 7, "exact") for first in (1, 3, 5, 7)
    ]
    for before, after in pairwise(seen):
        back = listing(query, after.previous_cursor)
        assert (back.page.results, back.first, back.total) == (before.page.results, before.first, 7)
        assert (back.previous_cursor is None) == (before.first == 1)


def test_a_total_is_an_estimate_if_the_index_cannot_judge_a_filter(add):
    add(*(entry(f"m{n}.test", serial=n + 1, time=10**12 + 1000 * n) for n in range(7)))
    Client().index()
    found = listing(SearchQuery([".test"], issuers=["CA"], with_details=True))
    assert (found.total, found.precision) == (7, "about")


@pytest.mark.parametrize(("unique", "precision"), [(True, "exact"), (False, "at least")])
def test_a_total_of_more_rows_than_memory_holds(add, monkeypatch, unique, precision):
    add(*(f"m{n}.test" for n in range(7)))
    monkeypatch.setattr("ctingest_search.sorter._MEMORY_BYTES", 1)
    found = listing(SearchQuery([".test"], unique=unique, with_details=True))
    assert (found.total, found.precision) == (7, precision)


def test_a_total_is_a_lower_bound_if_a_scan_stops_at_the_newest_days(add, monkeypatch):
    add(*(entry(f"m{n}.test", serial=n + 1, time=10**12 + n * 10**8) for n in range(7)))
    monkeypatch.setattr("ctingest_search.searcher._LARGE_SCAN", 1)
    found = listing(SearchQuery([".test"], with_details=True))
    assert (found.total, found.precision) == (4, "at least")
