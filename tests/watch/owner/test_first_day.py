"""The summary of earlier certificates, and the dry run."""

from pathlib import Path

import pytest

from ctingest_demo.server import Reply
from tests.support.commands import contents, free_port, wait_until
from tests.support.named import dated

OWN = [f"{number}.corp.test" for number in range(20)]


def test_a_lookback_is_one_summary_for_each_channel(store, watch, watchlist, receive, listed):
    store(*OWN, "paypa1.com")
    watchlist(".corp.test", "~paypal.com")
    hooks = receive(), receive()
    result = watch("--json", *(word for hook in hooks for word in ("--notify", hook.url)))
    for hook in hooks:
        (summary,) = hook.alerts
        assert (summary["reason"], summary["count"]) == ("summary", 21)
        assert summary["text"].splitlines()[1] == "1 for ~paypal.com, such as `paypa1[.]com`"
    assert len(result.json["alerts"]) == 21
    assert [alert["state"] for alert in listed("--open")] == ["sent"] * 21


def test_a_summary_waits_for_its_channel(store, watch, hook, listed):
    store(*OWN)
    watch("--notify", f"http://127.0.0.1:{free_port()}/typo", "--retry-for", 0, code=1)
    assert {alert["state"] for alert in listed()} == {"pending"}
    for _ in range(2):
        watch("--notify", hook.url)
    assert hook.reasons() == ["summary"]


@pytest.mark.parametrize(
    ("end", "events"), [("", ["discovered_cert"] * 20), ("#digest", ["summary"])]
)
def test_a_script_gets_each_certificate_as_from_certspotter(store, watch, script, end, events):
    store(*OWN)
    watch("--notify", script("echo $EVENT >> events") + end)
    assert Path("events").read_text().split() == events


@pytest.mark.parametrize("flags", [[], ["--no-table"]])
def test_a_first_backfill_is_one_summary_and_delays_nothing_new(serve, follow, hook, flags):
    log = serve([dated(name, age=9) for name in OWN], page_size=4)
    log.fault = lambda request, reply: Reply(status=503) if 0 in request.indexes else None
    follower = follow(log, "--retry-for", 0, *flags)
    wait_until(lambda: any(0 in request.indexes for request in log.requests))
    log.append(dated("new.corp.test"))
    wait_until(lambda: hook.alerts)
    assert (hook.names(), hook.alerts[0]["is_provisional"]) == (["new.corp.test"], True)
    follower.kill()
    follower.wait()
    log.fault = lambda request, reply: None
    follow(log, *flags)
    wait_until(lambda: "summary" in hook.reasons())
    assert [alert["count"] for alert in hook.alerts if "matched" not in alert] == [20]
    assert set(hook.names()) == {"new.corp.test"}


def test_a_follower_summarizes_the_lookback_of_a_new_item(serve, follow, hook, watchlist):
    watchlist("a.test")
    follow(serve([dated(name) for name in ("a.test", *OWN)]))
    wait_until(lambda: hook.alerts)
    watchlist("a.test", ".corp.test")
    wait_until(lambda: hook.alerts[1:])
    assert [alert.get("count") for alert in hook.alerts] == [None, 20]


def test_a_dry_run_counts_by_item_and_changes_nothing(store, watch, watchlist, hook):
    store(*OWN[:3], *(f"orange-{word}.test" for word in "abcde"), dated("old.corp.test", age=99))
    watchlist(".corp.test", "~orange.com", "!orange-a.test", "idle.test")
    before = contents("ct-table")
    result = watch("--dry-run", "--notify", hook.url, "--json").json
    counts = [(each["item"], each["alerts"], each["silenced"]) for each in result["items"]]
    assert counts == [("~orange.com", 4, 1), (".corp.test", 3, 0), ("idle.test", 0, 0)]
    _, noisiest, _, idle, total = watch("--dry-run").out.splitlines()
    assert noisiest.split()[:4] == ["~orange.com", "4", "1", "orange-b.test"]
    assert (idle[:6], "7 alerts" in total) == ("1 item", True)
    assert (contents("ct-table"), hook.requests) == (before, [])
    assert result["alerts"] == watch("--json").json["alerts"]


def test_a_dry_run_that_is_set_for_merge_does_not_stop_alerts(store, watch, hook):
    store("corp.test")
    Path("ctingest.toml").write_text("dry-run = true")
    watch("--notify", hook.url)
    assert hook.names() == ["corp.test"]
