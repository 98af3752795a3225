"""`--also` in commands that end by themselves."""

import gc
import time
from contextlib import ExitStack
from importlib import import_module
from itertools import count
from pathlib import Path

import psycopg
import pytest

from ctingest.coverage import IndexSet
from ctingest.jobs import SinkHandle
from ctingest.notes import ReplicaRegistry
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.metadata import TableMetadataStore
from ctingest_replicas import replica
from tests.support.commands import asked, contents, wait_until
from tests.support.replicas import FLAKY, received, received_indexes
from tests.support.tables import assert_equals_log, delta, rows

ALL = list(range(40))


@pytest.fixture
def run(cli, log, install):
    install("flaky", FLAKY)
    return lambda *flags, code=0: cli("run", "--log", log.url, "--from", 0, *flags, code=code)


def replicas(cli):
    return {each.pop("url"): each for each in cli("status", "--json").json["replicas"]}


def test_each_replica_is_sent_what_it_lacks_from_one_download(cli, run, log):
    run("--to", 10)
    run("--to", 25, "--also", "jsonl:one")
    run("--also", "jsonl:one", "--also", "delta:two", "--also", "jsonl:one")
    assert asked(log) == received_indexes("one") == ALL
    assert rows("two") == rows("ct-table")
    assert replicas(cli) == {u: {"lag": 0, "error": None} for u in ("delta:two", "jsonl:one")}


def test_a_replica_is_known_by_its_file_and_not_by_its_spelling(cli, run, monkeypatch):
    table = ("--table", Path("ct").absolute())
    run(*table, "--to", 10, "--also", "jsonl:out", "--also", "jsonl:./out")
    assert received_indexes("out") == ALL[:10]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run(*table, "--also", "jsonl:out")
    assert sorted(r["lag"] for r in cli("replicas", *table, "--json").json["replicas"]) == [0, 30]


def test_an_export_to_a_replica_updates_its_record(cli, run):
    run("--to", 10, "--also", "jsonl:out")
    run()
    cli("export", "--sink", "jsonl:out")
    assert replicas(cli)["jsonl:out"]["lag"] == 0


def test_a_deleted_replica_catches_up(run):
    run("--also", "jsonl:out")
    Path("out").unlink()
    run("--also", "jsonl:out")
    assert received_indexes("out") == ALL


def test_the_config_file_gives_each_its_own_columns_and_rows(run):
    Path("ctingest.toml").write_text(
        'also = ["jsonl:plain"]\n[replica."jsonl:own"]\nColumns = "all_domains, key_bits"\n'
        'match = ["www.*"]'
    )
    run("--columns", "names,as_der")
    stored = rows("ct-table")
    assert set(received("plain")[0]) == set(stored[0])
    assert set(received("own")[0]) == {"source_url", "cert_index", "all_domains", "key_bits"}
    wanted = [r["cert_index"] for r in stored if any(n[:4] == "www." for n in r["all_domains"])]
    assert received_indexes("own") == wanted != []


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ('also = "nothing:x"', "no plugin offers a sink for nothing:x"),
        ('[replica."jsonl:a"]\ncolumns = "sha3"', "there is no column sha3"),
        ('[replica."jsonl:a"]\ncolumns = "spki_sha256"', "computed from as_der"),
        ('[replica."jsonl:a"]\ncolumn = "seen"', "did you mean columns?"),
        ('[replica]\nurl = "jsonl:a"', "make it a section"),
        ('also = "delta:ct-table"', "is the table itself"),
        ('also = "jsonl:a"\nsink = "jsonl:b"', "cannot be read"),
    ],
)
def test_a_wrong_replica_is_refused_before_anything_is_written(run, config, says):
    Path("ctingest.toml").write_text(config)
    before = contents()
    assert says in run("--columns", "names", "-q", code=2).line
    assert contents() == before


def test_one_that_is_down_fails_the_run_and_nothing_else(cli, run, log):
    Path("a.down").touch()
    flags = ("--also", "flaky:a", "--also", "flaky:b", "--retry-for", 0, "--json")
    result = run(*flags, code=1).json
    assert (result["written"], result["missing"]) == (40, [])
    assert "the replica flaky:a lacks 40 rows" in result["error"]
    assert_equals_log("ct-table", log)
    assert received_indexes("b") == ALL
    assert replicas(cli)["flaky:a"]["lag"] == 40
    assert "it is down" in cli("status").out
    Path("a.down").unlink()
    run(*flags)
    assert received_indexes("a") == received_indexes("b") == ALL
    assert replicas(cli)["flaky:a"] == {"lag": 0, "error": None}


def test_a_copy_that_fails_leaves_no_read_unfinished(cli, run, serve, fill, recwarn):
    """The second log's rows are waiting to be written when the first log's are refused."""
    run()
    fill(serve(5, seed=2), "ct-table", (0, 5))
    Path("a.down").touch()
    cli("export", "--sink", "flaky:a", "--retry-for", 1, code=1)
    gc.collect()
    assert [str(warning.message) for warning in recwarn] == []


def test_one_that_hangs_is_given_up(run, monkeypatch):
    monkeypatch.setattr(replica, "_SHORTEST_STALL", 1)
    Path("a.hangs").touch()
    try:
        result = run("--also", "flaky:a", "--also", "flaky:b", "--retry-for", 0, code=1)
    finally:
        Path("a.hangs").unlink()
        time.sleep(0.1)  # the abandoned write ends in this test's folder
    assert "flaky:a lacks 40 rows: it has taken no rows for 1 s" in result.err
    assert received_indexes("b") == ALL


