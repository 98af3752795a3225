"""Which rows the feed gives, and in which order."""

import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio
from cachetools import LRUCache
from deltalake import DeltaTable

from ctingest import Client
from ctingest_demo.certificates import make_entries
from ctingest_serve.feed import chunk, commit, feed, repeats, subscription, tail
from ctingest_serve.feed.repeats import RecentCertificates
from tests.support.aged import DAY
from tests.support.commands import wait_until
from tests.support.named import entry, issued, precertificate
from tests.support.tables import EARLIER_NAMES, data_files, forget_commits, keys, write_foreign

ALWAYS = "9999d"


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (commit, subscription):
        monkeypatch.setattr(module, "CHUNK_KEYS", 3)
    monkeypatch.setattr(subscription, "_BATCH", 2)


def test_a_client_gets_what_is_committed_after_it_connects(start, add):
    add("before.test")
    server = start()
    add("still-before.test")
    stream = server.stream()
    add("a.test", "b.test")
    add("c.test")
    assert stream.names(3) == ["a.test", "b.test", "c.test"]


def test_compaction_repair_and_expiry_repeat_nothing(start, add):
    add(issued("old.test", age=3 * DAY), "a.test")
    stream = start().stream()
    add("b.test")
    add("c.test")
    assert stream.names(2) == ["b.test", "c.test"]
    assert Client().optimize().removed
    DeltaTable("ct-table").update({"not_after": "1"}, predicate="cert_index = 2")
    assert Client().verify(deep=True, repair=True).repaired
    assert Client().optimize(keep="1d").deleted
    DeltaTable("ct-table").delete("cert_index = 3")
    Client().run(from_=3)
    add("d.test")
    assert stream.names(2) == ["c.test", "d.test"]  # the first had been deleted, so it is new


def test_a_merge_gives_only_the_keys_that_it_adds(start, serve, fill, strategy):
    log = serve(10)
    fill(log, "ct-table", (0, 3), (6, 8))
    Client().optimize()
    stream = start(feed_window=ALWAYS).stream()
    Client().run(log=log.url, from_=0, to=8, staging_path="staged")
    Client().merge(staging_path="staged", strategy=strategy)
    fill(log, "ct-table", (9, 10))
    assert stream.indexes(4) == [3, 4, 5, 9]


@pytest.mark.usefixtures("small_chunks")
def test_clustered_rows_come_once_and_by_index(start, serve, fill):
    logs = [serve(20), serve(make_entries(20)[::-1])]
    fill(logs[0], "ct-table", (0, 1))
    stream = start(feed_window=ALWAYS).stream()
    Client().run(log=[log.url for log in logs], from_=0, staging_path="staged")
    Client().optimize(table="staged")
    Client().merge(staging_path="staged")
    sent = [message["data"] for message in stream.read(39)]
    for log, first in zip(logs, (1, 0), strict=True):
        own = [each["cert_index"] for each in sent if each["source"]["url"] == log.url]
        assert own == list(range(first, 20))


def test_a_backfill_of_old_entries_is_not_news(start, add):
    add("first.test")
    stream = start(feed_window="1h").stream()
    add(
        issued("old.test", age=9 * DAY), issued("late.test", age=3700), issued("new.test", age=1800)
    )
    assert stream.names(1) == ["new.test"]


@pytest.mark.usefixtures("small_chunks")
def test_every_cursor_resumes_after_its_message_through_a_restart_and_compaction(start, add, serve):
    add("first.test")
    server, other = start(), serve([])
    stream = server.stream()
    for number in range(5):
        other.append(issued(f"{number}.other.test"))
    add("a.test", "b.test", staging_path="stg")
    add(log=other, staging_path="stg")
    Client().merge(staging_path="stg")
    add("c.test", "d.test")
    messages = stream.read(9)
    server.stop()
    Client().optimize(vacuum=True)
    server = start()
    for at, message in enumerate(messages, 1):
        assert server.stream(f"/?cursor={message['cursor']}").read(9 - at) == messages[at:]
    last = server.stream(f"/?cursor={messages[-1]['cursor']}")
    add("e.test")
    assert last.names(1) == ["e.test"]


def test_an_expired_cursor_is_refused_and_never_skipped_past(start, add):
    add("first.test")
    server = start()
    stream = server.stream()
    for name in "abc":
        add(f"{name}.test")
    a, b, _ = (message["cursor"] for message in stream.read(3))
    server.stop()
    forget_commits("ct-table", before=3)
    server = start()
    assert server.refusal_of_stream(f"/?cursor={a}") == 410
    assert "expired" in server.error("/sse", 410, cursor=a)
    assert server.stream(f"/?cursor={b}").names(1) == ["c.test"]


