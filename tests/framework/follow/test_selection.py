"""Logs that join the list, answer late, or leave it."""

import shutil
import time
from pathlib import Path

import pytest

from ctingest_demo.server import Reply
from tests.support.aged import aged
from tests.support.commands import free_port, get, status_of, wait_until
from tests.support.following import polled, stop, write_list
from tests.support.named import entry
from tests.support.receiver import Receiver
from tests.support.tables import indexes, stored

ALL = ("--log-list", "list.json", "--logs", "all", "--list-every", 0.2, "--retry-for", 0)


def now(name="new.corp.test"):
    return entry(name, time=round(time.time() * 1000))


def go_offline(log):
    log.fault = lambda *_: Reply(status=503)


@pytest.fixture
def steady(serve):
    write_list(log := serve([now("old.test")]))
    return log


@pytest.fixture
def joining(serve):
    """Its first five entries are from before following began, and the sixth is not."""
    return serve([*aged((5, 3)), now()])


@pytest.mark.parametrize("flags", [(), ("--last", 0)])
def test_a_log_that_joins_is_read_from_when_following_began(follow, steady, joining, flags):
    follower = follow(*ALL, *flags)
    polled(steady)
    write_list(steady, joining)
    wait_until(lambda: stored("ct"))
    stop(follower)
    assert (indexes("ct", steady.url), indexes("ct", joining.url)) == ([], [5])


@pytest.mark.parametrize("copy", ["files", "export"])
def test_that_time_outlasts_a_restart_on_a_copy(cli, follow, steady, joining, copy):
    follower = follow(*ALL, "--last", 1)
    wait_until(lambda: stored("ct"))
    stop(follower)
    if copy == "files":
        shutil.copytree("ct", "copy")
    else:
        cli("export", "--table", "ct", "--sink", "delta:copy")
    write_list(steady, joining)
    steady.append(now("while-it-was-down.test"))
    follower = follow(*ALL, table="copy")
    wait_until(lambda: stored("copy") == 3)
    stop(follower)
    assert (indexes("copy", steady.url), indexes("copy", joining.url)) == ([0, 1], [5])


def test_with_no_table_a_log_that_joined_while_it_was_down_alerts(follow, steady, joining):
    Path("watched").write_text(".corp.test")
    with Receiver() as hook:
        flags = (*ALL, "--no-table", "--watchlist", "watched", "--notify", hook.url)
        follower = follow(*flags, table=None)
        polled(steady)
        stop(follower)
        write_list(steady, joining)
        follower = follow(*flags, table=None)
        wait_until(hook.names)
        stop(follower)
        assert hook.names() == ["new.corp.test"]


def test_a_wider_selection_starts_its_new_logs_at_their_heads(follow, steady, joining):
    write_list(steady, joining)
    follower = follow("--log-list", "list.json", "--logs", steady.url)
    polled(steady)
    stop(follower)
    follower = follow(*ALL)
    polled(joining)
    joining.append(now())
    wait_until(lambda: stored("ct"))
    stop(follower)
    assert indexes("ct") == [6]


def test_a_log_that_is_down_at_the_start_loses_nothing(follow, joining):
    go_offline(joining)
    write_list(joining)
    follower = follow("--log", joining.url, *ALL[:2], "--retry-for", 0)
    polled(joining, 12)
    joining.fault = lambda *_: None
    wait_until(lambda: stored("ct"))
    stop(follower)
    assert indexes("ct") == [5]


def test_a_state_file_is_enough_to_tell_when_following_had_begun(follow, steady, joining):
    follower = follow(*ALL, "--last", 1)
    wait_until(lambda: stored("ct"))
    stop(follower)
    shutil.rmtree("ct/_ctingest/selections")
    write_list(joining, retired=[steady])
    steady.append(now())
    follower = follow(*ALL)
    wait_until(lambda: stored("ct") == 3)
    stop(follower)
    assert (indexes("ct", steady.url), indexes("ct", joining.url)) == ([0, 1], [5])


@pytest.fixture
def retired(follow, serve, steady):
    """It gains an entry, and is retired, while the follower is stopped."""
    write_list(steady, log := serve(aged((300, 1))))
    follower = follow(*ALL, "--from", 0)
    wait_until(lambda: stored("ct") == 301)
    stop(follower)
    log.append(now())
    write_list(steady, retired=[log])
    return log


