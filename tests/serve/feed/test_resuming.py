"""A client gets every row that is due, or is told that it cannot."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio
from deltalake import DeltaTable

from ctingest import Client
from ctingest_serve.feed.subscription import Subscription
from tests.support.aged import DAY
from tests.support.commands import wait_until
from tests.support.named import issued
from tests.support.tables import forget_commits, stored


def newest_cursor(server):
    return server.json("/example.json")["cursor"]


def in_format_1(cursor):
    _, table, version, _, *key = cursor.split(".")
    return ".".join(["1", table, version, *key])


def delete_unused_files():
    """As a vacuum does to a table that keeps its commits for longer than its data."""
    assert DeltaTable("ct-table").vacuum(0, dry_run=False, enforce_retention_duration=False)


@pytest.fixture
def held(monkeypatch):
    """Until this is set, clients take no turn, as if they were slow."""
    released, next_messages = threading.Event(), Subscription.next_messages

    async def wait(self):
        await trio.to_thread.run_sync(released.wait, abandon_on_cancel=True)
        return await next_messages(self)

    monkeypatch.setattr(Subscription, "next_messages", wait)
    yield released
    released.set()


def test_a_cursor_works_on_a_copy_that_has_its_commit(start, add):
    add("a.test")
    first = newest_cursor(server := start())
    add("b.test")
    shutil.copytree("ct-table", "copy", copy_function=shutil.copyfile)
    add("c.test")
    later, copy = newest_cursor(server), start(table="copy")
    for cursor in (first, in_format_1(first)):
        assert copy.stream(f"/?cursor={cursor}").names(1) == ["b.test"]
    assert "restore" in copy.error("/sse", 410, cursor=later)


@pytest.mark.parametrize("commits", [1, 2])
def test_a_cursor_is_refused_after_a_restore_however_the_table_has_grown(
    start, add, serve, commits
):
    add("a.test")
    shutil.copytree("ct-table", "backup")
    before = newest_cursor(server := start())
    add("b.test")
    after, idle = newest_cursor(server), server.stream("/?heartbeat=1").read(1)[0]["cursor"]
    server.stop()
    for _ in range(commits):
        add("other.test", log=serve([]), table="backup")
    server = start(table="backup")
    for cursor in (after, idle, in_format_1(after)):
        assert "restore" in server.error("/sse", 410, cursor=cursor)
    assert server.stream(f"/?cursor={before}").names(1) == ["other.test"]


@pytest.mark.parametrize("commits", [1, 2])
def test_a_client_that_is_connected_during_a_restore_is_told(start, add, serve, commits):
    add("a.test")
    shutil.copytree("ct-table", "backup")
    add("b.test")
    for _ in range(commits):
        add("other.test", log=serve([]), table="backup")
    for file in Path("backup").glob("seen_date=*"):
        shutil.copytree(file, Path("ct-table", file.name), dirs_exist_ok=True)
    Path("ct-table/_delta_log").rename("later")
    Path("ct-table/_delta_log").symlink_to("../later")
    stream = (server := start()).stream()
    # In one step, so that the server never finds the table missing or shorter.
    Path("link").symlink_to("../backup/_delta_log")
    Path("link").replace("ct-table/_delta_log")
    assert stream.close_code() == 4410
    anew = server.stream()
    add()
    assert anew.names(1) == ["b.test"]


def test_a_cursor_whose_commit_is_gone_cannot_be_trusted(start, add):
    add("a.test")
    server = start()
    cursor = server.stream("/?heartbeat=1").read(1)[0]["cursor"]
    add("b.test")
    forget_commits("ct-table", before=2)
    assert "vacuum" in server.error("/sse", 410, cursor=cursor)
    assert server.stream(f"/?cursor={in_format_1(cursor)}").names(1) == ["b.test"]


@pytest.mark.parametrize("vacuum", [False, True])
def test_a_cursor_before_rows_that_keep_has_deleted_is_refused(start, add, vacuum):
    add(issued("first.test", age=4 * DAY))
    first = newest_cursor(server := start())
    stream = server.stream()
    add(issued("a.test", age=3 * DAY), issued("b.test", age=3 * DAY), "c.test")
    a, b, _ = (message["cursor"] for message in stream.read(3))
    assert Client().optimize(keep="1d").deleted == 3
    if vacuum:
        server.stop()
        delete_unused_files()
        server = start()
    assert "--keep" in server.error("/sse", 410, cursor=a)
    assert server.stream(f"/?cursor={first}").close_code() == 4410
    assert server.stream(f"/?cursor={b}").names(1) == ["c.test"]
    (newest,) = server.json("/latest.json")["messages"]
    assert newest["data"]["cert_index"] == 3
    # A browser would come back with the error's id.
    *_, last_id, event, data = server.get("/sse", cursor=first).text.strip().splitlines()
    assert (event, json.loads(data.removeprefix("data: "))["status"]) == ("event: error", 410)
    server.get("/sse", 410, {"Last-Event-ID": last_id.removeprefix("id: ")})


def test_deleting_rows_that_were_never_news_expires_no_cursor(start, add):
    add(issued("first.test", age=30 * DAY))
    server = start(feed_window="60s")
    cursor = server.stream("/?heartbeat=1").read(1)[0]["cursor"]
    add(issued("days.test", age=20 * DAY), issued("minutes.test", age=200), "a.test")
    assert Client().optimize(keep="120s").deleted == 3
    assert server.stream(f"/?cursor={cursor}").names(1) == ["a.test"]


def test_a_connected_client_gets_rows_that_are_deleted_at_once(start, add, held):
    add(issued("first.test", age=4 * DAY))
    stream = start().stream()
    add(issued("a.test", age=3 * DAY), "b.test")
    assert Client().optimize(keep="1d").deleted == 2
    held.set()
    assert stream.names(2) == ["a.test", "b.test"]


def test_it_is_told_if_their_files_are_gone_too(start, add, held):
    add(issued("first.test", age=4 * DAY))
    stream = (server := start()).stream()
    add(issued("a.test", age=3 * DAY), "b.test")
    assert Client().optimize(keep="1d").deleted == 2
    delete_unused_files()
    held.set()
    assert stream.close_code() == 4410
    anew = server.stream()
    add("c.test")
    assert anew.names(1) == ["c.test"]


def test_a_followers_catch_up_is_news_and_its_backfill_is_not(start, add, serve):
    add("first.test")
    stream = start(feed_window="60s").stream()

    def follow(log, rows, **settings):
        with ThreadPoolExecutor() as threads:
            client = Client(log=log.url, poll=0.1, commit_every=0.1)
            result = threads.submit(client.follow, **settings)
            wait_until(lambda: result.done() or stored("ct-table") == rows)
            client.interrupt()
            result.result()

    for rows in (3, 7):
        log = serve([issued("backfill.test", age=age) for age in (20 * DAY, 90)])
        follow(log, rows, from_=0)
        log.append(issued("days.test", age=8 * DAY))
        log.append(issued("minutes.test", age=90))
        follow(log, rows + 2)
        assert sorted(stream.names(2)) == ["days.test", "minutes.test"]
