"""The inventory, warnings of expiry, and reports."""

import csv
from datetime import UTC, datetime

import pytest

from ctingest import Client
from tests.support.commands import wait_until
from tests.support.named import dated, entry

WARN = "--warn-expiry"


@pytest.fixture
def inventory(cli, watchlist):
    return lambda *flags, code=0: cli("inventory", "--watchlist", "list", *flags, code=code)


@pytest.fixture
def warned(alerts):
    def run(*flags):
        found = alerts(WARN, *flags)
        return [alert["matched"] for alert in found if alert["reason"] == "expiring"]

    return run


def days_left(result):
    def days(text):
        return text and round(
            (datetime.fromisoformat(text) - datetime.now(UTC)).total_seconds() / 86_400
        )

    return {each["name"]: days(each["not_after"]) for each in result.json["names"]}


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("columns", ["standard", "names"])
def test_each_name_has_its_longest_certificate(
    store, watchlist, inventory, cli, columns, is_indexed
):
    entries = [
        dated("Renewed.corp.test", "stranger.test", age=80),
        dated("renewed.corp.test", age=20, by="Other CA"),
        dated("a.eu.corp.test", "b.a.eu.corp.test", age=85),
        dated("*.eu.corp.test", age=10),
        dated("*.shop.test", age=30),
        dated("gone.corp.test", age=100),
        dated("x.dev.corp.test", "c0rp.test"),
    ]
    store(*entries, **({} if columns == "standard" else {"columns": columns}))
    watchlist("~.corp.test", "!.dev.corp.test", "www.shop.test", "never.test")
    if is_indexed:
        cli("index")
    result = inventory("--json")
    assert list(days_left(result).items()) == [
        ("gone.corp.test", -10),
        ("b.a.eu.corp.test", 5),
        ("www.shop.test", 60),
        ("renewed.corp.test", 70),
        ("*.eu.corp.test", 80),
        ("a.eu.corp.test", 80),
        ("never.test", None),
    ]
    renewed = result.json["names"][3]
    assert (datetime.now(UTC) - datetime.fromisoformat(renewed["first_seen"])).days == 80
    found = cli("search", renewed["tbs_sha256"], "--json").json["results"]
    assert (
        [row["issuer_aggregated"] for row in found] == [renewed["issuer"]] == ["/CN=R1/O=Other CA"]
    )
    assert (result.json["complete"], result.json["covers_since"]) == (True, None)


def test_check_fails_for_the_names_that_will_not_be_covered(store, inventory):
    store(dated("soon.corp.test", age=80), dated("gone.corp.test", age=95), dated("corp.test"))
    assert inventory("--expiring", "9d", "--check").out == "No watched name expires within 9d.\n"
    result = inventory("--expiring", "14d", "--check", code=1)
    assert [line.split()[0] for line in result.out.splitlines()] == ["NAME", "soon.corp.test"]
    assert "Covers 1 log" in result.err
    assert "not what is installed" in result.err
    assert "--expiring" in inventory("--check", code=2).line


def test_addresses_are_listed_and_formulas_are_text(store, watchlist, inventory):
    store(entry("=1+1.corp.test", addresses=["192.0.2.7", "198.51.100.1"]))
    watchlist(".corp.test", "192.0.2.0/24")
    rows = csv.DictReader(inventory("--format", "csv").out.splitlines())
    assert [row["name"] for row in rows] == ["192.0.2.7", "'=1+1.corp.test"]


def test_what_keep_has_deleted_is_remembered(serve, watch, inventory):
    log = serve([dated("corp.test", age=50), dated("a.test")])
    Client().run(log=log.url, from_=0)
    watch()
    assert Client().optimize(keep="7d").deleted == 1
    assert days_left(inventory("--json")) == {"corp.test": 40}


def test_only_a_name_with_no_successor_warns_and_only_once(store, warned):
    store(
        dated("a.corp.test", "b.corp.test", "renewed.corp.test", "www.eu.corp.test", age=76),
        dated("renewed.corp.test", age=16),
        dated("*.eu.corp.test", age=16),
        dated("later.corp.test", age=74),
        dated("gone.corp.test", age=91),
        dated("year.corp.test", days=398, age=367),
        dated("short.corp.test", days=6, age=4),
    )
    assert (warned(), warned()) == ([["a.corp.test", "b.corp.test"]], [])


