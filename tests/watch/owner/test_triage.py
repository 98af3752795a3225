"""Acknowledging alerts, and alerts files of earlier versions."""

from pathlib import Path

import pytest

from ctingest.disk import lock
from tests.support.commands import wait_until
from tests.support.named import dated

ALERTS = Path("ct-table/_ctingest/alerts.sqlite")


def test_an_alert_is_acknowledged_with_a_note(store, watch, cli, listed):
    store("a.corp.test", "b.corp.test")
    watch()
    short = cli("watch", "--list").out.split()[2]
    note = "ours\n\x1b[31m' OR 1"
    assert (
        cli("watch", "--ack", short.upper(), "--note", note).out
        == "Acknowledged 1 alert; 1 is open\n"
    )
    first, second = listed()
    assert (first["note"], bool(first["acknowledged"]), second["acknowledged"]) == (
        note,
        True,
        None,
    )
    assert listed("--list", "--open") == listed("--open") == [second]
    line, _ = cli("watch", "--list").out.splitlines()
    assert line.endswith(r"[ours\n\x1b[31m' OR 1]")
    cli("watch", "--ack", "all", "--note", "the rest")
    assert [alert["note"] for alert in listed()] == [note, "the rest"]
    assert "No alert is open" in cli("watch", "--open").err


def test_since_keeps_the_recent_ones(store, watch, listed, clock):
    store("old.corp.test")
    clock(-3)
    watch()
    clock(0)
    store("new.corp.test")
    watch()
    assert [alert["matched"] for alert in listed("--list", "--since", "1d")] == [["new.corp.test"]]
    Path("ctingest.toml").write_text('since = "1d"')
    assert len(listed()) == 2


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--ack", "0123456789ab"], "there is no alert with the id '0123456789ab'"),
        (["--ack", "all", "--ack", "*"], "'*' is not an id"),
        (["--ack", "all", "--note", "x" * 2001], "over 2,000 characters"),
        (["--note", "why"], "add --ack"),
        (["--ack", "all", "--dry-run"], "cannot be used together"),
        (["--since", "1d"], "--watch-since"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(store, watch, listed, flags, says):
    store("corp.test")
    watch()
    assert says in watch(*flags, code=2).line
    assert len(listed("--open")) == 1


def test_an_acknowledgement_reaches_a_running_follower(serve, follow, hook, cli, listed):
    log = serve([dated("corp.test", age=60)])
    follow(log, "--expect-renewals")
    wait_until(lambda: hook.alerts)
    cli("watch", "--ack", hook.alerts[0]["id"])
    log.append(dated("corp.test"))
    wait_until(lambda: listed("--silenced"))
    assert len(hook.alerts) == 1
    cli("watch", "--reopen", "all")
    wait_until(lambda: len(hook.alerts) == 2)


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_file_gains_its_history_and_sends_nothing_again(
    store, watch, alerts, cli, listed, make_version_1, version
):
    old = [dated("expired.corp.test", age=200), dated("unseen.corp.test", age=80)]
    store(*old, dated("corp.test", age=5))
    watch("--watch-since", "30d")
    before = listed()
    make_version_1(version=version)
    stored = ALERTS.read_bytes()
    assert (listed(), ALERTS.read_bytes()) == (before, stored)
    with lock(Path(f"{ALERTS}.lock"), wait=False):
        assert "an earlier release is watching" in cli("watch", "--ack", "all", code=1).line
    cli("watch", "--ack", "all")
    assert alerts() == []
    store(dated("corp.test"), dated("expired.corp.test"))
    known, warning = alerts("--expect-renewals", "--warn-expiry")
    assert (known["matched"], known["new_names"]) == (["expired.corp.test"], [])
    assert (warning["reason"], warning["matched"]) == ("expiring", ["unseen.corp.test"])
