"""The query API and its parameters."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest

from ctingest import Client
from ctingest_demo.server import Reply
from tests.support.aged import DAY, aged
from tests.support.commands import contents
from tests.support.named import entry, issued, precertificate

CERTS = "/api/query/certs"


def test_a_log_that_never_answers_does_not_hide_the_others(start, add, serve):
    add("a.test")
    add("b.test", log=(silent := serve([])))
    silent.fault = lambda request, reply: Reply(delay=40)
    logs = start().json("/api/logs")["logs"]
    assert [log["source_url"] for log in logs if log["error"]] == [silent.url]


def test_the_parameters_of_a_query(start, add):
    add(issued("old.corp.test", age=200 * DAY), "corp.test", "*.corp.test", "www.corp.test")
    growing = add("notcorp.test", entry("a.b.test"))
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


def test_bad_requests_get_one_line(start, add):
    growing = add("a.test")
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


@pytest.mark.usefixtures("processes")
def test_settings_for_other_commands_do_not_narrow_an_answer(start, add, monkeypatch):
    add("a.test", "b.test")
    Path("ctingest.toml").write_text('issuer = "nobody"')
    monkeypatch.setenv("CTINGEST_UNTIL", "2001-01-01")
    assert len(start().json(CERTS, q=".test")["results"]) == 2


def test_replies_fit_the_openapi_document_and_equal_the_commands(start, add, cli):
    add("a.test")
    server = start()
    document, (row,) = server.json("/openapi.json"), server.json(CERTS, q="a.test")["results"]
    queries = {"/": "output=json&q=a.test", CERTS: "q=a.test", "/api/query/names": "q=a.test"}
    replies = {
        path: server.json(f"{path.format(**row)}?{queries.get(path, '')}")
        for path in (*queries, "/api/cert/{sha256}", "/api/logs", "/health")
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


def test_nothing_is_written_even_when_an_entry_is_fetched(start, add):
    growing = add("a.test", columns="names")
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


def test_each_route_reads_the_parameters_that_the_openapi_document_gives_it(start, add):
    add("a.test")
    server = start()
    typed = [
        (path.format(sha256="0" * 64), each["name"])
        for path, item in server.json("/openapi.json")["paths"].items()
        for each in item["get"]["parameters"]
        if each["schema"] != {"type": "string"} and "200" in item["get"]["responses"]
        if each["schema"].get("type") != "array"
    ]
    assert {("/sse", "heartbeat"), ("/export.csv", "from"), (CERTS, "limit")} < set(typed)
    for path, name in typed:
        given = ({"output": "json"} if path == "/" else {}) | {name: "junk"}
        error = server.json(path, status=400, **given)["message" if "/v1/" in path else "error"]
        assert error.startswith(f"{name} is 'junk'; give it ")


def test_parameters_may_be_repeated_empty_or_in_any_case(start, add):
    add(precertificate("a.test"), entry("a.test"), "b.test", "c.test")
    server = start()
    for text, count in {
        "q=a.test&Q=b.test": 3,
        "CN=a.test&issuer=&limit=&to=": 2,
        "q=a.test&unique": 1,
        "q=a.test&unique=NO": 2,
    }.items():
        assert len(server.json(f"{CERTS}?{text}")["results"]) == count
