"""What `gaps --check` and `status` count as outstanding."""

from pathlib import Path

import pytest

from ctingest_demo.server import Reply
from tests.support.following import polled, stop, write_list
from tests.support.tables import assert_equals_log, data_files

ALL = ("--log-list", "list.json", "--logs", "all")


def test_catching_up_fails_if_it_has_to_skip_a_selected_log(cli, serve, fill):
    write_list(started := serve(5), new := serve(5), serve(0))
    fill(started, "ct-table", (0, 1), (4, 5))
    assert f"nothing was fetched from {new.url}" in cli("run", *ALL, code=1).err
    assert_equals_log("ct-table", started)
    cli("run")
    cli("run", *ALL, "--from", 0)
    cli("run", *ALL)


def test_a_selected_log_with_no_rows_fails_the_check(cli, serve, fill):
    write_list(*(logs := [serve(5) for _ in range(3)]))
    fill(logs[0], "ct-table", (0, 5))
    assert "no rows to check of 2 of the logs" in cli("gaps", *ALL, "--check", code=1).line
    named = ("--log", logs[0].url, "--log", logs[1].url)
    assert logs[1].url in cli("gaps", *named, "--check", code=1).line
    assert f"no rows of {logs[1].url}" in cli("verify", *named, code=1).err
    assert f"no rows of {logs[1].url}" in cli("export", *named, "--sink", "jsonl:out", code=1).err


def test_a_log_from_which_nothing_is_due_passes(cli, serve, spawn, log, fill):
    write_list(log, empty := serve([]), idle := serve(9))
    fill(log, "ct-table", (0, 40))
    idle.size = 8
    follower = spawn("follow", "--log", idle.url, "--poll", 0.05)
    polled(idle)
    stop(follower)
    cli("gaps", *ALL, "--check")
    idle.size = 9
    assert idle.url in cli("gaps", *ALL, "--check", code=1).line
    assert empty.requests


def test_a_followers_gap_below_its_first_row_is_a_gap(cli, spawn, log, fill):
    log.size = 10
    follower = spawn("follow", "--log", log.url, "--poll", 0.05)
    polled(log)
    stop(follower)
    log.size = 40
    fill(log, "ct-table", (30, 40))
    assert cli("gaps", "--check", "--json", code=1).spans("gaps") == [(10, 30)]
    assert cli("status", "--json").json["logs"][0]["missing"] == 20
    assert cli("run", "--json").json["written"] == 20


@pytest.fixture
def closed(cli, serve):
    """A log that was copied whole once it was read-only, and has then gone offline."""
    log = serve(700)
    write_list(retired=[log])
    cli("run", "--log", log.url, *ALL[:2], "--from", 0)
    log.fault = lambda *_: Reply(status=503)
    return log


def test_a_closed_log_is_proved_without_the_log(cli, closed):
    assert "closed" in cli("status", "--retry-for", 0).out
    assert cli("verify", "--retry-for", 0, "--verify", "strict", "--json").json["verified"] == 700
    assert_equals_log("ct-table", closed)


def test_rows_that_its_last_head_does_not_cover_are_bad(cli, closed, serve):
    other = serve(700, seed=1)
    closed.entries, closed.fault = other.entries, lambda *_: None
    del closed.tree
    cli("run", "--log", closed.url, "--from", 0, "--table", "other", "--verify", "off")
    closed.fault = lambda *_: Reply(status=503)
    Path("ct-table/_ctingest/heads").rename("other/_ctingest/heads")
    assert data_files("other")
    result = cli("verify", "--table", "other", "--retry-for", 0, "--json", code=1)
    assert result.spans("bad") == [(0, 700)]


def test_a_closed_log_that_is_not_whole_still_fails(cli, serve):
    write_list(retired=[log := serve(40)])
    cli("run", "--log", log.url, *ALL[:2], "--from", 0, "--to", 39)
    log.fault = lambda *_: Reply(status=503)
    cli("status", "--retry-for", 0, code=1)
    cli("verify", "--retry-for", 0, code=1)


def test_run_finishes_a_log_that_has_left_the_list(cli, serve, log):
    write_list(log, leaving := serve(20), gone := serve(20))
    leaving.size = gone.size = 10
    run = ("run", *ALL, "--from", 0, "--retry-for", 0)
    cli(*run)
    leaving.size, gone.fault = 20, lambda *_: Reply(status=503)
    write_list(log, retired=[leaving, gone])
    assert cli("gaps", *run[1:], "--check", "--json", code=1).spans("gaps") == [(10, 20)]
    assert gone.url in cli(*run, "--json", code=1).json["error"]
    assert_equals_log("ct-table", leaving)
    leaving.fault = gone.fault
    cli(*run, "--give-up", gone.url)
    cli(*run)
    cli("status", "--retry-for", 0)
