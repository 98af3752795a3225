"""The certstream protocol, as other programs see it."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import trio

from ctingest import Client
from ctingest_demo.certificates import LogEntry, leaf_of
from ctingest_serve.web import streams
from tests.support import captured
from tests.support.commands import program, wait_until
from tests.support.named import entry

ROUTES = {"/": "lite", "/full-stream": "full", "/domains-only": "domains_only"}
NODE_CLIENT = """
const CertStreamClient = require("certstream");
new CertStreamClient((message) => console.log(message.data.leaf_cert.all_domains[0])).connect(%s);
"""


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def test_captured_entries_give_their_expected_messages(start, add, serve, listed, real):
    items = json.loads((real / "rfc6962/live_ct_2026-05.json").read_text())
    assert len(items) == 40
    add("first.test")
    server = start(feed_window="9999d")
    clients = {route: server.stream(route) for route in ROUTES}
    for part in (items[:20], items[20:]):
        log = serve([captured.entry_of(item) for item in part], first=part[0]["cert_index"])
        _, log_list = listed(log, description=part[0]["log_name"])
        Client().run(log=log.url, last=20, log_list=log_list)
        for route, kind in ROUTES.items():
            for item, message in zip(part, clients[route].read(20), strict=True):
                text = item[f"expected_{kind}"].replace(f'{item["log_url"]}"', f'{log.url}"')
                expected = json.loads(text.replace(item["log_url"], f"{log.url}/"))
                if kind != "domains_only":
                    expected["data"]["seen"] = message["data"]["seen"]
                assert without_nulls(message) == expected | {"cursor": message["cursor"]}


def test_entries_with_no_name_or_no_certificate(start, add):
    add("first.test")
    server = start(feed_window="9999d")
    lite, domains = server.stream(), server.stream("/domains-only")
    add(
        entry(addresses=["192.0.2.1"]),
        LogEntry(leaf_of(1_800_000_000_000, b"junk"), None, ()),
        "a.test",
    )
    address, junk = (message["data"]["leaf_cert"] for message in lite.read(2))
    assert address["extensions"]["subjectAltName"] == "IP Address:192.0.2.1"
    assert (address["subject"]["CN"], junk["subject"]["CN"], junk["all_domains"]) == (
        None,
        None,
        [],
    )
    assert domains.read(1)[0]["data"] == ["a.test"]


def events(lines, count):
    found, last_id = [], None
    while len(found) < count:
        field, _, value = next(lines).partition(": ")
        last_id = value if field == "id" else last_id
        if field == "data":
            found.append(json.loads(value))
            assert found[-1]["cursor"] == last_id
    return found


def test_server_sent_events_resume_from_the_last_id(start, add):
    add("first.test")
    server = start()
    with server.http.stream("GET", "/sse?stream=domains") as reply:
        add("a.test", "b.test")
        a, b = events(reply.iter_lines(), 2)
    assert (reply.headers["content-type"], a["data"]) == ("text/event-stream", ["a.test"])
    with server.http.stream("GET", "/sse", headers={"Last-Event-ID": a["cursor"]}) as reply:
        assert events(reply.iter_lines(), 1)[0]["cursor"] == b["cursor"]
    wait_until(lambda: server.metric("clients") == 0)
    assert "stream is 'all'" in server.error("/sse", 400, stream="all")


def test_heartbeats_that_are_asked_for_come_at_once_and_move_the_cursor(start, add, monkeypatch):
    monkeypatch.setattr(streams, "_HEARTBEAT_SECONDS", 0.1)
    add("first.test")
    server = start()
    plain, asking = server.stream(), server.stream("/?heartbeat=1&q=rare.test")
    (first,) = asking.read(1)
    add("a.test")
    wait_until(lambda: asking.read(1)[0]["cursor"] != first["cursor"])
    assert (first["message_type"], plain.names(1)) == ("heartbeat", ["a.test"])


def test_a_quiet_websocket_gets_heartbeats_and_server_sent_events_do_not(start, add, monkeypatch):
    monkeypatch.setattr(streams, "_HEARTBEAT_SECONDS", 0.1)
    add("first.test")
    server = start()
    with server.http.stream("GET", "/sse") as reply:
        for client in [server.stream(route, as_is=True) for route in ROUTES]:
            (message,) = client.read(1)
            assert message.keys() == {"message_type", "timestamp", "data", "cursor"}
            assert not (message["data"] and message["data"]["leaf_cert"]["all_domains"])
            assert message["message_type"] == "heartbeat"
        add("a.test")
        assert events(reply.iter_lines(), 1)[0]["message_type"] == "certificate_update"


def test_there_is_no_heartbeat_while_reading_the_table_hangs(start, add, monkeypatch):
    monkeypatch.setattr(streams, "_HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr("ctingest_serve.feed.feed._LONGEST_POLL", 0.5)
    monkeypatch.setattr("ctingest_serve.feed.subscription._LONGEST_WAIT", 0.05)
    add("first.test")
    server = start()
    client = server.stream("/?heartbeat=1")
    client.read(1)
    is_hanging, may_go_on = threading.Event(), threading.Event()

    async def hang(tail):
        is_hanging.set()
        await trio.to_thread.run_sync(may_go_on.wait, 60)

    with monkeypatch.context() as patch:
        patch.setattr("ctingest_serve.feed.tail.Tail.refresh", hang)
        wait_until(is_hanging.is_set)
        wait_until(lambda: server.http.get("/health").status_code == 503)
        began = time.time()
        time.sleep(0.5)
        ended = time.time()
    may_go_on.set()
    while (sent_at := client.read(1)[0]["timestamp"]) <= began:
        pass
    assert sent_at >= ended


def test_routes_are_as_tolerant_as_the_other_servers(start, add):
    add("first.test")
    server = start()
    lite, full, domains = map(server.stream, ("//", "/full-stream/", "//domains-only/?q=.test"))
    lite.socket.send("ping")
    with server.http.stream("GET", "/sse/?stream=domains-only") as reply:
        add("a.test", entry(addresses=["192.0.2.1"], time=round(time.time() * 1000)))
        (named,) = events(reply.iter_lines(), 1)
    assert lite.names(1) == named["data"] == ["a.test"]
    assert server.json("/domains-only/example.json") == domains.read(1)[0] == named
    assert server.json("/full-stream/example.json") == full.read(2)[1]
    assert server.json("/api/query/names/", q="a.test")["results"] == ["a.test"]
    assert "is a websocket" in server.error("/full-stream", 400)
    assert server.refusal_of_stream("/full") == 404


def test_the_newest_messages_span_commits(start, add):
    add(entry("old.test"))
    server = start()
    assert server.json("/latest.json") == {"messages": []}
    server.error("/example.json", 404)
    add(*(f"{n}.test" for n in range(20)))
    add(*(f"{n}.test" for n in range(20, 30)))
    messages = server.json("/latest.json")["messages"]
    assert [each["data"]["cert_index"] for each in messages] == list(range(6, 31))
    assert server.json("/example.json") == messages[-1]


@pytest.fixture(params=["PyPI", "npm"])
def command(request):
    if request.param == "PyPI":
        return lambda url: [sys.executable, "-u", "-m", "certstream.cli", "--url", url]
    node = program("node")
    if subprocess.run([node, "-e", "require('certstream')"], capture_output=True).returncode:
        reason = "npm's certstream is not in NODE_PATH"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return lambda url: [node, "-e", NODE_CLIENT % json.dumps(url)]


def test_a_certstream_client_works_unchanged(start, add, command, monkeypatch):
    monkeypatch.setattr(streams, "_HEARTBEAT_SECONDS", 0.1)
    add("first.test")
    server = start(feed_window="9999d")
    url = server.url.replace("http", "ws")
    with open("out", "w") as out, subprocess.Popen(command(url), stdout=out, stderr=out) as client:
        try:
            wait_until(lambda: "stablished" in Path("out").read_text())
            server.stream(as_is=True).read(2)  # by then the client has had a heartbeat too
            add(entry("no-common-name.test"), "a.test")
            wait_until(lambda: "a.test" in Path("out").read_text())
        finally:
            client.kill()
    assert "Error" not in Path("out").read_text()
