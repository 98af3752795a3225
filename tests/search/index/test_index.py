import shutil
import signal
from pathlib import Path

import pytest
from deltalake import DeltaTable

from ctingest import Client
from ctingest.coverage import count_keys, from_lists
from ctingest_search import searcher
from ctingest_search.index import lookup, update
from tests.support.commands import Result, wait_until
from tests.support.named import entry
from tests.support.tables import stored

FOLDER = Path("ct-table/_ctingest/index")


@pytest.fixture
def indexed(shared):
    def build(serve):
        log = serve([entry(f"{n}.a.test", serial=n + 1, time=1000 * n) for n in range(100)])
        for stop in (30, 60):
            Client().run(log=log.url, from_=0, to=stop)
        assert Client().index().added == 60
        return log

    return shared(build)


def count(*patterns, **flags):
    return len(Client().search(*patterns, **flags).rows)


def test_only_what_the_index_lacks_is_scanned(cli, serve, fill, place, scanned):
    log, table = serve([entry(f"{n}.a.test") for n in range(100)]), f"{place}/ct"
    fill(log, table, (0, 60))
    cli("index", "--table", table)
    assert (count(".a.test", table=table), scanned()) == (60, 0)
    fill(log, table, (60, 100))
    assert (count(".a.test", table=table), scanned()) == (100, 40)
    assert cli("index", "--table", table, "--json").json["added"] == 40
    assert (count("*7.a*", table=table), scanned()) == (10, 0)
    cli("index", "--drop", "--table", table)
    assert (count(".a.test", table=table), scanned()) == (100, 100)


@pytest.mark.parametrize("catalog", [None, "sqlite:///catalog.db"])
def test_compaction_leaves_the_index_whole(serve, scanned, catalog):
    log, ct = serve([entry(f"{n}.a.test") for n in range(60)]), Client(catalog=catalog)
    ct.run(log=log.url, from_=0, to=30)
    ct.run(log=log.url, from_=0)
    ct.index()
    assert ct.optimize(no_plugin="search", vacuum=True, retention="0").removed == 2
    assert (len(ct.search(".a.test").rows), scanned(), ct.index().added) == (60, 0, 0)


def test_optimize_keeps_an_index_and_makes_none(cli, indexed, fill, scanned):
    fill(indexed, "ct-table", (60, 100))
    cli("optimize")
    assert (count(".a.test"), scanned()) == (100, 0)
    cli("index", "--drop")
    cli("optimize")
    assert not FOLDER.exists()


def test_follow_keeps_the_index(indexed, spawn, scanned, fill):
    fill(indexed, "ct-table", (60, 90))
    follower = spawn("follow", "--log", indexed.url, "--from", 0, "--commit-every", 0)
    wait_until(lambda: stored("ct-table") == 100)
    wait_until(lambda: (count(".a.test"), scanned() <= 10) == (100, True))
    follower.send_signal(signal.SIGTERM)
    assert Result.of(follower).code == 0


def test_segments_are_merged_and_their_files_deleted(cli, indexed, fill):
    for start in range(60, 100, 5):
        fill(indexed, "ct-table", (start, start + 5))
        result = cli("index", "--json").json
    assert result["segments"] <= 2
    assert len(list(FOLDER.glob("names-*"))) == result["segments"]


def test_the_newest_rows_are_found_without_reading_the_others(indexed, monkeypatch):
    read, original = [], searcher.Query.filter
    monkeypatch.setattr(
        searcher.Query, "filter", lambda q, rows: read.append(len(rows)) or original(q, rows)
    )
    assert Client().search(".a.test", limit=3).rows["cert_index"].to_pylist() == [59, 58, 57]
    assert len(Client().search(".a.test", format="names").names) == 60
    assert read == [3]


def test_damage_is_reported_and_index_repairs_it(cli, indexed, scanned):
    (path,) = FOLDER.glob("names-*")
    path.write_bytes(path.read_bytes().replace(b"\x15", b"\x16", 1))
    result = cli("search", ".a.test", "--json")
    assert len(result.json["results"]) == 60
    assert "has changed since it was written" in result.err
    assert cli("index", "--json").json["added"] == 60
    scanned()
    assert (count(".a.test"), scanned()) == (60, 0)


def test_a_search_starts_again_if_a_merge_deletes_its_segments(indexed, fill, monkeypatch, scanned):
    original = lookup.Lookup.find

    def merge_first(*arguments):
        monkeypatch.setattr(lookup.Lookup, "find", original)
        Client().run(log=indexed.url, from_=0)
        Client().index()
        return original(*arguments)

    monkeypatch.setattr(lookup.Lookup, "find", merge_first)
    assert (count(".a.test"), scanned()) == (100, 0)


