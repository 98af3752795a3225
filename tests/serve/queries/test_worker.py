"""A worker keeps its table open, and follows what happens to it."""

import shutil
from pathlib import Path

import pytest
from deltalake import DeltaTable

from ctingest import Client
from ctingest_search.index.manifest import Manifest
from ctingest_serve.queries import worker
from tests.support.commands import wait_until

CERTS = "/api/query/certs"


@pytest.fixture
def opened(monkeypatch):
    """A list with an item for each time that a worker has opened the table."""
    calls, open_job = [], worker.open_job
    monkeypatch.setattr(worker, "open_job", lambda context: calls.append(1) or open_job(context))
    return calls


def names(server):
    return server.json("/api/query/names", q=".test")["results"]


def replace_table(server, other):
    """The feed answers 503 between the two tables, so this waits for it to open the new one."""
    before = server.json("/example.json")["cursor"]
    Path("ct-table").rename("earlier")
    Path(other).rename("ct-table")
    wait_until(lambda: server.http.get("/example.json").json().get("cursor", before) != before)


def test_it_opens_the_table_once_through_commits_compaction_and_bad_requests(start, add, opened):
    add("a.test")
    server = start()
    assert names(server) == ["a.test"]
    add("b.test")
    Client().index()
    assert names(server) == ["a.test", "b.test"]
    add("c.test")
    assert Client().optimize(vacuum=True, retention=0).vacuumed
    server.error(CERTS, 400, q="a" * 63)
    server.error(f"/api/cert/{'0' * 64}", 404)
    (row,) = server.json(CERTS, q="c.test")["results"]
    assert server.json(f"/api/cert/{row['sha256']}")["all_domains"] == ["c.test"]
    assert len(opened) == 1


def test_it_reads_the_commits_since_the_index_once_for_each_change(start, add, monkeypatch):
    calls, unchanged_in = [], Manifest.unchanged_in
    add("a.test", "b.test")
    Client().index()
    monkeypatch.setattr(Manifest, "unchanged_in", lambda *a: calls.append(1) or unchanged_in(*a))
    server = start()
    assert names(server) == names(server) == ["a.test", "b.test"]
    assert len(calls) == 1
    DeltaTable("ct-table").update({"all_domains": "['new.test']"}, predicate="cert_index = 0")
    assert names(server) == ["b.test", "new.test"]
    Client().index()
    calls.clear()
    assert names(server) == names(server) == ["b.test", "new.test"]
    assert len(calls) == 1


def test_it_notices_a_restored_table_that_has_grown_to_the_same_version(start, add, serve):
    add("a.test")
    shutil.copytree("ct-table", "backup")
    add("b.test")
    Client().index()
    add("other.test", log=serve([]), table="backup")
    shutil.copytree("ct-table/_ctingest/index", "backup/_ctingest/index")
    cursor = (server := start()).json(CERTS, q=".test", limit=1)["next_cursor"]
    replace_table(server, "backup")
    assert names(server) == ["a.test", "other.test"]
    assert "restore" in server.error(CERTS, 410, q=".test", cursor=cursor)


def test_it_notices_a_table_that_is_replaced_by_one_with_other_columns(start, add):
    add("a.test", columns="names")
    add("b.test", table="full")
    server = start()
    assert [row["sha256"] for row in server.json(CERTS, q="*")["results"]] == [None]
    replace_table(server, "full")
    assert [len(row["sha256"]) for row in server.json(CERTS, q="*")["results"]] == [95, 95]


def test_it_recovers_from_a_table_that_could_not_be_read(start, add):
    add("a.test")
    server = start()
    assert names(server) == ["a.test"]
    (file,) = Path("ct-table").glob("seen_date=*/*.parquet")
    file.rename("aside")
    assert file.name in server.error(CERTS, 503, q="a.test")
    Path("aside").rename(file)
    assert names(server) == ["a.test"]
