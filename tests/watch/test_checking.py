"""Which certificates `watch` reports."""

import hashlib
import random
import sqlite3
import ssl
import time
from datetime import datetime
from pathlib import Path

import pytest
from deltalake import DeltaTable

from ctingest import Client
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_certificate
from ctingest_search import searcher
from ctingest_watch import checker
from ctingest_watch.store.schema import VERSION
from tests.support.aged import DAY
from tests.support.named import entry, issued, made, precertificate, random_name, random_pattern
from tests.support.tables import EARLIER_NAMES, rows, stored

ALERTS = Path("ct-table/_ctingest/alerts.sqlite")


def test_one_alert_for_all_logs_forms_and_items(store, watchlist, alerts):
    names = ("www.corp.test", "xn--bcher-kva.corp.test", "other.test")
    first = store(precertificate(*names), "a.test")
    store(entry(*names))
    watchlist(".corp.test", "www.corp.test")
    (alert,) = alerts()
    assert alert["reason"] == "match"
    assert alert["watch_items"] == [".corp.test", "www.corp.test"]
    assert alert["matched_unicode"] == ["www.corp.test", "bücher.corp.test"]
    assert (alert["dns_names"], alert["not_after"]) == (list(names), "2049-01-01T00:00:00Z")
    assert alert["id"] == alert["tbs_sha256"] == Client().show(log=first.url, index=0).tbs_sha256
    assert f"entry 0 of {alert['source_url']}" in alert["text"]
    store(entry(*names))
    assert alerts() == []


@pytest.mark.parametrize(
    ("columns", "count"), [("metadata", 1), (f"{EARLIER_NAMES},sha256", 2), (EARLIER_NAMES, 3)]
)
def test_a_thin_table_errs_towards_more_alerts(store, alerts, columns, count):
    store(precertificate("corp.test"), "corp.test", "corp.test", columns=columns)
    assert len(alerts()) == count


@pytest.mark.parametrize(("columns", "count"), [("names", 5), (EARLIER_NAMES, 31)])
def test_five_certificates_in_31_entries(store, watch, hook, columns, count):
    rng, now = random.Random(0), round(time.time() * 1000)
    forms = [make_certificate(rng, now, [f"{number}.corp.test"]) for number in range(5)]
    for is_final in (False, True) * 3:
        store(*(each[is_final] for each in forms), columns=columns)
    store(forms[0][1], columns=columns)
    result = watch("--notify", hook.url, "--json")
    sent = sum(alert["count"] if alert["reason"] == "summary" else 1 for alert in hook.alerts)
    assert (stored("ct-table"), len(result.json["alerts"]), sent) == (31, count, count)
    assert ("The table lacks tbs_sha256" in result.err) == (count == 31)


def test_addresses_match_their_ranges(store, watchlist, alerts):
    store(*(entry(addresses=[a]) for a in ("192.0.2.7", "192.0.3.7", "2001:db8::1")))
    watchlist("192.0.2.0/24", "2001:db8::1")
    found = sorted((alert["watch_items"], alert["matched"]) for alert in alerts())
    assert found == [(["192.0.2.0/24"], ["192.0.2.7"]), (["2001:db8::1"], ["2001:db8::1"])]


def test_a_dot_matches_a_certificate_with_no_name(store, watchlist, alerts):
    store("a.test", entry())
    watchlist(".")
    assert [alert["watch_items"] for alert in alerts()] == [["."], ["."]]


@pytest.mark.parametrize("seed", range(3))
def test_it_reports_what_search_finds(store, watchlist, alerts, seed):
    rng = random.Random(seed)
    store(*(entry(random_name(rng), random_name(rng), serial=n) for n in range(200)))
    patterns = [p for p in (random_pattern(rng) for _ in range(30)) if "*" not in p and len(p) > 8]
    watchlist(*(patterns := [p for p in patterns if len(p) < 60]))
    found = Client().search(patterns).rows["cert_index"].to_pylist()
    assert 0 < len(found) < 200
    assert sorted(alert["cert_index"] for alert in alerts()) == sorted(found)


@pytest.mark.parametrize("columns", ["all", "names", EARLIER_NAMES])
def test_an_entry_that_cannot_be_parsed_is_reported(store, alerts, columns):
    store("a.test", LogEntry(leaf_of(MIDNIGHT, b"junk"), None, ()), columns=columns)
    assert [(alert["reason"], alert["cert_index"]) for alert in alerts()] == [("unparsed", 1)]


def test_a_new_item_is_checked_against_unexpired_certificates(store, watchlist, matched):
    store("corp.test", issued("new.b.test"), issued("expired.b.test", age=100 * DAY))
    assert matched() == ["corp.test"]
    watchlist(".corp.test", ".b.test")
    assert matched() == ["new.b.test"]


