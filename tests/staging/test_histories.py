"""A merge never mixes two histories of a log."""

import shutil

import pytest

from ctingest_demo.server import Reply
from tests.support.commands import contents
from tests.support.forks import rewrite_history
from tests.support.tables import assert_equals_log, indexes, keys, stored, write_foreign

MERGE = ("merge", "--staging-path", "stg", "--table", "ct", "--retry-for", 0)


@pytest.fixture
def log(serve):
    log = serve(300)
    log.size = 200
    return log


@pytest.fixture
def run(cli, log):
    return lambda *flags: cli("run", "--log", log.url, "--table", "ct", *flags)


def go_offline(log):
    log.requests.clear()
    log.fault = lambda *_: Reply(status=503)


@pytest.mark.parametrize("size", [200, 260])
@pytest.mark.parametrize("flags", [(), ("--force",), ("--dry-run",)])
def test_two_histories_are_kept_apart(cli, run, log, size, flags):
    run("--from", 0, "--staging-path", "stg")
    rewrite_history(log, start=100, size=size)
    run("--from", 150)
    before = contents("ct"), contents("stg")
    log.requests.clear()
    assert "different histories" in cli(*MERGE, *flags, code=1).line
    assert (contents("ct"), contents("stg")) == before
    assert bool(log.requests) == (size != 200)


def test_heads_that_were_never_compared_need_the_log(cli, run, log):
    run("--from", 0, "--staging-path", "stg")
    log.size = 300
    run("--from", 150)
    go_offline(log)
    assert "may hold different histories" in cli(*MERGE, code=1).line
    assert (stored("stg"), stored("ct")) == (200, 150)
    log.fault = lambda *_: None
    cli(*MERGE)
    assert_equals_log("ct", log)


def test_force_merges_what_can_no_longer_be_compared(cli, run, log):
    run("--from", 0, "--staging-path", "stg")
    log.size = 300
    run("--from", 150)
    go_offline(log)
    cli(*MERGE, "--force")
    assert_equals_log("ct", log)


@pytest.mark.parametrize("case", ["checked", "checked twice"])
def test_staging_that_was_checked_needs_no_network(cli, run, log, case):
    run("--from", 150)
    for log.size in (250, 300)[case != "checked twice" :]:
        run("--from", 0, "--staging-path", "stg")
    go_offline(log)
    cli(*MERGE)
    assert log.requests == []
    assert indexes("ct") == list(range(300))


@pytest.mark.parametrize("columns", ["all", "names"])
@pytest.mark.parametrize("main_from", [50, 150], ids=["overlapping", "apart"])
@pytest.mark.parametrize("headless", [["stg"], ["ct"], ["stg", "ct"]], ids=" and ".join)
def test_tables_without_heads_are_compared_by_their_rows(
    cli, run, log, headless, main_from, columns
):
    run("--from", 0, "--to", 140, "--staging-path", "stg", "--columns", columns)
    rewrite_history(log, start=100)
    run("--from", main_from, "--columns", columns)
    for table in headless:
        shutil.rmtree(f"{table}/_ctingest/heads")
    before = contents("ct"), contents("stg")
    result = cli(*MERGE, "--contact", "ct@team.example", code=1)
    assert "ct hold different histories" in result.err
    assert (contents("ct"), contents("stg")) == before


@pytest.mark.parametrize("is_forced", [False, True])
def test_rows_that_only_the_log_can_compare_wait_for_it(cli, run, log, is_forced):
    run("--from", 150, "--verify", "off")
    run("--from", 0, "--staging-path", "stg", "--verify", "off")
    go_offline(log)
    assert "may hold different histories" in cli(*MERGE, code=1).line
    if not is_forced:
        log.fault = lambda *_: None
    cli(*MERGE, *["--force"] * is_forced)
    assert_equals_log("ct", log)


def test_tables_that_share_the_last_row_of_one_need_no_network(cli, run, log):
    run("--from", 0, "--to", 160, "--staging-path", "stg", "--verify", "off")
    run("--from", 150)
    go_offline(log)
    cli(*MERGE)
    assert (log.requests, stored("ct")) == ([], 200)


def test_the_table_of_another_program_needs_no_network(cli, run, log):
    write_foreign("ct", keys(log.url, range(150, 200)))
    run("--from", 0, "--staging-path", "stg")
    go_offline(log)
    cli(*MERGE)
    assert (log.requests, stored("ct")) == ([], 200)


EAGER = """
    import pathlib
    class Eager:
        def __init__(self, route):
            self.route = route
        def pair(self):
            return self.route
        def merge(self, progress, checkpoint):
            pathlib.Path("merged").touch()
            return ctingest.Merged()
    @ctingest.hookimpl
    def ctingest_merger(route):
        return Eager(route)
"""


def test_a_dry_run_calls_no_merger(cli, install, run, tmp_path):
    run("--from", 0, "--staging-path", "stg")
    run("--from", 150)
    install("eager", EAGER)
    result = cli(*MERGE, "--plugin", "eager", "--dry-run", "--json")
    assert result.json == {"inserted": 150, "skipped": 50}
    assert not (tmp_path / "merged").exists()
    cli(*MERGE, "--plugin", "eager")
    assert (tmp_path / "merged").exists()


def test_staging_has_its_own_head_even_if_main_had_the_same(cli, run, log):
    run("--from", 0, "--to", 10)
    run("--from", 0, "--staging-path", "stg")
    shutil.move("ct", "old")
    rewrite_history(log)
    run("--from", 150)
    assert "different histories" in cli(*MERGE, code=1).line


def test_rows_below_a_head_that_both_extend_need_no_network(cli, run, log):
    run("--from", 150)
    log.size = 250
    run("--from", 0, "--to", 150, "--staging-path", "stg")
    for log.size in (280, 300):
        run("--from", 150)
    go_offline(log)
    cli(*MERGE)
    assert (log.requests, stored("ct")) == ([], 300)
