"""The inventory, and how often it is taken."""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ctingest import Client
from ctingest_serve.watching import cache, queries
from tests.support.commands import wait_until
from tests.support.named import dated

INVENTORY = "/api/inventory"


def names(server, **parameters):
    return [each["name"] for each in server.json(INVENTORY, **parameters)["names"]]


def test_it_equals_the_commands_answer(start, serve, cli, processes):
    log = serve([dated("x.test"), dated("a.corp.test", age=80), dated("=1+1.corp.test")])
    Client().run(log=log.url, from_=1)
    Path("list").write_text(".corp.test")
    server, command = start(watchlist="list"), ("inventory", "--watchlist", "list")
    assert (found := server.json(INVENTORY)) == cli(*command, "--json").json
    reply = server.get(INVENTORY, format="csv")
    assert reply.text == cli(*command, "--format", "csv").out
    assert reply.headers["X-Ctingest-Covers-Since"] == found["covers_since"]
    listed = [row["name"] for row in csv.DictReader(reply.text.splitlines())]
    assert listed == ["a.corp.test", "'=1+1.corp.test"]
    assert "Covers 1 log since" in server.get("/inventory").text
    assert not Path("ct-table/_ctingest/alerts.sqlite").exists()


def test_filters(start, add):
    Path("list").write_text(".corp.test\nunseen.test")
    add(dated("gone.corp.test", age=99), dated("due.corp.test", age=80, by="Other"))
    add(dated("fine.corp.test"))
    server = start(watchlist="list")
    for name, value, expected in [
        ("expiring", "14d", ["due.corp.test"]),
        ("expiring", "7d", []),
        ("state", "due", ["due.corp.test"]),
        ("state", "valid", ["fine.corp.test"]),
        ("state", "expired", ["gone.corp.test"]),
        ("state", "unseen", ["unseen.test"]),
        ("text", "FINE", ["fine.corp.test"]),
        ("issuer", "other", ["due.corp.test"]),
    ]:
        assert names(server, **{name: value}) == expected
        assert server.get("/inventory", **{name: value}).text.count('"subject"') == len(expected)
    for value in ("14", "0d"):
        assert server.error(INVENTORY, 400, expiring=value).startswith("expiring is")


def test_a_long_inventory_has_pages(start, add):
    add("a.test")
    Path("list").write_text("\n".join(f"n{n}.test" for n in range(201)))
    server = start(watchlist="list")
    assert "1 to 200 of 201 names" in server.get("/inventory").text
    assert "201 to 201 of 201 names" in server.get("/inventory", page=9).text
    assert len(names(server)) == 201


def test_the_recorded_list_is_used_and_its_edits_are_noticed(start, watch):
    watch("a.corp.test", "b.test", alerts="file")
    server = start(alerts="file")
    assert names(server) == ["a.corp.test"]
    Path("list").write_text("b.test colour=red")
    assert "colour" in server.error(INVENTORY, 503)
    assert "colour" in server.get("/inventory", 503).text
    server.get("/alerts")
    Path("list").write_text("b.test")
    assert names(server) == ["b.test"]


def test_it_is_taken_again_only_after_a_change(start, watch, add, monkeypatch):
    watch("a.corp.test")
    taken, take = [], queries.take_inventory
    monkeypatch.setattr(queries, "take_inventory", lambda *a: taken.append(1) or take(*a))
    monkeypatch.setattr(cache, "_REST", 0)
    server = start(watchlist="list")
    with ThreadPoolExecutor() as threads:
        list(threads.map(server.get, ["/inventory", INVENTORY, "/alerts"] * 4))
    assert len(taken) == 1
    add("b.corp.test")
    wait_until(lambda: "b.corp.test" in names(server))
    # However busy the table is, a slow inventory is not taken at every request.
    monkeypatch.setattr(cache, "_REST", 1e6)
    version, count = server.metric("table_version"), len(taken)
    add("c.corp.test")
    wait_until(lambda: server.metric("table_version") > version)
    assert "c.corp.test" not in names(server)
    assert len(taken) == count


@pytest.mark.parametrize(
    ("of_follower", "of_server"),
    [(["--alerts", "file"], {"alerts": "file"}), ([], {"no_table": True, "watchlist": "list"})],
)
def test_a_follower_with_no_table(start, serve, spawn, cli, of_follower, of_server):
    Path("list").write_text(".corp.test")
    log, server = serve([dated("a.corp.test")]), start(**of_server)
    flags = "--no-table", "--watchlist", "list", *of_follower
    spawn("follow", "--log", log.url, "--from", 0, "--poll", 0.05, "--commit-every", 0, *flags)
    wait_until(lambda: server.json("/api/alerts")["alerts"])
    log.append(dated("b.corp.test"))
    wait_until(lambda: len(names(server)) == 2 and server.json("/api/alerts")["complete"])
    assert server.json(INVENTORY) == cli("inventory", *flags, "--json").json
    for path in ("/alerts", "/inventory"):
        shown = server.get(path).text
        assert "Covers 1 log" in shown
        assert 'href="/cert' not in shown
        assert "its key" not in shown
    assert not Path("ct-table").exists()