def test_a_stream_ends_at_a_commit_whose_files_are_gone(start):
    write_foreign("ct-table", keys("https://a.test/", [0]))
    server = start(feed_window=ALWAYS)
    cursor = server.json("/example.json")["cursor"]
    server.stop()
    write_foreign("ct-table", keys("https://a.test/", [1]))
    (unread,) = set(data_files("ct-table")) - {min(data_files("ct-table"), key=os.path.getmtime)}
    DeltaTable("ct-table").optimize.compact()
    unread.unlink()
    assert start(feed_window=ALWAYS).stream(f"/?cursor={cursor}").close_code() == 4410


def test_a_bad_cursor_or_another_tables_is_refused(start, add):
    add("a.test")
    server = start()
    cursor = server.json("/example.json")["cursor"].split(".")
    assert server.refusal_of_stream("/?cursor=../x") == 400
    assert server.refusal_of_stream(f"/?cursor=1.{'0' * 16}.1") == 410
    assert server.refusal_of_stream(f"/?cursor=1.{cursor[1]}.99") == 410


def test_a_client_that_stops_reading_loses_nothing_and_holds_up_no_other(start, add, monkeypatch):
    monkeypatch.setattr(tail, "_CACHE_BYTES", 1 << 20)
    add("first.test")
    server = start(feed_window=ALWAYS)
    small_buffer = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)]
    slow = server.stream("/full-stream", sockopt=small_buffer)
    quick = server.stream("/full-stream")
    add(*make_entries(2500))
    assert quick.indexes(2500) == list(range(1, 2501))
    assert server.metric("messages_total") < 2 * 2500
    Client().optimize(vacuum=True, retention=0)
    assert slow.indexes(2500) == list(range(1, 2501))


@pytest.mark.usefixtures("small_chunks")
def test_a_client_whose_chunk_has_left_the_cache_reads_only_its_own_rows(start, add, monkeypatch):
    monkeypatch.setattr(LRUCache, "get", lambda self, key, default=None: default)
    add("first.test")
    stream = start().stream("/?q=.a.test")
    add("1.a.test", "b.test", "3.a.test", "4.a.test", "5.a.test", "6.a.test")
    assert stream.indexes(5) == [1, 3, 4, 5, 6]


def test_a_table_that_is_restored_from_a_backup_ends_its_streams(start, add):
    add("a.test")
    shutil.copytree("ct-table", "backup")
    add("b.test")
    stream = start().stream()
    Path("ct-table").rename("later")
    Path("backup").rename("ct-table")
    assert stream.close_code() == 4410


def test_a_message_is_rendered_once_for_all_clients(start, add, monkeypatch):
    rendered, render = [], chunk.render
    monkeypatch.setattr(chunk, "render", lambda *given: rendered.append(1) or render(*given))
    add("first.test")
    server = start()
    streams = [server.stream(path) for path in ("/", "/", "/?q=.test")]
    add("a.test", "b.test")
    assert [stream.names(2) for stream in streams] == [["a.test", "b.test"]] * 3
    assert len(rendered) == 2


@pytest.mark.parametrize("path", ["/", "/?q=*1*.test", "/latest.json"])
def test_the_cache_counts_the_messages_that_it_holds(start, add, monkeypatch, path):
    caches = []
    monkeypatch.setattr(
        tail, "LRUCache", lambda *given: caches.append(LRUCache(*given)) or caches[-1]
    )
    add("first.test")
    server = start()
    stream = server.stream(path) if "json" not in path else None
    add(*(f"{n}.test" for n in range(60)))
    assert stream.read(15) if stream else server.json(path)["messages"]
    chunks = [cache for cache in caches if cache.maxsize == tail._CACHE_BYTES]
    held = sum(each.size for cache in chunks for each in cache.values())
    assert sum(cache.currsize for cache in chunks) == held > 0


def test_a_rare_filter_has_only_its_own_rows_rendered(start, add, monkeypatch):
    rendered, render = [], chunk.render
    monkeypatch.setattr(chunk, "render", lambda *given: rendered.append(1) or render(*given))
    add("first.test")
    server = start()
    rare = server.stream("/full-stream?q=7.test")
    cursor = server.json("/example.json")["cursor"]
    add(*(f"{n}.test" for n in range(100)))
    (alone,) = rare.read(1)
    assert len(rendered) == 2
    # The others are parsed in a batch, and a second server parses this one with them.
    every = server.stream(f"/full-stream?cursor={cursor}").read(100)
    assert (len(rendered), every[7]) == (101, alone)
    assert start().stream(f"/full-stream?cursor={cursor}").read(100) == every


