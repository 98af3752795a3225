"""Listing and acknowledging alerts."""

import sqlite3
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

from ctingest import Client
from tests.support.commands import contents, wait_until
from tests.support.named import dated
from tests.support.receiver import Receiver

ALERTS, ACKNOWLEDGE = "/api/alerts", "/api/alerts/acknowledge"
FILE = "ct-table/_ctingest/alerts.sqlite"
ROUTES = ["/alerts", "/inventory", ALERTS, "/api/inventory"]
HTML = {"Accept": "text/html"}
LOOKALIKE = "c\u043erp.test"


def names(server, **parameters):
    found = server.http.get(ALERTS, params=parameters).json()
    return [each["matched"][0] for each in found["alerts"]]


def id_of(server, name):
    return server.json(ALERTS, text=name)["alerts"][0]["id"]


@pytest.mark.parametrize("settings", [{}, {"watchlist": "list", "public": True}])
def test_the_routes_need_a_list_and_are_never_public(start, watch, settings):
    watch("a.corp.test")
    server = start(**settings)
    for path in ROUTES:
        server.get(path, 404)
        assert path not in server.get("/").text + server.get("/openapi.json").text
    assert server.http.post(ACKNOWLEDGE, json={"ids": ["0" * 8]}).status_code == 404


def test_a_variable_or_the_config_file_turns_them_on(start, watch, monkeypatch):
    watch("a.corp.test")
    Path("own.toml").write_text(f'alerts = "{FILE}"')
    assert names(start(config="own.toml")) == ["a.corp.test"]
    monkeypatch.setenv("CTINGEST_WATCHLIST", "list")
    assert 'href="/inventory"' in start().get("/").text


def test_the_server_works_with_the_watch_plugin_off(start, add):
    add("a.test")
    start(no_plugin="watch").get("/alerts", 404)


def test_a_mistyped_list_is_refused_at_the_start(cli):
    assert "nothing.txt" in cli("serve", "--listen", 0, "--watchlist", "nothing.txt", code=2).line


@pytest.mark.parametrize("settings", [{"alerts": "new/file"}, {"no_table": True, "alerts": "x"}])
def test_a_missing_file_is_an_empty_page_and_is_not_created(start, settings):
    before, server = contents(), start(**settings)
    assert "No alerts yet" in server.get("/alerts").text
    assert "No names yet" in server.get("/inventory").text
    assert [server.json(ALERTS)[key] for key in ("alerts", "complete")] == [[], False]
    assert server.http.post(ACKNOWLEDGE, json={"ids": ["0" * 8]}).status_code == 400
    assert contents() == before


def test_alerts_equal_the_commands_and_fit_the_openapi_document(start, watch, cli):
    watch("a.corp.test", "b.corp.test")
    server = start(watchlist="list")
    document, found = server.json("/openapi.json"), server.json(ALERTS)
    assert found["alerts"][::-1] == cli("watch", "--list", "--json").json["alerts"]
    assert (found["complete"], found["covers_since"]) == (True, None)
    marked = server.http.post(ACKNOWLEDGE, json={"ids": [found["alerts"][0]["id"]]}).json()
    replies = {ALERTS: found, ACKNOWLEDGE: marked, "/api/inventory": server.json("/api/inventory")}
    for path, reply in replies.items():
        (operation,) = document["paths"][path].values()
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(reply, schema := schema | {"components": document["components"]})
        assert not jsonschema.Draft202012Validator(schema).is_valid({})


def test_pages_have_open_alerts_first_and_no_summary(start, watch):
    with Receiver() as hook:
        watch(*(dated(f"{n}.corp.test", age=10 - n) for n in range(7)), notify=hook.url)
    assert hook.reasons() == ["summary"]
    server, seen, cursor = start(watchlist="list"), [], ""
    Client().watch(ack=[id_of(server, f"{n}.corp.test") for n in (6, 2)])
    while cursor is not None:
        found = server.json(ALERTS, limit=2, cursor=cursor)
        seen += (each["matched"][0][0] for each in found["alerts"])
        cursor = found["next_cursor"]
    assert "".join(seen) == "5431062"