def test_watch_since_narrows_that(store, matched):
    store(issued("old.corp.test", age=40 * DAY), issued("new.corp.test", age=2 * DAY))
    assert matched("--watch-since", "30d") == ["new.corp.test"]


def test_rows_that_a_merge_adds_are_checked(serve, matched, monkeypatch):
    monkeypatch.setattr(checker, "_STEP_ROWS", 1)
    log = serve([issued(f"{n}.corp.test", age=100 * DAY if n < 2 else 0) for n in range(5)])
    Client().run(log=log.url, from_=4)
    assert matched() == ["4.corp.test"]
    Client().run(log=log.url, from_=0, staging_path="stg")
    Client().merge(staging_path="stg")
    assert matched() == [f"{n}.corp.test" for n in range(4)]


def test_rows_that_leave_and_come_back_are_checked_for_items_added_meanwhile(
    store, watchlist, matched
):
    log = store("b.test", "c.test")
    assert matched() == []
    DeltaTable("ct-table").delete("cert_index = 0")
    watchlist(".corp.test", "b.test")
    assert matched() == []
    Client().run(log=log.url, from_=0)
    assert matched() == ["b.test"]


def test_a_table_that_is_moved_keeps_one_replica(store, watch):
    store("corp.test")
    watch()
    Path("ct-table").rename("moved")
    watch("--table", "moved")
    assert [(each.url, each.lag) for each in Client(table="moved").replicas().replicas] == [
        ("watch:", 0)
    ]


@pytest.mark.parametrize("flag", ["--watchlist", "--expect"])
def test_a_lookalike_in_place_of_a_file_is_one_line(store, watch, flag):
    store("corp.test")
    assert "cannot read" in watch(flag, "~paypal.com", code=2).err


def test_repaired_rows_are_checked_again(store, matched):
    store(issued("corp.test"))
    DeltaTable("ct-table").update({"all_domains": "['wrong.test']"})
    assert matched() == []
    Client().verify(deep=True, repair=True)
    assert matched() == ["corp.test"]


def test_a_new_item_is_looked_up_in_the_index(store, watchlist, matched, monkeypatch):
    store("corp.test", "a.b.test", "paypa1.com", "c.test")
    matched()
    Client().index()
    monkeypatch.setattr(searcher.ScanFilter, "__call__", None)
    watchlist(".b.test", "~paypal.com")
    assert matched() == ["a.b.test", "paypa1.com"]