def test_another_tables_index_is_not_used(cli, indexed, serve, fill):
    fill(serve([entry("b.test")] * 60), "other", (0, 30), (30, 60))
    shutil.copytree(FOLDER, "other/_ctingest/index")
    assert count("b.test", table="other") == 60


def test_an_earlier_version_is_searched_as_it_was(indexed):
    DeltaTable("ct-table").update({"all_domains": "['b.test']"})
    Client().index()
    assert (count(".a.test"), count(".a.test", at_version=2)) == (0, 60)


def test_a_newer_format_is_left_alone(cli, indexed):
    (FOLDER / "manifest").write_bytes(b"2\nunknown")
    assert count(".a.test") == 60
    assert "newer release" in cli("index", code=1).line
    cli("index", "--drop")
    assert not FOLDER.exists()


def hashes_of(index):
    query = f"SELECT sha256, spki_sha256, tbs_sha256 FROM ct WHERE cert_index = {index}"
    return Client().sql(query).to_pylist()[0].values()


def test_an_index_without_tbs_hashes_serves_all_other_lookups(
    cli, indexed, index_without_tbs, scanned
):
    index_without_tbs()
    (sha256, key, tbs), other = hashes_of(7), next(iter(hashes_of(8)))
    scanned()
    for patterns, expected in (([".a.test"], 60), ([sha256, other], 2), ([key], 60)):
        assert (count(*patterns), scanned()) == (expected, 0)
    assert (count(sha256, issuer="another"), scanned()) == (0, 0)
    assert (count(tbs), scanned()) == (1, 60)
    assert (count(tbs, other), scanned()) == (2, 60)
    assert "warning" not in cli("search", tbs).err.lower()


def test_a_scan_computes_other_hashes_only_for_one_that_is_no_fingerprint(indexed, scanned):
    sha256, key, tbs = hashes_of(7)
    assert (count(sha256, no_index=True), scanned()) == (1, 60)
    assert (count(tbs, no_index=True), scanned()) == (1, 2 * 60)
    assert (count(sha256, key, no_index=True), scanned()) == (60, 2 * 60)


@pytest.mark.parametrize("command", ["index", "optimize"])
def test_an_index_gains_tbs_hashes_and_serves_meanwhile(
    cli, indexed, fill, index_without_tbs, scanned, monkeypatch, command
):
    fill(indexed, "ct-table", (60, 100))
    index_without_tbs()
    monkeypatch.setattr(update, "_BATCH_ROWS", 20)
    covered, write = [], update.write_manifest

    def write_and_count(folder, manifest):
        write(folder, manifest)
        covered.append(sum(count_keys(from_lists(each.spans)) for each in manifest.segments))

    monkeypatch.setattr(update, "write_manifest", write_and_count)
    cli(command)
    assert (set(covered), len(covered) > 1) == ({100}, True)
    *_, tbs = hashes_of(7)
    scanned()
    assert (count(tbs), count("0" * 64), count(".a.test"), scanned()) == (1, 0, 100, 0)


def test_follow_gives_an_index_tbs_hashes(indexed, fill, index_without_tbs, spawn, scanned):
    fill(indexed, "ct-table", (60, 100))
    index_without_tbs()
    *_, tbs = hashes_of(7)
    follower = spawn("follow", "--log", indexed.url, "--from", 0, "--commit-every", 0)
    wait_until(lambda: (count(tbs), scanned()) == (1, 0))
    follower.send_signal(signal.SIGTERM)
    assert Result.of(follower).code == 0


def test_too_many_matches_for_memory_are_scanned(indexed, monkeypatch, scanned):
    monkeypatch.setattr(searcher, "MOST_ENTRIES", 10)
    assert (count(".a.test"), scanned()) == (60, 60)


def test_a_large_scan_suggests_the_index(cli, indexed, monkeypatch):
    monkeypatch.setattr(searcher, "_LARGE_SCAN", 50)
    assert "ctingest index" not in cli("search", "1.a.test").err
    cli("index", "--drop")
    assert "ctingest index" in cli("search", "1.a.test").err
    assert "ctingest index" not in cli("search", "*").err


def test_index_needs_a_table(cli):
    assert "there is no table" in cli("index", code=1).line
    assert not Path("ct-table").exists()
