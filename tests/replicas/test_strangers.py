"""Progress that was made on one table applies to its copies, and to no other."""

import shutil
from pathlib import Path

import psycopg
import pytest

from tests.support.commands import wait_until
from tests.support.following import stop
from tests.support.forks import rewrite_history
from tests.support.replicas import received
from tests.support.tables import assert_equals_log, rows, stored


@pytest.fixture(params=["also", "export"])
def feed(request, cli, log):
    """Fill a table, and send its rows to a sink."""

    def run(table, sink, *flags, code=0):
        fetch = ("run", "--log", log.url, "--from", 0, "--table", table, "--retry-for", 1)
        if request.param == "also":
            return cli(*fetch, "--also", sink, *flags, code=code)
        cli(*fetch)
        return cli("export", "--table", table, "--sink", sink, *flags, code=code)

    return run


def hashes(found):
    return sorted(row["sha256"] for row in found)


@pytest.mark.parametrize("size", [40, 50])
def test_a_new_history_reaches_a_sink_that_has_a_ledger(feed, log, size):
    feed("old", "jsonl:out")
    rewrite_history(log, size=size)
    assert "did not come from" in feed("new", "jsonl:out").err
    feed("new", "jsonl:out")
    assert hashes(received("out")) == hashes(rows("old") + rows("new"))


@pytest.mark.parametrize("flags", [(), ("--force",)])
def test_a_table_refuses_a_new_history(feed, log, flags):
    feed("old", "delta:copy")
    rewrite_history(log, size=50)
    assert "another history" in feed("new", "delta:copy", *flags, code=1).err
    assert rows("copy") == rows("old")


def test_postgres_refuses_one_until_it_is_emptied(feed, log, postgres):
    feed("old", postgres)
    rewrite_history(log)
    assert "another history" in feed("new", postgres, code=1).err
    with psycopg.connect(postgres, autocommit=True) as db:
        db.execute("TRUNCATE ct_entries")
        feed("new", postgres)
        found = sorted(row[0] for row in db.execute("SELECT sha256 FROM ct_entries"))
    assert found == hashes(rows("new"))


@pytest.mark.parametrize("how", ["moved", "exported", "fetched again"])
def test_a_copy_sends_nothing_twice(cli, feed, log, how):
    log.size = 30
    feed("old", "jsonl:out")
    if how == "moved":
        shutil.move("old", "new")
    elif how == "exported":
        cli("export", "--table", "old", "--sink", "delta:new")
    log.size = 40
    feed("new", "jsonl:out")
    assert hashes(received("out")) == hashes(rows("new"))


def test_a_copy_of_one_log_says_nothing_of_another(cli, feed, log, serve, fill):
    fill(other := serve(5, seed=2), "old", (0, 5))
    feed("old", "jsonl:out")
    cli("export", "--table", "old", "--log", other.url, "--sink", "delta:new")
    rewrite_history(log)
    feed("new", "jsonl:out")
    assert len(received("out")) == 5 + 40 + 40


def test_rows_past_the_last_stored_head_are_not_taken_on_trust(cli, spawn, log):
    log.size = 10
    quick = ("--poll", 0.05, "--commit-every", 0.05)
    follower = spawn("follow", "--log", log.url, "--from", 0, "--also", "jsonl:out", *quick)
    wait_until(lambda: len(received("out")) == 10)
    log.size = 40
    wait_until(lambda: len(received("out")) == 40)
    stop(follower)
    rewrite_history(log, start=20)
    cli("run", "--log", log.url, "--from", 0, "--table", "new", "--also", "jsonl:out")
    assert set(hashes(rows("new"))) <= set(hashes(received("out")))


def test_tables_without_heads_need_force_only_where_they_overlap(cli, log):
    for table, start in (("a", 0), ("b", 20), ("c", 10)):
        span = ("--from", start, "--to", start + 20)
        cli("run", "--log", log.url, *span, "--table", table, "--verify", "off")
        export = ("export", "--table", table, "--sink", "delta:all")
        result = cli(*export, code=int(table == "c"))
    assert "--force" in result.line
    cli(*export, "--force")
    assert_equals_log("all", log)


def test_a_table_refuses_a_new_history_that_has_no_heads_and_no_overlap(cli, log):
    fetch = ("run", "--log", log.url, "--verify", "off")
    cli(*fetch, "--from", 0, "--to", 20, "--table", "old")
    rewrite_history(log)
    cli(*fetch, "--from", 20, "--table", "new")
    result = cli("export", "--table", "new", "--sink", "delta:old", code=1)
    assert "another history" in result.err
    assert stored("old") == 20


def test_a_ledger_with_no_lineage_belongs_to_the_table_that_registered_it(cli, log):
    def forget_lineage():
        (notes,) = Path(".ctingest").glob("*.notes")
        shutil.rmtree(notes)

    run = ("run", "--log", log.url, "--from", 0, "--also", "jsonl:out")
    cli(*run)
    forget_lineage()
    cli(*run)
    assert len(received("out")) == stored("ct-table")
    forget_lineage()
    rewrite_history(log)
    cli(*run, "--table", "new")
    assert len(received("out")) == 80


def test_a_refusal_is_not_forgotten_by_the_next_run(cli, log):
    run = ("run", "--log", log.url, "--from", 0, "--also", "delta:copy", "--retry-for", 1)
    cli(*run)
    shutil.rmtree("copy/_ctingest")
    rewrite_history(log)
    for _ in range(2):
        assert "did not come from" in cli(*run, "--table", "new", code=1).err
