"""What readers of `_delta_log` see."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from ctingest_catalog.db import actions, versions
from ctingest_catalog.db.actions import ActionRecord
from ctingest_catalog.mirror import checkpoints
from ctingest_catalog.mirror.mirror import Mirror
from ctingest_delta_sink.seam import POINTER, checkpoint_path
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.storage.local import LocalStore
from tests.delta_sink.forking import forking
from tests.support.commands import Result, contents, free_port, status_of, wait_until
from tests.support.tables import assert_equals_log, stored

CHDB = """
import chdb, sys
for table in sys.argv[1:]:
    query = f"SELECT arraySort(groupArray(cert_index)) FROM deltaLakeLocal('{table}')"
    print(chdb.query(query, "TSV").data().strip())
"""


def commit_file(version):
    return Path(f"ct/_delta_log/{version:020}.json")


@pytest.fixture
def history(cli, fill, log, monkeypatch):
    """Make versions 0 to 6 of a table, with checkpoints at 3 and 6. Version 4 is a compaction."""

    def make(table="ct"):
        monkeypatch.setenv("CTINGEST_CHECKPOINT_EVERY", "3")
        fill(log, table, (0, 5), (5, 10), (20, 25))
        monkeypatch.delenv("CTINGEST_CHECKPOINT_EVERY")
        cli("optimize", "--table", table)
        fill(log, table, (10, 20), (25, 40))

    return make


def test_two_readers_see_the_catalogs_rows_at_each_version(catalog, history):
    history()
    expected, copies = [], []
    for version in range(1, 7):
        files = [pq.read_table(f"ct/{path}") for path in catalog.files("ct", version)]
        expected.append(sorted(pa.concat_tables(files)["cert_index"].to_pylist()))
        # As the log was at that version, less all that its last checkpoint stands for.
        copies.append(copy := shutil.copytree("ct", Path(f"at{version}").resolve()))
        base = version // 3 * 3
        for file in copy.glob("_delta_log/0*"):
            if not base <= int(file.name[:20]) <= version:
                file.unlink()
        if version < 6:
            (copy / POINTER).unlink()
        for table in (DeltaTable("ct", version=version), DeltaTable(copy)):
            found = pa.table(table.scan(["cert_index"]).read_all())["cert_index"].to_pylist()
            assert sorted(found) == expected[-1]
    assert list(map(len, expected)) == [5, 10, 15, 15, 25, 40]
    printed = subprocess.check_output([sys.executable, "-c", CHDB, *copies], text=True)
    assert list(map(json.loads, printed.splitlines())) == expected


def test_a_lost_log_comes_back_byte_for_byte(cli, catalog, history, monkeypatch):
    monkeypatch.setattr(versions, "_PAGE", 3)
    history()
    before = contents("ct/_delta_log")
    assert len(before) == 10
    shutil.rmtree("ct/_delta_log")
    assert len(cli("catalog", "verify", "--json", code=1).json["bad"]) == 9
    with catalog.left_out():
        assert "--rebuild" in cli("gaps", "--table", "ct", code=1).line
    assert cli("catalog", "reconcile", "--rebuild", "--json").json["restored"] == 10
    assert contents("ct/_delta_log") == before
    assert cli("catalog", "verify", "--json").json == {"checked": 10, "bad": []}


def test_a_log_on_s3_is_rebuilt_too(cli, sqlite, history, s3):
    history(s3)
    store = locate(s3)
    before = {n: store.get(f"_delta_log/{n}") for n in store.names("_delta_log")}
    store.delete(f"_delta_log/{name}" for name in before)
    cli("catalog", "reconcile", "--rebuild")
    assert {n: store.get(f"_delta_log/{n}") for n in store.names("_delta_log")} == before


def test_the_canonical_bytes_never_change():
    records = [
        ActionRecord.of("protocol", {"minWriterVersion": 2, "minReaderVersion": 1}),
        ActionRecord.of(
            "metaData", {"id": "é", "configuration": {"b": "1", "a": "2"}, "name": None}
        ),
        ActionRecord.of("add", {"path": "p", "partitionValues": {"d": None}, "size": 1}),
    ]
    assert actions.render(5, "WRITE", records).decode().splitlines() == [
        '{"commitInfo":{"engineInfo":"ctingest","operation":"WRITE","operationParameters":{},'
        '"timestamp":5}}',
        '{"protocol":{"minReaderVersion":1,"minWriterVersion":2}}',
        '{"metaData":{"configuration":{"a":"2","b":"1"},"id":"\\u00e9"}}',
        '{"add":{"partitionValues":{"d":null},"path":"p","size":1}}',
    ]
    checkpoint = checkpoints.render([records], records[1])
    assert pa.__version__.encode() not in checkpoint
    assert actions.checksum(checkpoint)[:16] == "f464aee4cf011379"
    with pytest.raises(ValueError, match="protocol"):
        checkpoints.render([records[1:]], records[1])


def test_old_versions_expire_from_both_and_the_rest_can_still_be_rebuilt(
    cli, catalog, history, log
):
    history()
    catalog.sql("UPDATE dl_mirror_status SET mirrored_at = 1 WHERE version <= 4")
    cli("optimize", "--table", "ct", "--vacuum", "--retention", 0)
    before = contents("ct/_delta_log")
    assert min(before).name == f"{3:020}.checkpoint.parquet"
    assert catalog.sql("SELECT min(version) FROM dl_versions") == [(3,)]
    shutil.rmtree("ct/_delta_log")
    cli("catalog", "reconcile", "--rebuild")
    assert contents("ct/_delta_log") == before
    assert_equals_log("ct", log)


def test_racing_mirrors_publish_in_order_and_agree(cli, catalog, history, outage, monkeypatch):
    def create(store, path, data, real=LocalStore.create):
        if path.endswith(".json") and (version := int(path[11:31])):
            assert commit_file(version - 1).exists()
        if is_new := real(store, path, data):
            created.append(path)
        return is_new

    def mirror(_):
        with catalog.open() as db:
            return Mirror(db, locate("ct"), 99).advance(skip_backoff=True).versions

    created = []
    with outage("ct"):
        history()
    monkeypatch.setattr(LocalStore, "create", create)
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(mirror, range(3))) == [0, 0, 0]
    assert len(created) == len(set(created)) == 9
    cli("catalog", "verify")


def test_other_bytes_are_a_conflict_that_is_never_overwritten(cli, catalog, fill, log):
    fill(log, "ct", (0, 10))
    commit_file(2).write_text(theirs := '{"commitInfo":{}}\n')
    assert "ahead of the catalog" in cli("catalog", "status", code=1).line
    assert "is foreign" in cli("catalog", "verify", code=1).out
    assert "at a conflict" in cli("run", "--from", 0, "--table", "ct").err
    for command in (["status"], ["reconcile", "--rebuild"], ["retry"], ["verify"]):
        assert "at a conflict" in cli("catalog", *command, code=1).err
    assert "--force" in cli("catalog", "detach", "--table", "ct", code=1).line
    assert commit_file(2).read_text() == theirs
    commit_file(2).unlink()
    cli("catalog", "retry")
    assert_equals_log("ct", log)


def test_verify_names_a_changed_file_and_a_changed_catalog(cli, sqlite, history):
    def bad(*command):
        found = cli("catalog", *command, "--json", code=1).json["bad"]
        return [
            (each["path"].removeprefix("_delta_log/").lstrip("0"), each["problem"])
            for each in found
        ]

    history()
    commit_file(1).write_text("{}")
    Path("ct", POINTER).write_text("{")
    sqlite.sql("UPDATE dl_versions SET operation = 'X' WHERE version = 2")
    expected = [("1.json", "changed"), ("2.json", "damaged in the catalog")]
    assert bad("verify") == [*expected, ("_last_checkpoint", "changed")]
    assert bad("reconcile", "--rebuild") == expected
    assert commit_file(1).read_text() == "{}"


def test_a_strangers_checkpoint_and_pointer_are_found(cli, sqlite, fill, log):
    fill(log, "ct", (0, 10))
    DeltaTable("ct").create_checkpoint()
    found = cli("catalog", "verify", "--json", code=1).json["bad"]
    assert {(each["path"], each["problem"]) for each in found} == {
        (path, "foreign") for path in (POINTER, checkpoint_path(1))
    }


def test_a_catalog_from_an_old_backup_deletes_nothing_and_can_be_replaced(cli, sqlite, fill, log):
    fill(log, "ct", (0, 10))
    shutil.copytree("db", "backup")
    fill(log, "ct", (10, 40))
    shutil.copytree("backup", "db", dirs_exist_ok=True)
    assert "not in sync" in cli("optimize", "--table", "ct", "--vacuum", "--retention", 0).err
    cli("catalog", "detach", "--table", "ct", "--force")
    cli("catalog", "import", "--table", "ct")
    assert cli("verify", "--table", "ct", "--json").json["verified"] == 40


def test_nothing_is_mirrored_to_where_the_table_is_not(cli, sqlite, fill, log, outage):
    with outage("ct"):
        fill(log, "ct", (0, 40))
    Path("ct").rename("unmounted")
    for flags in ([], ["--rebuild"]):
        assert "not there" in cli("catalog", "reconcile", *flags, code=1).err
    assert not Path("ct").exists()
    Path("unmounted").rename("ct")
    cli("catalog", "reconcile")
    assert_equals_log("ct", log)


def test_failures_back_off_and_end_in_a_dead_letter_that_retry_puts_back(
    cli, catalog, fill, log, outage
):
    def row():
        columns = "state, attempts, next_attempt_at - attempted_at, last_error"
        return catalog.sql(f"SELECT {columns} FROM dl_mirror_status WHERE version = 2")[0]

    fill(log, "ct", (0, 10))
    with outage("ct"):
        fill(log, "ct", (10, 40))
        while row()[1] < 9:
            cli("catalog", "reconcile", code=1)
            state, attempts, pause, _ = row()
            assert (state, 0.74 <= pause / (125 * 2**attempts) <= 1.26) == ("pending", True)
        cli("run", "--table", "ct")
        assert row()[1] == 9
        cli("catalog", "reconcile", "--mirror-attempts", 10, code=1)
    assert row()[:3] == ("dead", 10, None)
    assert "_delta_log" in row()[3]
    for command in ("status", "reconcile"):
        assert "dead letter" in cli("catalog", command, code=1).err
    assert cli("catalog", "retry", "--json").json["retried"] == 1
    assert row() == ("mirrored", 1, None, None)
    assert_equals_log("ct", log)


def test_watch_catches_up_by_itself(sqlite, spawn, fill, log, outage):
    health = f"http://127.0.0.1:{(port := free_port())}/health"
    with outage("ct"):
        fill(log, "ct", (0, 40))
        watcher = spawn("catalog", "reconcile", "--watch", "--metrics", port)
        wait_until(lambda: status_of(health) == 503)
    wait_until(lambda: stored("ct") == 40 and status_of(health) == 200)
    watcher.terminate()
    assert Result.of(watcher).code == 0


KILLER = """
import os, signal
from ctingest_catalog.db import versions
from ctingest_catalog.mirror import queue
from ctingest_delta_sink.storage.local import LocalStore