def test_one_that_opens_too_late_for_the_first_check_is_still_closed(run, install, monkeypatch):
    source = """
        import threading

        sinks, may_open = [], threading.Event()

        class Sink:
            is_closed = False

            def write(self, batch):
                pass

            def close(self):
                self.is_closed = True

        @ctingest.hookimpl
        def ctingest_sink(url):
            if url == "slow:":
                sinks.append(sink := Sink())
                may_open.wait(60)
                return sink
    """
    plugin, close = import_module(install("slow", source)), SinkHandle.close

    async def open_once_given_up(handle):
        await close(handle)
        if handle.url == "slow:":
            plugin.may_open.set()

    monkeypatch.setattr(SinkHandle, "close", open_once_given_up)
    monkeypatch.setattr(replica, "_CHECK_TIMEOUT", 0.1)
    run("--also", "slow:")
    assert len(plugin.sinks) == 2
    wait_until(lambda: all(sink.is_closed for sink in plugin.sinks))


def test_one_that_cannot_be_opened_is_registered_without_its_password(cli, run):
    result = run("--also", "postgresql://me:hunter22@127.0.0.1:1/db", "--retry-for", 0, code=1)
    assert list(replicas(cli)) == ["postgresql://me:***@127.0.0.1:1/db"]
    assert "hunter22" not in result.err
    assert not any(b"hunter22" in data for data in contents().values())
    cli("replicas", "--remove", "postgresql://me:***@127.0.0.1:1/db")
    assert replicas(cli) == {}
    assert "there is no replica" in cli("replicas", "--remove", "jsonl:x", code=2).line


def test_staged_rows_are_sent_by_the_merge(cli, run):
    flags = ("--staging-path", "stg", "--also", "flaky:a", "--retry-for", 0)
    run(*flags)
    assert not Path("a").exists()
    assert not Path("ct-table").exists()
    Path("a.down").touch()
    assert cli("merge", *flags, "--json", code=1).json["inserted"] == 40
    Path("a.down").unlink()
    cli("merge", *flags)
    assert received_indexes("a") == ALL


def test_repaired_rows_are_sent_again(cli, run, postgres):
    run()
    good = rows("ct-table")
    delta("ct-table").update({"serial_number": "'00'"}, predicate="cert_index = 7")
    flags = ("--also", "jsonl:out", "--also", "delta:copy", "--also", postgres)
    run(*flags)
    cli("verify", "--deep", "--repair")
    assert [each["lag"] for each in replicas(cli).values()] == [1, 1, 1]
    run(*flags)
    run(*flags)
    assert received_indexes("out") == sorted([*ALL, 7])
    assert rows("copy") == good
    with psycopg.connect(postgres) as db:
        found = db.execute("SELECT serial_number FROM ct_entries ORDER BY cert_index").fetchall()
    assert [serial for (serial,) in found] == [row["serial_number"] for row in good]


def test_a_plugin_offers_a_replica(run, install):
    source = """
        from ctingest_replicas.replica import Replica

        @ctingest.hookimpl
        def ctingest_consumers(settings):
            return [Replica(f"jsonl:{settings['retry-for']:g}", {"columns": ["sha1"]})]
    """
    install("mine", source)
    run()
    assert {tuple(row) for row in received("60")} == {("cert_index", "source_url", "sha1")}


def test_a_table_on_s3_has_replicas(cli, run, s3):
    run("--table", f"{s3}/ct", "--also", "jsonl:out")
    assert received_indexes("out") == ALL
    assert cli("replicas", "--table", f"{s3}/ct").out == "replica jsonl:out: lag 0\n"


def test_standard_output_is_not_registered(cli, run):
    assert len(run("--also", "jsonl:-").out.splitlines()) == 40
    assert replicas(cli) == {}


def test_a_damaged_record_counts_as_nothing_sent(cli, run):
    run("--also", "jsonl:out")
    (record,) = Path("ct-table/_ctingest/replicas").iterdir()
    record.write_text("{")
    assert [each["lag"] for each in replicas(cli).values()] == [40]
    run("--also", "jsonl:out")
    assert (received_indexes("out"), replicas(cli)["jsonl:out"]["lag"]) == (ALL, 0)
    record.write_text('{"version": 2}')
    assert "newer release" in cli("replicas", code=1).line


def test_a_run_waits_for_a_repair_that_has_rows_for_its_replica(run, log, monkeypatch):
    run("--also", "jsonl:out")
    registry, repair = ReplicaRegistry(TableMetadataStore(locate("ct-table"))), ExitStack()
    repair.enter_context(registry.replacing({log.url: IndexSet.spanning(0, 10)}))
    checks, is_replacing = count(), ReplicaRegistry.is_replacing

    def end_the_repair_at_the_fourth_check(self):
        if next(checks) == 3:
            repair.close()
        return is_replacing(self)

    monkeypatch.setattr(ReplicaRegistry, "is_replacing", end_the_repair_at_the_fourth_check)
    with repair:
        run("--also", "jsonl:out")
    assert sorted(received_indexes("out")) == sorted([*ALL, *range(10)])