def test_a_warning_says_when_and_what_it_covers(store, alerts):
    store(dated("corp.test", days=6, age=5.4))
    *_, warning = alerts(WARN)
    assert warning["text"].startswith("Expires in 14 hours, with no successor")
    assert warning["text"].endswith("its start. CT shows what was issued, not what is installed.")


def test_a_warning_says_if_the_table_may_lack_the_successor(store, alerts, clock):
    store(dated("corp.test", age=60))
    clock(20)
    *_, warning = alerts(WARN)
    assert "A successor may have been missed: the table is not known to be up" in warning["text"]
    assert not warning["complete"]


def test_a_change_of_the_clock_neither_loses_nor_repeats_a_warning(store, warned, clock):
    store(dated("a.corp.test", age=80), dated("b.corp.test", age=40))
    found = []
    for days in (0, -30, 0, 400, 0, 40):
        clock(days)
        found.append(warned())
    assert found == [[["a.corp.test"]], [], [], [["b.corp.test"]], [], []]


def test_a_successor_warns_in_its_turn(store, warned, clock):
    store(dated("corp.test", age=80))
    assert warned() == [["corp.test"]]
    store(dated("corp.test"))
    assert warned() == []
    clock(76)
    assert warned() == [["corp.test"]]


def test_with_no_table_it_all_comes_from_what_was_seen(serve, follow, hook, inventory):
    old = [dated(name, age=80) for name in ("a.corp.test", "b.corp.test")]
    log = serve([*old, dated("b.corp.test")])
    hook.answer = lambda alert: (503 if alert["reason"] == "expiring" else 200, {})
    follower = follow(log, "--no-table", WARN)
    wait_until(lambda: any(b"expiring" in body for _, _, body in hook.requests))
    assert days_left(inventory("--no-table", "--json")) == {"a.corp.test": 10, "b.corp.test": 90}
    follower.kill()
    follower.wait()
    hook.answer = lambda alert: (200, {})
    follow(log, "--no-table", WARN, "--report-every", "1s")
    wait_until(lambda: "report" in hook.reasons())
    assert [a["matched"] for a in hook.alerts if a["reason"] == "expiring"] == [["a.corp.test"]]


def test_a_follower_catches_up_before_it_warns(serve, store, follow, hook, watch, clock):
    log = store(dated("corp.test", age=80))
    log.append(dated("corp.test"))
    seen = []

    def delay(request, reply):
        seen.append(request.kind)
        if request.kind == "entries":
            wait_until(lambda: len(seen) > 60)  # three seconds of polls

    log.fault = delay
    follow(log, WARN, "--report-every", "1s")
    wait_until(lambda: "report" in hook.reasons())
    assert "expiring" not in hook.reasons()


def test_with_no_table_and_no_watcher_there_is_no_inventory(inventory):
    assert "there is no alerts file" in inventory("--no-table", code=1).line


def test_a_report_counts_its_period(store, watch, watchlist, hook, clock, cli, serve):
    flags = "--report-every", "7d", "--notify", hook.url, "--expect-issuer", "CDN"
    watchlist("~.corp.test")
    store(dated("old.corp.test", age=70))
    watch(*flags)
    store(dated("new.corp.test"), dated("c0rp.test"), dated("cdn.corp.test", by="CDN"))
    for days in (6, 8, 8):
        clock(days)
        watch(*flags)
    (report,) = (alert for alert in hook.alerts if alert["reason"] == "report")
    assert [report[key] for key in ("new", "silenced", "open")] == [2, 1, 3]
    assert report["expiring"] == ["old.corp.test"]
    assert len(cli("watch", "--list").out.splitlines()) == 3
    clock(16)
    watch(*flags)
    assert (hook.alerts[-1]["new"], hook.alerts[-1]["complete"]) == (0, False)
    assert "Not every log was read: the table is not known to be up" in hook.alerts[-1]["text"]


def test_with_no_table_a_later_item_shortens_what_is_covered(
    serve, follow, hook, watchlist, inventory
):
    follow(serve([dated("corp.test"), dated("later.test")]), "--no-table")
    wait_until(lambda: hook.alerts)

    def covers_since():
        return inventory("--no-table", "--json").json["covers_since"]

    wait_until(lambda: covers_since() is None)
    before = datetime.now(UTC).replace(microsecond=0)
    watchlist(".corp.test", "later.test")
    wait_until(covers_since)
    assert datetime.fromisoformat(covers_since()) >= before