def test_filters(start, watch):
    Path("list").write_text('~.corp.test\n.shop.test issuer="CDN"')
    encoded = LOOKALIKE.encode("idna").decode()
    entries = dated("a.corp.test", "other.test", age=3), dated(encoded, age=2)
    watch(*entries, dated("shop.test", by="Stranger"), dated("cdn.shop.test", by="CDN"))
    server = start(watchlist="list")
    Client().watch(ack=id_of(server, "a.corp"), note="Ticket 7")
    silenced = server.json(f"{ALERTS}?status=silenced")["alerts"][0]["id"]
    for name, value, expected in [
        ("status", "open", ["shop.test", encoded]),
        ("status", "acknowledged", ["a.corp.test"]),
        ("status", "silenced", ["cdn.shop.test"]),
        ("reason", "lookalike", [encoded]),
        ("item", ".Shop.test", ["shop.test"]),
        ("text", LOOKALIKE, [encoded]),
        ("text", "OTHER", ["a.corp.test"]),
        ("text", "stranger", ["shop.test"]),
        ("text", "ticket", ["a.corp.test"]),
        ("text", "%", []),
        ("since", "1h", ["shop.test", encoded, "a.corp.test"]),
        ("since", "2999-01-01", []),
        ("id", silenced[:12].upper(), ["cdn.shop.test"]),
        ("id", "0" * 12, []),
    ]:
        assert names(server, **{name: value}) == expected, (name, value)
        assert server.http.get("/alerts", params={name: value}).text.count("<h2><a") == len(
            expected
        )
    for name in ("status", "reason", "since", "id", "cursor", "limit", "unknown"):
        assert "; " in server.error(f"{ALERTS}?{name}=*", 400)
        assert 'role="alert"' in server.get(f"/alerts?{name}=*", 400, HTML).text


def test_a_program_acknowledges_beside_a_follower(start, watch, spawn, cli):
    log = watch("a.corp.test")
    flags = "--from", 0, "--poll", 0.05, "--commit-every", 0, "--watchlist", "list"
    spawn("follow", "--log", log.url, *flags)
    server = start(watchlist="list")
    log.append(dated("b.corp.test"))
    wait_until(lambda: len(names(server)) == 2)
    body = {"ids": [id_of(server, "a.corp")[:12]], "note": "Ours"}
    (marked,) = server.http.post(ACKNOWLEDGE, json=body).json()["alerts"]
    assert marked["note"] == "Ours"
    assert marked in cli("watch", "--list", "--json").json["alerts"]
    assert names(server, status="open") == ["b.corp.test"]


def test_a_bad_request_marks_nothing(start, watch):
    watch("a.corp.test")
    server = start(watchlist="list")
    known = id_of(server, "a.corp")
    bodies = [{"ids": ids} for ids in ([], ["all"], [known, "0" * 8], known, [known] * 5000)]
    for body in (*bodies, {"ids": [known], "note": "x" * 2001}, {"ids": [known], "why": ""}, []):
        assert server.http.post(ACKNOWLEDGE, json=body).status_code == 400
    for kind, content in [
        ("text/plain", f'{{"ids": ["{known}"]}}'),
        ("application/json", b'{"ids": ["\xff"]}'),
    ]:
        reply = server.http.post(ACKNOWLEDGE, content=content, headers={"Content-Type": kind})
        assert reply.status_code == 400
    for form in ({}, {"id": "all"}, {"shown": "all", "all": 1}, {"id": known, "note": "x" * 2001}):
        assert server.http.post("/alerts", data=form).status_code == 400
    assert server.error(ACKNOWLEDGE, 405).endswith("use POST")
    assert names(server, status="open") == ["a.corp.test"]


