"""The query API, downloads, and crt.sh's form."""

import csv
import hashlib
import io
import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from ctingest import Client, UsageError
from ctingest_demo.server import Reply
from ctingest_serve.errors import Expired
from ctingest_serve.queries import downloads
from ctingest_serve.queries import search as paging
from ctingest_serve.queries.search import Search, find_certificates, find_names
from tests.support.aged import DAY, aged
from tests.support.commands import contents
from tests.support.named import entry, issued, precertificate
from tests.support.tables import forget_commits, keys, write_foreign

CERTS = "/api/query/certs"


def pages(find, search, size, between=lambda: None):
    cursor, found = None, []
    while True:
        page = find(search, size, cursor, Client())
        found += page.results
        assert page.has_more == bool(page.next_cursor)
        if not (cursor := page.next_cursor):
            return found
        assert len(page.results) == size
        between()


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("unique", [False, True])
def test_paging_loses_and_repeats_nothing_while_the_table_grows(add, serve, unique, indexed):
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

    found = pages(find_certificates, Search([".a.test"], unique=unique), 3, grow)
    assert [(row.source_url, row.cert_index) for row in found] == [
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


def test_a_log_that_never_answers_does_not_hide_the_others(start, add, serve):
    add("a.test")
    add("b.test", log=(silent := serve([])))
    silent.fault = lambda request, reply: Reply(delay=40)
    logs = start().json("/api/logs")["logs"]
    assert [log["source_url"] for log in logs if log["error"]] == [silent.url]


def test_names_are_paged_while_earlier_ones_arrive(add):
    add(*(f"m{n}.test" for n in range(5)))
    batches = iter("abc")

    def grow():
        letter = next(batches)
        add(*(f"{letter}{n}.test" for n in range(5)))

    assert pages(find_names, Search([".test"]), 2, grow) == [f"m{n}.test" for n in range(5)]


def test_a_cursor_of_folded_results_expires_with_the_history(add):
    add("a.test", "b.test")
    search = Search([".test"], unique=True)
    cursor = find_certificates(search, 1, None, Client()).next_cursor
    add("c.test")
    add("d.test")
    forget_commits("ct-table", before=3)
    with pytest.raises(Expired):
        find_certificates(search, 1, cursor, Client())


def test_the_parameters_of_a_query(start, add, growing):
    add(issued("old.corp.test", age=200 * DAY), "corp.test", "*.corp.test", "www.corp.test")
    add("notcorp.test", entry("a.b.test"))
    server, today = start(), datetime.now(UTC).date()
    old = str(datetime.fromisoformat(Client().search("old.corp.test").results[-1]["seen"]).date())

    def names(**parameters):
        found = server.json(CERTS, **parameters)["results"]
        return sorted(row["all_domains"][0].removesuffix(".test") for row in found)

    assert names(domain="WWW.corp.test") == ["www.corp"]
    assert names(domain="*.corp.test") == ["*.corp", "old.corp", "www.corp"]
    assert server.json("/api/query/names", domain="zz.corp.test")["results"] == []
    assert names(domain="tcor") == ["notcorp"]
    assert names(q="www.corp.test notcorp.test") == ["*.corp", "notcorp", "www.corp"]
    assert names(q="old.*", unexpired="true") == []
    assert names(issuer="CN=CA") == ["a.b"]
    assert names(**{"from": old, "to": old, "issuer": "trust"}) == ["old.corp"]
    assert names(q="*corp*", to=str(today - timedelta(2)), log=growing.url) == ["old.corp"]
    first = server.json(CERTS, q="*", limit=4)
    rest = server.json(CERTS, q="*", limit=9999, cursor=first["next_cursor"])
    assert (len(rest["results"]), rest["has_more"], "next_cursor" in rest) == (2, False, False)
    assert rest["logs"] == [
        {"source_url": growing.url, "start": 0, "stop": 6, "missing": 0, "floor": 0}
    ]
    assert (rest["version"], rest["complete"]) == (2, True)


def test_bad_requests_get_one_line(start, add, growing):
    add("a.test")
    Path("secret").write_text("a.test")
    server = start()
    for parameters in (
        {},
        {"q": "a", "domain": "b"},
        {"from": "2026-13-01"},
        {"to": "9999-12-31"},
        {"q": "a", "limit": "0"},
        {"q": "a", "unique": "maybe"},
        {"q": "a", "cursor": "é"},
        {"q": "a", "cursor": "W10"},
        {"q": "a\0"},
        {"q": ","},
        {"q": "a" * 600},
        {"q": "a," * 1001},
        *({"q": text} for text in ("@secret", "b,@secret", "\uff20secret", "b\uff0c@secret", "-")),
    ):
        assert "; " in server.error(CERTS, 400, **parameters)
    assert "no rows of that log" in server.error(CERTS, 404, q="a", log="secret")
    server.error("/api/cert", 404, log=growing.url, index=2**63 - 1)
    server.error("/api/cert/abc", 400)
    assert "ct-table" not in server.error(f"/api/cert/{'0' * 64}", 404)
    server.error("/api/nothing", 404)
    assert server.http.post(CERTS).status_code == 405


def test_settings_for_other_commands_do_not_narrow_an_answer(start, add, monkeypatch):
    add("a.test", "b.test")
    Path("ctingest.toml").write_text('issuer = "nobody"')
    monkeypatch.setenv("CTINGEST_UNTIL", "2001-01-01")
    assert len(start().json(CERTS, q=".test")["results"]) == 2


def test_replies_fit_the_openapi_document_and_equal_the_commands(start, add, cli):
    add("a.test")
    server = start()
    document, (row,) = server.json("/openapi.json"), server.json(CERTS, q="a.test")["results"]
    replies = {
        path: server.json(path.format(**row), q="a.test", output="json")
        for path in ("/", CERTS, "/api/query/names", "/api/cert/{sha256}", "/api/logs", "/health")
    }
    for path, reply in replies.items():
        content = document["paths"][path]["get"]["responses"]["200"]["content"]
        schema = content["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.validate(reply, schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid({})
    assert replies["/api/cert/{sha256}"] == cli("show", row["sha256"], "--json").json
    status = cli("status", "--daily", "--json").json
    status["logs"][0]["head_time"] = replies["/api/logs"]["logs"][0]["head_time"]
    assert replies["/api/logs"] == status
    assert (row["subject"], row["is_ca"], row["source_name"] is None) == (
        "/CN=a.test",
        False,
        False,
    )


def test_crtsh_gives_each_certificate_once(start, add, serve):
    entries = precertificate("corp.test", serial=171), entry("corp.test", serial=171)
    add(*entries, issued("other.test", "www.corp.test"), "notcorp.test")
    add(*entries, log=serve([]))
    server = start()
    found = server.json("/", q="%.corp.test", output="json")
    assert found == server.json("/", dNSName="corp.test", output="json")
    assert [row["name_value"] for row in found] == ["www.corp.test", "corp.test", "corp.test"]
    assert [row["common_name"] for row in found] == ["other.test", None, None]
    assert found[0]["issuer_name"].startswith("C=US, O=Example Trust, CN=")
    assert len({row["id"] for row in found}) == 3
    assert found[1]["issuer_ca_id"] == found[2]["issuer_ca_id"] != found[0]["issuer_ca_id"]
    times = [found[1][key] for key in ("entry_timestamp", "not_after", "serial_number")]
    assert times == ["2026-05-01T00:00:00.000", "2049-01-01T00:00:00", "ab"]
    assert len(server.json("/", Identity="corp.test", output="json", deduplicate="Y")) == 2
    (row,) = Client().search("notcorp.test").results
    pem = server.get("/", d=row["sha256"].replace(":", "")).text
    assert hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).digest().hex(":").upper() == row["sha256"]


def test_an_answer_that_is_too_long_is_refused_and_not_cut(add, monkeypatch):
    add("a.test", "b.test")
    monkeypatch.setattr(downloads, "MOST_RESULTS", 1)
    for find, arguments in (
        (downloads.as_crtsh, ()),
        (downloads.all_certificates, (True,)),
        (downloads.all_names, (False,)),
    ):
        find(Search(["a.test"]), *arguments, file := io.BytesIO(), Client())
        assert b"a.test" in file.getvalue()
        with pytest.raises(UsageError, match="too many for one reply"):
            find(Search([".test"]), *arguments, io.BytesIO(), Client())


def test_downloads_are_whole_and_say_if_the_table_is_not(start, serve, fill):
    log = serve(1500)
    fill(log, "ct-table", (0, 10), (11, 1500))
    server = start()
    reply = server.get("/export.csv", q="*")
    assert len(list(csv.DictReader(reply.text.splitlines()))) == 1499
    assert reply.headers["x-ctingest-complete"] == "false"
    names = server.json("/export.json", q="*", view="names")
    assert (names["results"], names["complete"]) == (
        Client().search("*", format="names").names,
        False,
    )
    assert len(server.json(CERTS, q="*", limit=501)["results"]) == 500


def test_nothing_is_written_even_when_an_entry_is_fetched(start, add, growing):
    add("a.test", columns="names")
    growing.append(issued("b.test"))
    before, server = contents(), start()
    assert server.json("/api/cert", log=growing.url, index=0)["proved"]
    assert server.json("/api/logs")["logs"][0]["lag"] == 1
    assert server.json(CERTS, q="a.test")["results"][0]["sha256"] is None
    server.stop()
    assert contents() == before


def test_every_form_of_an_answer_says_what_it_covers(start, serve, fill):
    fill(serve(aged((1, 9), (1, 5), (1, 4), (1, 3))), "ct-table", (1, 4))
    server, since = start(), Client().search("*").covers_since
    early = {"q": "*", "from": "2001-01-01"}
    for path in (CERTS, "/api/query/names", "/export.json"):
        reply = server.json(path, **early)
        assert (reply["covers_since"], reply["complete"]) == (since, False)
    headers = server.get("/export.csv", **early).headers
    assert (headers["x-ctingest-covers-since"], headers["x-ctingest-complete"]) == (since, "false")
    assert server.get("/", q="%.example", output="json").headers["x-ctingest-covers-since"] == since
    page, day = server.get("/", **early).text, datetime.fromisoformat(since)
    assert f"Covers 1 log since {day.day} {day:%B}" in page
    assert "the table reaches back only to" in page


def test_a_later_page_is_as_complete_as_the_first(serve, fill):
    fill(serve(aged((1, 9), (1, 5), (1, 5.5), (1, 5.2))), "ct-table", (1, 4))
    first = find_certificates(Search(["*"]), 2, None, Client())
    second = find_certificates(Search(["*"]), 2, first.next_cursor, Client())
    assert (first.complete, second.complete, len(second.results)) == (True, True, 1)


def test_a_page_of_large_certificates_ends_early_and_loses_none(add, monkeypatch):
    add(*(entry(*(f"{n}-{i}.test" for i in range(200)), serial=n + 1) for n in range(5)))
    monkeypatch.setattr(paging, "_PAGE_BYTES", 4000)
    cursor, found = None, []
    for _ in range(3):
        page = find_certificates(Search([".test"]), 50, cursor, Client())
        found.append([row.cert_index for row in page.results])
        cursor = page.next_cursor
    assert (found, cursor) == ([[4, 3], [2, 1], [0]], None)


def test_an_export_that_fails_midway_is_an_error(start, add):
    add("a.test", "b.test")
    Path("full.py").write_text(
        "import os, resource\n"
        f"if os.getpid() != {os.getpid()}:\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))\n"
        "import ctingest\n"
        "@ctingest.hookimpl\n"
        "def ctingest_options(): return []\n"
    )
    server = start(plugin="full")
    for path in ("/export.csv", "/export.json", "/"):
        assert "cannot prepare the download" in server.error(path, 503, q=".test", output="json")
    reply = server.get("/export.csv", q=".test", view="names")
    assert (reply.text, reply.headers["content-length"]) == ("name\na.test\nb.test\n", "19")