def test_a_lookback_that_is_cut_short_continues(store, watch, matched, monkeypatch):
    store(*(f"{n}.corp.test" for n in range(6)))
    monkeypatch.setattr(checker, "_LOOKBACK_STEP_ROWS", 1)
    search, steps = checker._search, iter(range(1))

    async def search_once(*arguments):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        await search(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(checker, "_search", search_once)
        watch(code=1)
    assert matched() == [f"{n}.corp.test" for n in range(6)]


def test_keep_spares_the_rows_that_are_not_checked(store, matched):
    store("a.test")
    matched()
    store(issued("corp.test", age=30 * DAY), issued("b.test"))
    Client().optimize(keep="2d")
    assert stored("ct-table") == 2
    assert matched() == ["corp.test"]


def test_gaps_are_stated(serve, watch):
    log = serve([entry("a.test")] * 3)
    for index in (0, 2):
        Client().run(log=log.url, from_=index, to=index + 1)
    result = watch("--json")
    assert result.json["complete"] is False
    assert "1 entry missing, and so not checked" in result.err


def test_it_says_from_when_the_table_holds_its_logs(serve, watch):
    log = serve([issued("corp.test", age=20 * DAY), issued("b.test", age=2 * DAY)])
    Client().run(log=log.url, last=1)
    result = watch("--json", "--watch-since", "30d").json
    assert result["complete"] is False
    assert datetime.fromisoformat(result["covers_since"]) == rows("ct-table")[0]["seen"]
    assert watch("--json", "--watch-since", "1d").json["complete"] is True
    Client().run(log=log.url, from_=0)
    result = Client().watch(watchlist="list", watch_since="30d")
    assert (result.complete, result.covers_since) == (True, None)


def test_on_s3_the_alerts_file_is_in_the_state_folder(store, matched, s3):
    store("corp.test", table=s3)
    assert matched("--table", s3) == ["corp.test"]
    assert matched("--table", s3) == []


@pytest.mark.parametrize(
    ("item", "flags", "column"),
    [
        ("192.0.2.1", [], "ip_addresses"),
        ("a.test", ["--expect", "own.pem"], "tbs_sha256"),
        ("a.test", ["--expect-issuer", "x"], "issuer_aggregated"),
        ("a.test", ["--watch-since", "1d"], "seen"),
    ],
)
def test_a_table_that_lacks_a_column_is_refused(store, watchlist, watch, item, flags, column):
    store("a.test", columns="all_domains")
    Path("own.pem").write_text(ssl.DER_cert_to_PEM_cert(made("a.test")))
    watchlist(item)
    assert f"needs {column}," in watch(*flags, code=2).line


def test_a_missing_table_is_an_error(watch):
    assert "there is no table" in watch(code=1).line
    assert not Path("ct-table").exists()


def test_past_alerts_are_listed(store, watch, cli):
    store("corp.test")
    (line,) = watch().out.splitlines()
    assert cli("watch", "--list").out.endswith(f"sent     {line}\n")
    (alert,) = Client().watch(list=True).alerts
    assert alert["cert_sha256"] == hashlib.sha256(made("corp.test")).hexdigest()


def test_another_file_is_never_changed(store, watch):
    store("corp.test")
    with sqlite3.connect("other.db") as db:
        db.execute("CREATE TABLE mine (x)")
    db.close()
    for name in ("other.db", "list"):
        before = Path(name).read_bytes()
        assert "is not an alerts file" in watch("--alerts", name, code=2).line
        assert Path(name).read_bytes() == before


def test_a_newer_alerts_file_is_refused(store, watch):
    store("corp.test")
    watch()
    with sqlite3.connect(ALERTS) as db:
        db.execute(f"PRAGMA user_version = {VERSION + 1}")
    db.close()
    assert "from a newer release" in watch(code=1).line


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_glob_matches_the_wildcards_that_cover_it(cli, store, watchlist, alerts, is_indexed):
    store("*.corp.de", "*.eu.shop.test", "*.mall.co.uk", "*.xn--bcher-kva.de")
    store("www.corp.de", "*.a.corp.de", "*.other.de", "*.other.co.uk", "www.eu.shop.test")
    if is_indexed:
        cli("index")
    globs = "vpn.corp.*", "api-*.*.shop.test", ".eu.mall.*", "vpn.bücher.*"
    watchlist(*globs, "brand.*", "brand.*.de", "brand.*.co.uk", "*brand*")
    assert {alert["matched"][0]: alert["watch_items"] for alert in alerts()} == {
        "*.corp.de": ["vpn.corp.*"],
        "*.eu.shop.test": ["api-*.*.shop.test"],
        "*.mall.co.uk": [".eu.mall.*"],
        "*.xn--bcher-kva.de": ["vpn.bücher.*"],
    }


def test_a_bug_bounty_scope_is_watched(store, watchlist, alerts):
    names = "api-1.shop.test www.shop.test *.shop.test a.mall.co.uk mall.de myfabrikam.test"
    store(*names.split(), "x.d1500.test")
    watchlist("api-*.shop.test", "*.mall.*", "*fabrikam*", *(f"*.d{n}.test" for n in range(2000)))
    assert {alert["matched"][0]: alert["watch_items"] for alert in alerts()} == {
        "api-1.shop.test": ["api-*.shop.test"],
        "*.shop.test": ["api-*.shop.test"],
        "a.mall.co.uk": [".mall.*"],
        "mall.de": [".mall.*"],
        "myfabrikam.test": ["*fabrikam*"],
        "x.d1500.test": [".d1500.test"],
    }


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_range_matches_an_address_that_is_a_name(cli, store, watchlist, matched, is_indexed):
    store("192.0.2.7", "192.0.3.7", "2001:DB8::BEEF", "a.de")
    if is_indexed:
        cli("index")
    watchlist("192.0.2.0/24 2001:db8::/32")
    assert [name.lower() for name in matched()] == ["192.0.2.7", "2001:db8::beef"]


def test_a_spreadsheet_is_watched_and_its_other_words_are_mentioned(store, watchlist, watch):
    store("vpn.corp.test", "xn--i-7iq.test")
    watchlist("Domain;Owner", "vpn.corp[.]test;Springfield", "i\u2764\ufe0f.test;")
    result = watch("--json")
    assert len(result.json["alerts"]) == 2
    assert "list: skipped what is no name, address or hash: 'Domain', 'Owner', 'Spr" in result.err


def test_a_bare_word_is_refused_with_what_to_write(store, watchlist, watch):
    store("fabrikam.test")
    watchlist("fabrikam", "a.test", "192.0.2.999")
    line = watch(code=2).line
    assert "line 1: 'fabrikam' is not a domain (write *fabrikam* " in line
    assert "line 3: '192.0.2.999' is not an IP address" in line