def test_clients_that_connect_at_once_share_a_look_at_the_table(start, add, monkeypatch):
    monkeypatch.setattr(feed, "_LOCAL_POLL", 3600)
    add("first.test")
    server, looks, may_go_on = start(), [], threading.Event()
    look = tail.Tail._move_to_latest

    async def look_and_wait(self):
        await look(self)
        looks.append(1)
        await trio.to_thread.run_sync(may_go_on.wait, 60)

    monkeypatch.setattr(tail.Tail, "_move_to_latest", look_and_wait)
    with ThreadPoolExecutor(20) as threads:
        early = threads.submit(server.stream)
        wait_until(lambda: looks)
        add("a.test")
        later = [threads.submit(server.stream) for _ in range(19)]
        wait_until(lambda: server.metric("clients") == 20)
        may_go_on.set()
    assert len(looks) == 2
    add("b.test")
    server.stream()  # which notices the commit, as there is no poll
    assert [each.result().names(1) for each in later] == [["b.test"]] * 19
    assert early.result().names(1) in (["a.test"], ["b.test"])


def test_filters(start, add):
    add("first.test")
    server, last = start(feed_window=ALWAYS), entry("x.corp.test", addresses=["192.0.2.9"])
    expected = {
        "q=*.corp.test": [2, 5],
        "q=192.0.2.0/24": [4, 5],
        "domain=corp.test,other.test": [1, 2, 5],
        "domain=corp.test&issuer=example+trust": [1, 2],
    }
    streams = {query: server.stream(f"/?{query}") for query in expected}
    add("corp.test", "a.corp.test", "notcorp.test", entry(addresses=["192.0.2.1"]), last)
    assert {
        query: streams[query].indexes(len(each)) for query, each in expected.items()
    } == expected
    assert server.refusal_of_stream(f"/?q={'*a*,' * 51}") == 400
    assert server.refusal_of_stream("/?q=300.0.0.0/8") == 400


def test_unique_leaves_out_copies_and_the_other_form(start, add, serve):
    add("first.test")
    stream = start(feed_window=ALWAYS).stream("/?unique=true")
    add(precertificate("a.test"), entry("a.test"), entry("b.test"))
    add(entry("b.test"), entry("c.test"), log=serve([]))
    assert stream.names(3) == ["a.test", "b.test", "c.test"]


def test_a_certificate_is_remembered_for_fifteen_minutes(monkeypatch):
    now = 0
    monkeypatch.setattr(repeats.time, "monotonic", lambda: now)
    recent = RecentCertificates()
    assert recent.add(["a", "a", "", ""]).tolist() == [True, False, True, True]
    now = 890
    assert recent.add(["a", "b"]).tolist() == [False, True]
    now = 920
    assert recent.add(["a", "b"]).tolist() == [True, False]


def test_a_thin_table_gives_what_it_has(start, add):
    add("first.test", columns=EARLIER_NAMES)
    server = start()
    stream = server.stream("/full-stream")
    add("a.test")
    (leaf,) = (message["data"]["leaf_cert"] for message in stream.read(1))
    assert (leaf["all_domains"], leaf["subject"]["CN"]) == (["a.test"], None)
    assert leaf["issuer"]["O"] == "Example Trust"
    assert not {"as_der", "sha256"} & leaf.keys()
    assert "sha256" in server.error("/sse", 400, unique=1)


@pytest.mark.usefixtures("small_chunks")
def test_another_programs_commits(start):
    write_foreign("ct-table", keys("https://a.test/", [0]), base64_der=True)
    stream = start(feed_window=ALWAYS).stream("/full-stream")
    write_foreign("ct-table", keys("https://a.test/", [9, 1, 5, 5, 7]), base64_der=True)
    DeltaTable("ct-table").optimize.compact()
    write_foreign("ct-table", keys("https://a.test/", [2]), base64_der=True)
    messages = [message["data"] for message in stream.read(5)]
    assert [each["cert_index"] for each in messages] == [1, 5, 7, 9, 2]
    assert messages[0]["leaf_cert"]["all_domains"] == ["foreign"]


@pytest.mark.parametrize("kind", ["s3", "catalog"])
def test_a_table_on_s3_or_in_a_catalog(start, add, request, kind):
    table = {"catalog": "sqlite:///catalog.db"}
    table = {"table": request.getfixturevalue("s3")} if kind == "s3" else table
    add("first.test", **table)
    server = start(**table)
    stream = server.stream()
    add("a.test", **table)
    assert stream.names(1) == ["a.test"]
    assert len(server.json("/api/query/certs", q=".test")["results"]) == 2


def test_a_table_that_appears_and_is_replaced(start, add):
    server = start()
    assert server.json("/health") == {"healthy": True, "table": "absent"}
    assert "no table" in server.error("/api/query/certs", 503, q="a.test")
    assert server.refusal_of_stream() == 503
    add("a.test", columns="names")
    wait_until(lambda: server.json("/health")["table"] == "readable")
    stream = server.stream()
    Path("ct-table").rename("gone")
    shutil.rmtree("gone")
    assert stream.close_code() == 4410
    add()
    wait_until(lambda: server.http.get("/example.json").is_success)
    assert server.json("/example.json")["data"]["leaf_cert"]["sha256"]
