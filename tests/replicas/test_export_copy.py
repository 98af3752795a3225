"""`export --sink delta:NEW` makes a copy that can take the table's place."""

import shutil
from pathlib import Path

import pytest

from ctingest import Client
from tests.support.aged import aged
from tests.support.commands import wait_until
from tests.support.following import stop
from tests.support.forks import rewrite_history
from tests.support.named import entry
from tests.support.replicas import received
from tests.support.shared import made_up
from tests.support.tables import assert_equals_log, indexes, rows, stored

EXPORT = ("export", "--sink", "delta:copy")


def kept(cli, table):
    status = cli("status", "--table", table, "--json").json
    return status["keep"], [(log["floor"], log["missing"]) for log in status["logs"]]


@pytest.fixture
def thinned(shared):
    def build(serve):
        log = serve(aged((10, 30), (10, 10), (10, 1)))
        Client().run(log=log.url, from_=0)
        Client().optimize(keep="20d")
        return log

    return shared(build)


def test_it_has_the_period_and_the_floors(cli, thinned):
    cli(*EXPORT)
    assert kept(cli, "copy") == kept(cli, "ct-table") == (20 * 86_400, [(10, 0)])
    assert cli("run", "--table", "copy", "--from", 0, "--json").json["written"] == 0
    cli("optimize", "--keep", "5d")
    cli(*EXPORT)
    assert kept(cli, "copy") == (5 * 86_400, [(20, 0)])
    assert indexes("copy") == list(range(10, 30))


def test_a_copy_that_was_told_to_keep_everything_does(cli, thinned):
    cli(*EXPORT)
    cli("optimize", "--table", "copy", "--keep", "forever")
    cli("optimize", "--keep", "5d")
    for _ in range(2):
        cli(*EXPORT)
    cli("optimize", "--table", "copy")
    assert indexes("copy") == list(range(10, 30))


def test_a_table_that_had_rows_before_is_given_no_period(cli, thinned):
    cli("run", "--log", thinned.url, "--from", 0, "--to", 10, "--table", "copy")
    cli(*EXPORT)
    cli("optimize", "--table", "copy")
    assert_equals_log("copy", thinned)


@pytest.mark.parametrize("flags", [(), ("--columns", "names"), ("--to", 20)])
def test_it_has_the_heads(cli, filled, flags):
    log = filled(40)
    Path("ct").rename("ct-table")
    cli(*EXPORT, *flags)
    rewrite_history(log, size=50)
    result = cli("run", "--table", "copy", "--from", 0, "--retry-for", 0, code=1)
    assert "cannot both be true" in result.err


def test_old_heads_do_not_pile_up(cli, log):
    for log.size in (10, 20, 30):
        cli("run", "--log", log.url, "--from", 0)
        cli(*EXPORT)
    assert len(list(Path("copy/_ctingest/heads").iterdir())) == 1


def test_it_repeats_no_alert(cli, serve):
    Path("list").write_text(".corp.test")
    log = serve([entry(f"{name}.corp.test") for name in "abc"])
    watch = ("watch", "--watchlist", "list", "--json")
    for log.size in (1, 2):
        cli("run", "--log", log.url, "--from", 0)
        assert len(cli(*watch).json["alerts"]) == 1
        cli(*EXPORT)
    shutil.rmtree("ct-table")
    assert Path("copy/_ctingest/alerts.sqlite").stat().st_mode & 0o077 == 0
    log.size = 3
    cli("run", "--table", "copy", "--from", 0)
    assert [a["matched"] for a in cli(*watch, "--table", "copy").json["alerts"]] == [
        ["c.corp.test"]
    ]


@pytest.fixture
def damaged(shared):
    """The table's row 7 is not the log's."""

    def build(serve):
        true = list((log := serve(made_up(40))).entries)
        log.entries = [*true[:7], true[8], *true[8:]]
        Client().run(log=log.url, from_=0, verify="off")
        log.entries = true
        return log

    return shared(build)


def test_a_repair_reaches_the_copy(cli, damaged):
    cli(*EXPORT)
    cli("verify", "--repair")
    shutil.move("copy", "moved")
    export = ("export", "--sink", "delta:moved", "--json")
    assert cli(*export).json["planned"] == 1
    assert_equals_log("moved", damaged)
    assert cli(*export).json["planned"] == 0


@pytest.mark.parametrize("again", [("export", "--sink"), ("run", "--also")])
def test_a_repair_reaches_another_sink_once(cli, damaged, again):
    cli("export", "--sink", "jsonl:out")
    cli("verify", "--repair")
    cli(*again, "jsonl:out")
    cli("export", "--sink", "jsonl:out")
    cli("run", "--also", "jsonl:out")
    assert [row["sha256"] for row in received("out")[40:]] == [rows("ct-table")[7]["sha256"]]


def test_what_a_follower_gave_up_is_not_due_from_its_replica(cli, serve, spawn):
    log = serve(aged((10, 30), (10, 1)))
    flags = ("--keep", "20d", "--also", "delta:copy", "--poll", 0.05, "--commit-every", 0.05)
    follower = spawn("follow", "--log", log.url, *flags)
    wait_until(lambda: stored("copy") == 10)
    stop(follower)
    assert cli("gaps", "--table", "copy", "--check", "--json").json["logs"][0]["start"] == 10
    assert list(Path("copy/_ctingest/following").iterdir())
