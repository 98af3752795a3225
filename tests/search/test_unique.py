"""Each certificate once, with the number of logs that have it."""

import random
import re
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from ctingest import Client, Command, Report
from ctingest.jobs import open_job
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from ctingest_search import searcher, sorter, unique
from ctingest_search.conditions import SearchQuery
from ctingest_search.query.query import Query, RowKey
from ctingest_search.search import search
from ctingest_search.snapshot import SearchSnapshot
from ctingest_shared.covers.time_range import TimeRange
from tests.support.aged import DAY
from tests.support.named import entry, misleading, precertificate
from tests.support.tables import keys, write_foreign

COUNT, HOUR = 24, 3_600_000
THIN = "seen,seen_date,update_type,all_domains"


def copies():
    """`(number, log, is_final, time)` for each entry. Some come days after the first."""
    rng = random.Random(0)
    return [
        (number, log, is_final, MIDNIGHT + number // 2 * HOUR + rng.choice(delays))
        for number in range(COUNT)
        for log in range(4)
        for is_final, delays in ((False, [0, 0, 1, 9000]), (True, [0, 5000, 3 * DAY * 1000]))
        if rng.random() < 0.45 or (log, is_final) == (number % 4, False)
    ]


def build_table(serve, columns):
    """Two certificates share each serial number."""
    logs = [
        serve(
            [
                (entry if is_final else precertificate)(f"{n}.test", serial=1 + n % 12, time=time)
                for n, held_by, is_final, time in copies()
                if held_by == log
            ]
        )
        for log in range(4)
    ]
    Client().run(log=[log.url for log in logs], from_=0, columns=columns)
    Client().index()
    return tuple(logs)


def pages(query, *, uses_index=True):
    """The rows of every page, and the first page's total."""

    async def run(context):
        found, totals = [], []
        async with open_job(context) as job:
            snapshot = await SearchSnapshot.load(job, uses_index=uses_index)
            while True:
                after = RowKey(*map(found[-1].get, RowKey._fields)) if found else None
                totals.append((answer := await search(snapshot, query, after)).total())
                found += (page := list(answer.rows()))
                if len(page) != query.limit:
                    return Report({"found": (found, totals[0])})

    return Client().call(Command("page", "", run)).found


def expected(is_match):
    """For each name, the time of the entry that stands for it, and the number of its logs."""
    found = {}
    for number in range(COUNT):
        held = [each[1:] for each in copies() if each[0] == number]
        if matching := [(not final, time) for log, final, time in held if is_match(log, time)]:
            found[f"{number}.test"] = min(matching)[1] * 1000, len({log for log, *_ in held})
    return found


@pytest.mark.parametrize("columns", ["all", f"{THIN},tbs_sha256"])
@pytest.mark.parametrize("way", ["index", "scan", "newest days", "duckdb"])
def test_the_pages_have_each_certificate_once_with_all_its_logs(shared, monkeypatch, columns, way):
    logs, middle = shared(build_table, columns), MIDNIGHT + 6 * HOUR + 1000
    monkeypatch.setattr(unique, "_ENTRIES_PER_RESULT", 2)
    monkeypatch.setattr(unique, "_FORMS_PER_RESULT", 1)
    if way == "newest days":
        monkeypatch.setattr(searcher, "_LARGE_SCAN", 1)
    if way == "duckdb":
        monkeypatch.setattr(sorter, "_MEMORY_BYTES", 1)
        monkeypatch.setattr(unique, "_LARGEST_WINDOW", 0)
    whole = SearchQuery(["*" if way == "newest days" else ".test"], unique=True, counts_logs=True)
    moment = datetime.fromtimestamp(middle / 1000, UTC)
    for query, is_match in (
        (whole, lambda log, time: True),
        (replace(whole, logs=[logs[1].url]), lambda log, time: log == 1),
        (replace(whole, times=TimeRange(moment)), lambda log, time: time >= middle),
        (replace(whole, times=TimeRange(None, moment)), lambda log, time: time < middle),
    ):
        rows, _ = pages(
            replace(query, limit=13 if way == "duckdb" else 5), uses_index=way != "scan"
        )
        found = {row["all_domains"][0]: (row["seen"], row["logs"]) for row in rows}
        assert (found, len(rows)) == (expected(is_match), len(found))
        assert [row["seen"] for row in rows] == sorted((row["seen"] for row in rows), reverse=True)


def build_hundred(serve):
    """Each certificate is in four logs. The oldest has come to a fifth after all the others."""
    entries = [entry(f"{n}.test", serial=n + 1, time=MIDNIGHT + 1000 * n) for n in range(100)]
    logs = (*(serve(entries) for _ in range(4)), serve([entry("0.test", time=MIDNIGHT + HOUR)]))
    Client().run(log=[log.url for log in logs], from_=0)
    Client().index()
    return logs


def test_a_page_reads_only_the_entries_of_the_newest_certificates(shared, monkeypatch):
    shared(build_hundred)
    read, parsed, original = set(), set(), Query.filter

    def note_rows(query, rows):
        noted = parsed if "tbs_sha256" in rows.column_names else read
        noted.update(rows["cert_index"].to_pylist())
        return original(query, rows)

    monkeypatch.setattr(Query, "filter", note_rows)
    found = Client().search(".test", unique=True, limit=2).results
    assert [row["cert_index"] for row in found] == [99, 98]
    assert (read, parsed) == ({0, 96, 97, 98, 99}, {96, 97, 98, 99})


@pytest.mark.parametrize(("limit", "precision"), [(60, "exact"), (30, "about")])
def test_the_total_counts_certificates(shared, limit, precision):
    shared(build_hundred)
    _, total = pages(SearchQuery([".test"], unique=True, limit=limit))
    assert total == sorter.Total(100, precision)


def counts_of_logs(result):
    return [int(each) for each in re.findall(r"cert +(\d+)  ", result.out)]


def build_pair(serve, columns):
    """One certificate, with its precertificate in two logs and its final form in another."""
    logs = [serve([make("a.test")]) for make in (precertificate, precertificate, entry)]
    Client().run(log=[log.url for log in logs], from_=0, columns=columns)
    return tuple(logs)


def test_only_the_printed_table_folds_by_default(cli, shared, monkeypatch):
    shared(build_pair, "all")
    assert counts_of_logs(cli("search", "a.test")) == [3]
    assert len(cli("search", "a.test", "--json").json["results"]) == 3
    assert len(cli("search", "a.test", "--format", "csv").out.splitlines()) == 1 + 3
    assert len(Client().search("a.test").rows) == 3
    listed = cli("search", "a.test", "--entries").out
    assert (listed.count("(entry 0"), "LOGS" in listed) == (3, False)
    assert "keep one of them" in cli("search", "a.test", "--entries", "--unique", code=2).line
    for value in ("true", "false"):
        monkeypatch.setenv("CTINGEST_UNIQUE", value)
        assert cli("search", "a.test", *["--entries"] * (value == "true")).out == listed


@pytest.mark.parametrize("has_index", [False, True])
def test_a_fingerprint_finds_one_form_and_counts_the_logs_of_both(cli, shared, has_index):
    shared(build_pair, "all")
    if has_index:
        cli("index")
    for row in Client().search("a.test").results:
        for limit in ((), ("--limit", 1)):
            result = cli("search", row["sha256"], *limit)
            is_precertificate = row["update_type"] == "PrecertLogEntry"
            assert (counts_of_logs(result), "precert" in result.out) == ([3], is_precertificate)


@pytest.mark.parametrize(
    ("columns", "shown", "says"),
    [(THIN, 3, "once for each entry"), (f"{THIN},sha256", 2, "final form count as two")],
)
def test_a_table_without_tbs_hashes_says_what_it_cannot_fold(cli, shared, columns, shown, says):
    shared(build_pair, columns)
    result = cli("search", "a.test")
    assert (result.out.count("(entry 0"), says in result.err) == (shown, True)


@pytest.mark.parametrize("uses_index", [False, True])
def test_unparsed_rows_and_another_programs_are_all_kept(serve, monkeypatch, uses_index):
    monkeypatch.setattr(unique, "_ENTRIES_PER_RESULT", 1)
    write_foreign("ct-table", keys("https://ct.example", range(4)))
    leaves = [b"no leaf", leaf_of(MIDNIGHT, b"a"), leaf_of(MIDNIGHT, misleading())] * 2
    Client().run(log=serve([LogEntry(leaf, None, ()) for leaf in leaves]).url, from_=0)
    Client().index()
    query = SearchQuery(["*"], unique=True, counts_logs=True, limit=3)
    rows, _ = pages(query, uses_index=uses_index)
    assert len({(row["source_url"], row["cert_index"]) for row in rows}) == len(rows) == 10
    assert {row["logs"] for row in rows} == {1}


def test_entries_that_another_program_stored_again_later_change_no_page(shared, monkeypatch):
    shared(build_table, "all")
    monkeypatch.setattr(unique, "_ENTRIES_PER_RESULT", 2)
    query = SearchQuery([".test"], unique=True, counts_logs=True, limit=5)
    before, rows = pages(query)[0], Client().read().read_all()
    later = pa.repeat(datetime(2026, 6, 9, tzinfo=UTC), len(rows)).cast(rows["seen"].type)
    for name, values in {"seen": later, "seen_date": pa.repeat("2026-06-09", len(rows))}.items():
        rows = rows.set_column(rows.schema.get_field_index(name), rows.field(name), values)
    write_deltalake("ct-table", rows, mode="append")
    assert pages(query)[0] == before
