"""Rows whose issuers could not be fetched are outstanding work."""

import pytest

from ctingest_demo.server import Reply
from tests.support.commands import asked, wait_until
from tests.support.following import stop
from tests.support.replicas import received
from tests.support.tables import indexes, rows, stored


def refuse(*kinds):
    return lambda request, _: Reply(status=503) if request.kind in kinds else None


@pytest.fixture
def log(serve):
    log = serve(30, tiled=True)
    log.fault = refuse("issuer")
    return log


@pytest.fixture
def run(cli, log):
    def start(*flags, code=0):
        return cli(
            "run", "--log", log.url, "--from", 0, "--retry-for", 0, "--json", *flags, code=code
        )

    return start


def lacking_issuers(found):
    return sum('"subject"' not in row["chain"][0] for row in found)


def test_they_are_reported_until_a_run_has_completed_them(cli, run, log):
    for _ in range(2):
        assert run(code=1).json["incomplete"] == 30
    assert cli("status", "--json").json["logs"][0]["incomplete"] == 30
    assert "30 rows are incomplete" in cli("gaps", "--check", code=1).line
    log.fault = refuse()
    assert cli("run", "--json").json["incomplete"] == 0
    assert (lacking_issuers(rows("ct-table")), indexes("ct-table")) == (0, list(range(30)))
    cli("gaps", "--check")
    log.requests.clear()
    run()
    assert asked(log) == []


@pytest.mark.parametrize("merge_first", [True, False])
def test_a_staged_run_completes_them_in_either_table(cli, run, log, merge_first):
    staged = ("--staging-path", "stg", "--table", "ct")
    run(*staged, code=1)
    if merge_first:
        cli("merge", *staged)
        cli("gaps", "--table", "ct", "--check", code=1)
    log.fault = refuse()
    run(*staged)
    cli("merge", *staged)
    cli("gaps", "--table", "ct", "--check")
    assert (lacking_issuers(rows("ct")), stored("ct")) == (0, 30)


def test_replicas_and_copies_get_the_whole_rows(cli, run, log):
    run("--also", "delta:replica", code=1)
    cli("export", "--sink", "delta:copy")
    cli("gaps", "--table", "copy", "--check", code=1)
    log.fault = refuse()
    run("--also", "delta:replica")
    cli("export", "--sink", "delta:copy")
    for table in ("replica", "copy"):
        assert rows(table) == rows("ct-table")
        cli("gaps", "--table", table, "--check")


def test_a_sink_that_cannot_replace_rows_gets_them_again(run, log):
    run("--sink", "jsonl:out", code=1)
    log.fault = refuse()
    for _ in range(2):
        run("--sink", "jsonl:out")
    assert (len(received("out")), lacking_issuers(received("out"))) == (60, 30)


def test_a_proved_row_is_not_replaced_by_one_that_is_not(run, serve, log):
    log.entries, log.size = (large := serve(600, tiled=True)).entries, 600
    log._issuers = large._issuers
    run("--to", 10, code=1)
    log.fault = refuse("proof")
    assert run("--to", 10, code=1).json["incomplete"] == 10


def test_a_repair_leaves_nothing_outstanding(cli, run, log):
    run(code=1)
    log.fault = refuse()
    cli("verify", "--deep", "--repair")
    cli("gaps", "--check")


def test_a_table_without_chains_needs_no_issuer(cli, run):
    assert run("--columns", "names").json["incomplete"] == 0
    cli("gaps", "--check")


def test_a_follower_completes_them(cli, spawn, log):
    quick = ("--poll", 0.05, "--commit-every", 0.05, "--retry-for", 0)
    follower = spawn("follow", "--log", log.url, "--from", 0, *quick)
    wait_until(lambda: stored("ct-table") == 30)
    assert lacking_issuers(rows("ct-table")) == 30
    log.fault = refuse()
    wait_until(lambda: lacking_issuers(rows("ct-table")) == 0)
    stop(follower)
    cli("gaps", "--check")
    assert indexes("ct-table") == list(range(30))