def test_a_retired_log_is_read_to_its_end_and_may_then_go_offline(cli, follow, steady, retired):
    follower = follow(*ALL)
    wait_until(lambda: stored("ct") == 302)
    polled(steady, 5)
    go_offline(retired)
    retired.requests.clear()
    polled(steady, 5)
    stop(follower)
    assert retired.requests == []
    flags = ("--table", "ct", "--retry-for", 0, "--json")
    (log,) = (x for x in cli("status", *flags).json["logs"] if x["source_url"] == retired.url)
    assert (log["tree_size"], log["lag"], log["is_closed"], log["error"]) == (301, 0, True, None)
    assert cli("verify", *flags).json["verified"] == 302


def test_a_log_that_leaves_a_running_follower_is_read_to_its_end(follow, serve, steady):
    write_list(steady, log := serve([]))
    follower = follow(*ALL, "--poll", 1.5)
    polled(log, 0)
    log.append(now())
    write_list(steady)
    wait_until(lambda: stored("ct"))
    stop(follower)
    assert indexes("ct", log.url) == [0]


def test_one_that_cannot_be_finished_is_trouble_until_it_is_given_up(cli, follow, steady, retired):
    go_offline(retired)
    Path("watched").write_text(".corp.test")
    health = f"http://127.0.0.1:{(port := free_port())}/health"
    with Receiver() as hook:
        watching = ("--watchlist", "watched", "--notify", hook.url, "--trouble-after", "1s")
        follower = follow(*ALL, *watching, "--metrics", port)
        wait_until(lambda: "log_trouble" in hook.reasons())
        assert "--give-up" in get(health).json()["logs"][retired.url]
        stop(follower)
    for command in ("status", "verify"):
        cli(command, "--table", "ct", *ALL[:2], "--retry-for", 0, code=1)
    assert (
        "still selected"
        in cli("follow", "--table", "ct", *ALL, "--give-up", steady.url, code=2).err
    )
    follower = follow(*ALL, "--give-up", retired.url, "--metrics", port)
    polled(steady)
    assert status_of(health) == 200
    assert get(health).json()["logs"] == {}
    stop(follower)
    cli("status", "--table", "ct", "--retry-for", 0)


def test_a_short_outage_at_the_start_loses_nothing(follow, joining):
    """The source repeats the request by itself, so the follower sees no error."""
    failures = [Reply(status=503)] * 3
    joining.fault = lambda *_: failures.pop() if failures else None
    write_list(joining)
    follower = follow("--log", joining.url, *ALL[:2])
    wait_until(lambda: stored("ct"))
    stop(follower)
    assert indexes("ct") == [5]


def test_all_finishes_what_a_narrower_choice_began(follow, serve, steady):
    write_list(steady, log := serve([now()]))
    follower = follow(*ALL[:3], "Loopback", "--from", 0)
    wait_until(lambda: stored("ct") == 2)
    stop(follower)
    log.append(now())
    write_list(steady, retired=[log])
    follower = follow(*ALL)
    wait_until(lambda: stored("ct") == 3)
    stop(follower)
    assert indexes("ct", log.url) == [0, 1]


def test_an_end_that_was_not_reached_stays_due_with_no_selection(cli, follow, steady, retired):
    retired.fault = lambda request, _: Reply(status=503) if request.kind == "entries" else None
    follower = follow(*ALL)
    wait_until(lambda: list(Path("ct/_ctingest").glob("ends/*.json")))
    stop(follower)
    assert cli("gaps", "--table", "ct", "--check", "--json", code=1).spans("gaps") == [(300, 301)]
    retired.fault = lambda *_: None
    follower = follow()
    wait_until(lambda: stored("ct") == 302)
    stop(follower)


def test_a_followed_log_that_never_answered_is_not_overlooked(cli, follow, steady, joining):
    go_offline(joining)
    write_list(steady, joining)
    follower = follow(*ALL, "--from", 0)
    wait_until(lambda: stored("ct"))
    stop(follower)
    for command in (("gaps", "--check"), ("status",)):
        assert joining.url in cli(*command, "--table", "ct", "--retry-for", 0, code=1).err