@pytest.mark.parametrize("token", [None, "correct-horse-battery"])
def test_another_sites_page_cannot_acknowledge(start, watch, token):
    watch("a.corp.test")
    server = start(watchlist="list", token=token, allow_host=["ct.test"] if token else [])
    server.http.post("/sign-in", data={"token": token or ""})
    known = id_of(server, "a.corp")

    def statuses(headers):
        return {
            server.http.post("/alerts", data={"id": known}, headers=headers).status_code,
            server.http.post(ACKNOWLEDGE, json={"ids": [known]}, headers=headers).status_code,
        }

    for headers in (
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site", "Origin": "https://ct.test:8443"},
        *([] if token else [{"Host": "other.test", "Origin": "http://other.test"}]),
    ):
        assert statuses(headers) == {403}, headers
    assert names(server, status="open") == ["a.corp.test"]
    assert statuses({"Origin": server.url, "Sec-Fetch-Site": "same-origin"}) == {303, 200}
    if token:
        server.http.cookies.clear()
        assert statuses({}) == {server.http.get(path).status_code for path in ROUTES} == {401}
        assert statuses({"Authorization": f"Bearer {token}"}) == {303, 200}


def test_a_stale_page_keeps_a_colleagues_note(start, watch):
    watch("a.corp.test")
    server = start(watchlist="list")
    Client().watch(ack=(known := id_of(server, "a.corp")), note="First")
    reply = server.http.post("/alerts", data={"id": known, "note": "Second"}, follow_redirects=True)
    assert "acknowledged already" in reply.text
    assert server.json(ALERTS)["alerts"][0]["note"] == "First"


def test_links_are_only_to_what_the_table_has(start, add):
    add(dated("old.corp.test", age=30), dated("new.corp.test"), columns="names")
    Path("list").write_text(".corp.test")
    Client().watch(watchlist="list")
    assert Client().optimize(keep="7d").deleted == 1
    server = start(watchlist="list")
    for path in ("/alerts", "/inventory"):
        assert 'href="/cert' in server.get(path, text="new.corp").text
        old = server.get(path, text="old.corp").text
        assert "<bdi>old.corp.test" in old
        assert 'href="/cert' not in old
    assert "its key" not in server.get("/alerts").text


def test_every_kind_of_alert_is_explained(start, watch):
    watch(dated("a.corp.test", age=85), warn_expiry=True)
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute(
            "INSERT INTO alerts (id, found, state, body, as_der, reason) VALUES ('ab', 1, 'sent',"
            " json_object('id', 'ab', 'reason', 'log_trouble', 'text', 'It is <down>',"
            " 'source_url', ''), x'', 'log_trouble')"
        )
    shown = start(watchlist="list").get("/alerts").text
    assert "no certificate lasted beyond" in shown
    assert "It is &lt;down&gt;" in shown
    assert shown.count(">Certificate</a>") == 2


def test_an_earlier_releases_file_is_shown_and_not_upgraded(start, watch):
    watch("a.corp.test", "c0rp.test")
    later = "new_names", "earlier_issuers", "is_provisional", "lookalikes", "matched_unicode"
    paths = ", ".join(f"'$.{key}'" for key in later)
    script = [f"UPDATE alerts SET body = json_remove(body, {paths})", "PRAGMA user_version = 2"]
    script += [f"DROP TABLE {n}" for n in ("findings", "backfills", "sightings", "warned", "marks")]
    script += ["DROP INDEX summarized", "DROP INDEX statuses"]
    script += [
        f"ALTER TABLE alerts DROP {n}" for n in ("reason", "acknowledged", "note", "summary")
    ]
    with closing(sqlite3.connect(FILE)) as db:
        db.executescript(";".join(script))
    before, server = Path(FILE).read_bytes(), start(alerts=FILE)
    assert server.get("/alerts").text.count("<h2><a") == 2
    assert "a.corp.test" in server.get("/inventory").text
    reply = server.http.post(ACKNOWLEDGE, json={"ids": [id_of(server, "a.corp")]})
    assert (reply.status_code, "earlier release" in reply.text) == (503, True)
    assert Path(FILE).read_bytes() == before


def test_a_damaged_file_is_an_error_of_the_server(start, add):
    add("a.test")
    Path("junk").write_text("This is no database. " * 20)
    server = start(alerts="junk")
    for path in ROUTES:
        assert "junk is not an alerts file" in server.get(path, 503).text
    server.get("/")
