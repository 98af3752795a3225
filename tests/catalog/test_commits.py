"""The commands work through the catalog, and it is the truth."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from ctingest import Error
from ctingest_catalog.db import versions
from ctingest_catalog.db.actions import ActionRecord
from ctingest_catalog.db.database import OPEN
from ctingest_catalog.db.versions import CatalogCommit
from tests.support.commands import Result, asked, free_port, get, wait_until
from tests.support.tables import (
    assert_equals_log,
    data_files,
    delta,
    indexes,
    keys,
    stored,
    write_foreign,
)

ADD = [ActionRecord.of("add", {"path": "p"})]


def test_every_command_works_through_it(cli, catalog, fill, log, place):
    table, staging = f"{place}/ct", f"{place}/stg"
    main, pair = ("--table", table, "--json"), ("--table", table, "--staging-path", staging)
    fill(log, table, (0, 10), (30, 40))
    assert cli("gaps", *main).spans("gaps") == [(10, 30)]
    cli("run", *pair)
    fill(log, table, (10, 14))
    assert cli("merge", *pair, "--json").merged == (16, 4)
    assert catalog.table(staging) is None
    assert not Path("stg").exists()
    assert cli("optimize", *main, "--vacuum", "--retention", 0).json["vacuumed"] >= 4
    assert cli("verify", *main).json["verified"] == 40
    assert cli("status", *main).json["logs"][0]["stored"] == 40
    assert len(cli("search", "*", *main).json["results"]) == 40
    assert cli("export", *main, "--sink", "jsonl:out.jsonl").json["written"] == 40
    assert cli("catalog", "verify", *main).json["bad"] == []
    assert_equals_log(table, log)


def test_the_mirror_has_the_keys_of_clustered_files(cli, catalog, fill, log, serve):
    for each in (log, other := serve(log.entries)):
        fill(each, "ct", (0, 10), (20, 40))
    cli("optimize", "--table", "ct", "--vacuum", "--retention", 0)
    assert cli("catalog", "verify", "--table", "ct", "--json").json["bad"] == []
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(10, 20)] * 2
    assert indexes("ct", other.url) == [*range(10), *range(20, 40)]
    last = max(Path("ct/_delta_log").glob("*.json")).read_text().splitlines()
    added = [line["add"] for line in map(json.loads, last) if "add" in line]
    assert [json.loads(each["tags"]["ctingest.keys"]).keys() for each in added] == [
        {log.url, other.url}
    ] * 2


def test_planning_never_reads_the_mirror(cli, sqlite, fill, log):
    fill(log, "ct", (0, 10), (30, 40))
    shutil.rmtree("ct/_delta_log")
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(10, 30)]
    assert cli("verify", "--table", "ct", "--json").json["verified"] == 20
    assert not Path("ct/_delta_log").exists()


def test_racing_processes_create_one_catalog_and_store_each_entry_once(catalog, spawn, serve):
    log = serve(600, page_size=20)
    runs = [spawn("run", "--log", log.url, "--from", start, "--json") for start in (0, 100, 0)]
    results = [Result.of(run) for run in runs]
    assert [result.code for result in results] == [0] * 3, results
    assert sum(result.json["written"] for result in results) == 600
    assert_equals_log("ct-table", log)


def test_a_commit_is_conditional_on_each_of_its_tables(catalog):
    with catalog.open() as db:
        db.create()
        for name in "ab":
            assert versions.register(db, name, CatalogCommit(name, 0, "CREATE TABLE", []))
        assert not versions.register(db, "a", CatalogCommit("c", 0, "CREATE TABLE", []))
        assert versions.commit(db, [CatalogCommit("b", 1, "WRITE", ADD)])
        for late in (ADD, []):
            assert not versions.commit(
                db, [CatalogCommit("a", 1, "", ADD), CatalogCommit("b", 1, "", late)]
            )
        assert [table.version for table in versions.tables(db)] == [0, 1]
    for name in ("dl_versions", "dl_mirror_status"):
        assert catalog.sql(f"SELECT count(*) FROM {name}") == [(3,)]


def test_a_merged_row_is_always_in_exactly_one_of_the_tables(cli, catalog, fill, log, monkeypatch):
    def rows_of(table):
        query = "SELECT body FROM dl_actions WHERE table_id = ? AND kind = 'add' AND ended_in = ?"
        bodies = catalog.sql(query, catalog.table(table).id, OPEN)
        return sum(json.loads(json.loads(body)["stats"])["numRecords"] for (body,) in bodies)

    def commit(*arguments, real=versions.commit):
        committed = real(*arguments)
        seen.append((rows_of("ct"), rows_of("stg")))
        return committed

    seen = []
    fill(log, "ct", (0, 10))
    fill(log, "stg", (10, 20), (20, 30), (30, 40))
    monkeypatch.setattr("ctingest_delta_sink.merge.transfer._FILES_PER_COMMIT", 2)
    monkeypatch.setattr(versions, "commit", commit)
    cli("merge", "--table", "ct", "--staging-path", "stg")
    assert len(seen) > 1
    assert {sum(counts) for counts in seen} == {40}
    assert seen[-1] == (40, 0)


def test_a_merge_drops_what_repeats_in_staging_and_what_main_gains_meanwhile(
    cli, sqlite, fill, log, monkeypatch
):
    def commit(*arguments, real=versions.commit):
        monkeypatch.setattr(versions, "commit", real)
        fill(log, "ct", (18, 22))
        return real(*arguments)

    write_foreign("stg", keys(log.url + "/", [*range(5, 20), 7, 15, 15]))
    cli("catalog", "import", "--table", "stg")
    fill(log, "ct", (0, 10))
    monkeypatch.setattr(versions, "commit", commit)
    cli("merge", "--table", "ct", "--staging-path", "stg")
    assert indexes("ct", log.url) == list(range(22))


def test_merge_into_is_refused(cli, sqlite, fill, log):
    fill(log, "stg", (0, 10))
    merge = ("merge", "--table", "ct", "--staging-path", "stg", "--strategy", "merge-into")
    assert "merge-into" in cli(*merge, code=2).line
    assert (stored("stg"), stored("ct")) == (10, 0)


@pytest.mark.parametrize("committed", [False, True])
def test_a_lost_reply_to_commit_is_checked_in_the_catalog(cli, sqlite, log, monkeypatch, committed):
    def commit(*arguments, real=versions.commit):
        if committed:
            real(*arguments)
        raise Error("the connection was lost; run again")

    run = ("run", "--log", log.url, "--from", 0, "--table", "ct", "--json")
    with monkeypatch.context() as patch:
        patch.setattr(versions, "commit", commit)
        assert cli(*run, code=1 - committed).json["written"] == 40 * committed
    assert cli(*run).json["written"] == 40 * (not committed)
    assert_equals_log("ct", log)


def test_repair_replaces_rows_through_it(cli, sqlite, fill, log):
    with sqlite.left_out():
        fill(log, "ct", (0, 40))
    delta("ct").update({"seen": "'2020-01-01T00:00:00Z'"}, predicate="cert_index = 7")
    cli("catalog", "import", "--table", "ct")
    assert cli("verify", "--table", "ct", "--repair", "--json").spans("repaired") == [(7, 8)]
    assert_equals_log("ct", log)


def test_follow_mirrors_by_itself_through_an_outage_and_shows_the_lag(catalog, spawn, log, outage):
    def metric(name):
        lines = get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
        return next(
            float(line.split()[-1]) for line in lines if line.startswith(f"ctingest_{name}")
        )

    port, log.size = free_port(), 10
    pace = ("--poll", 0.05, "--commit-every", 0.05, "--metrics", port)
    follower = spawn("follow", "--log", log.url, "--from", 0, "--table", "ct", *pace)
    wait_until(lambda: stored("ct") == 10)
    with outage("ct"):
        log.size = 40
        wait_until(lambda: metric("entries_total") == 40 and metric("mirror_attempts"))
        assert metric("mirror_lag_versions") == metric("catalog_up") == 1
        assert metric("mirror_lag_seconds") > 0
    wait_until(lambda: stored("ct") == 40 and metric("mirror_lag_versions") == 0)
    follower.send_signal(signal.SIGTERM)
    assert Result.of(follower).code == 0


def test_commits_go_on_while_the_log_folder_is_unwritable(cli, catalog, log, outage):
    run = ("run", "--log", log.url, "--from", 0, "--table", "ct")
    with outage("ct"):
        assert "are 2 versions behind" in cli(*run, "--to", 20).err
        log.requests.clear()
        assert "are 3 versions behind" in cli(*run).err
        assert asked(log) == list(range(20, 40))
        (status,) = cli("catalog", "status", "--json").json["tables"]
        assert (status["lag_versions"], status["state"]) == (3, "pending")
        assert "behind" in cli("catalog", "status", "--max-lag", 0.01, code=1).line
        assert "behind" in cli("catalog", "reconcile", code=1).err
    assert cli("catalog", "reconcile", "--json").json["mirrored"] == 3
    assert "0 versions" in cli("catalog", "status", "--max-lag", 0).out
    assert_equals_log("ct", log)


def test_nothing_that_a_lagging_mirror_points_at_is_deleted(cli, sqlite, fill, log, outage):
    fill(log, "ct", (0, 10), (10, 20))
    fill(log, "stg", (20, 40))
    vacuum = ("optimize", "--vacuum", "--retention", 0, "--table", "ct", "--json")
    merge = ("merge", "--table", "ct", "--staging-path", "stg")
    before = data_files("ct") + data_files("stg")
    with outage("ct"), outage("stg"):
        assert "readers are behind" in cli(*merge).err
        assert cli(*vacuum).json["vacuumed"] == 0
    assert all(path.exists() for path in before)
    assert (stored("ct"), stored("stg")) == (20, 20)
    cli("catalog", "reconcile")
    cli(*merge)
    cli(*vacuum)
    assert not Path("stg").exists()
    assert len(data_files("ct")) == len(delta("ct").file_uris())
    assert_equals_log("ct", log)


def test_an_idle_connection_holds_nobody_up_and_a_lost_one_is_made_again(catalog):
    with catalog.open() as db:
        db.create()
        if catalog.url.startswith("postgres"):
            others = "FROM pg_stat_activity WHERE datname = current_database()"
            catalog.sql(
                f"SELECT pg_terminate_backend(pid, 9000) {others} AND pid <> pg_backend_pid()"
            )
        assert catalog.sql("SELECT schema_version FROM dl_catalog") == [(1,)]
        assert versions.tables(db) == []