def kill_at(limit):
    taken = []

    def watch(owner, name):
        real = getattr(owner, name)

        def step(*arguments):
            result = real(*arguments)
            taken.append(name)
            if len(taken) == limit:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, name, step)

    for name in ("register", "_store", "commit", "drop"):
        watch(versions, name)
    for name in ("create", "publish", "adopt"):
        watch(LocalStore, name)
    watch(queue, "succeeded")
"""
MODULES = ("psycopg", "ctingest_catalog.transaction_log", "ctingest_delta_sink.merge.merger")


@pytest.mark.parametrize("name", ["run", "merge"])
def test_a_kill_after_any_step_loses_and_doubles_nothing(cli, catalog, fill, serve, name, request):
    log = serve(6)
    # A quick round gives each engine a third of the steps.
    stride = 1 if request.config.getoption("crashes") > 1 else 3
    first = 1 + "sdp".index(catalog.url[0]) % stride
    with forking(KILLER, *MODULES) as run_killed:
        for limit in range(first, 99, stride):
            table, staging = f"ct{limit}", f"stg{limit}"
            words = [name, "--table", table, "--checkpoint-every", 1]
            if name == "merge":
                fill(log, table, (0, 2))
                fill(log, staging, (0, 6))
            words += (
                ["--staging-path", staging] if name == "merge" else ["--log", log.url, "--from", 0]
            )
            code = run_killed(limit, *words)
            cli(*words)
            assert_equals_log(table, log)
            assert catalog.table(staging) is None
            if code != -signal.SIGKILL:
                break
    assert (code, limit > 10) == (0, True)
    assert {t["state"] for t in cli("catalog", "status", "--json").json["tables"]} == {"mirrored"}
    cli("catalog", "verify")
