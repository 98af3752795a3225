"""Exclusions, an item's issuers, renewals, and what an alert says is new."""

from pathlib import Path

import pytest

from ctingest import UsageError
from ctingest_watch.rules.watchlist import read_watchlist
from tests.support.named import dated, entry

RENEWALS = "--expect-renewals"


def read(*lines):
    Path("list").write_text("\n".join(lines))
    return read_watchlist(Path("list"))


def test_an_exclusion_hides_only_its_own_names(store, watchlist, matched, listed):
    store(
        "a.dev.corp.test", "*.dev.corp.test", "*.corp.test", entry("b.dev.corp.test", "corp.test")
    )
    store("www.corp.test\0.dev.corp.test", "paypal-fans.test", "paypal-login.test")
    watchlist(".corp.test", "!.dev.corp.test", "~paypal.com", "!*-fans.*")
    assert matched() == [
        "*.corp.test",
        "corp.test",
        "paypal-login.test",
        r"www.corp.test\x00.dev.corp.test",
    ]
    rules = {alert["matched"][0]: alert["silenced_rule"] for alert in listed("--silenced")}
    dev = dict.fromkeys(["a.dev.corp.test", "*.dev.corp.test"], "!.dev.corp.test")
    assert rules == dev | {"paypal-fans.test": "!*-fans.*"}


def test_an_address_can_be_excluded(store, watchlist, matched):
    store(entry(addresses=["192.0.2.7"]), entry(addresses=["192.0.2.7", "192.0.2.200"]))
    watchlist("192.0.2.0/24", "!192.0.2.0/28")
    assert matched() == ["192.0.2.200"]


def test_removing_an_exclusion_judges_the_unexpired_again(
    store, watchlist, matched, past_first_day
):
    watchlist(".corp.test", "!.dev.corp.test")
    store(dated("a.dev.corp.test"), dated("old.dev.corp.test", age=100))
    assert matched() == []
    watchlist(".corp.test")
    assert matched() == ["a.dev.corp.test"]


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        (["vpn.corp.test", "!.corp.test"], "!.corp.test excludes all of vpn.corp.test"),
        ([".corp.test", "!*corp*"], "!*corp* excludes all of .corp.test"),
        (["api-*.corp.test", "!*.corp.test"], "excludes all of api-*.corp.test"),
        (["192.0.2.0/25", "!192.0.2.0/24"], "excludes all of 192.0.2.0/25"),
        (["!.corp.test"], "nothing to watch but exclusions"),
        (['.corp.test isuer="Good CA"'], "line 1 of list: 'isuer"),
        ([".corp.test issuer: Good CA"], "is no option"),
        (["a.test", ".corp.test issuer="], "line 2 of list: issuer= has no value"),
        (['.corp.test issuer=""'], "has no value"),
        (['.corp.test issuer="Good CA'], "quotes are not closed"),
        ([".corp.test issuer=Good CA"], "more text after issuer=Good"),
        (['.corp.test issuer="Good CA", b.test issuer="Other CA"'], "'b.test' comes after issuer="),
        ([".corp.test", '  issuer="Good CA"'], "line 2 of list: issuer= follows no item"),
        ([".corp.test", 'issuer="Good CA"'], "line 2 of list: issuer= follows no item"),
        (['~corp.test issuer="Good CA"'], "a lookalike is never expected"),
    ],
)
def test_a_bad_rule_is_one_line(watch, store, watchlist, lines, says):
    store("corp.test")
    watchlist(*lines)
    assert says in watch(code=2).line


@pytest.mark.parametrize(
    "line",
    [
        '.corp.test issuer="Let\'s Encrypt" issuer="CA #2"  # ours',
        ".corp.test\tIssuer = “Let's Encrypt”  issuer='CA #2'",
        '".corp.test issuer=""Let\'s Encrypt"" issuer=""CA #2""",,',
        '.corp.test,"issuer=""Let\'s Encrypt""","issuer=""CA #2""",Ops',
        '~.corp.test issuer="Let\'s Encrypt" issuer="CA #2" # issuer="Not this"',
    ],
)
def test_options_as_people_write_them(line):
    ((item, issuers),) = read(line).issuers.items()
    assert (item, [each.text for each in issuers]) == (".corp.test", ["Let's Encrypt", "CA #2"])


@pytest.mark.parametrize("line", ["~.corp.test", ".~corp.test", "~*.Corp.test"])
def test_a_domain_and_its_lookalikes_together(line):
    assert read(line).items == {".corp.test", "~corp.test"}


def test_an_exclusion_that_leaves_the_domain_itself_is_allowed():
    assert read(".corp.test", "!*.corp.test").items == {".corp.test"}
    with pytest.raises(UsageError, match="excludes all"):
        read(".corp.test", "!*.corp.test", "!corp.test")


def test_an_issuer_is_expected_for_its_item_alone(store, watchlist, matched, listed):
    watchlist(".corp.test", '.cdn.corp.test issuer="CDN CA"', "pay.cdn.corp.test", "shop.test")
    quiet = "a.cdn.corp.test", "stranger.test"
    loud = ["*.cdn.corp.test"], ["pay.cdn.corp.test"], ["www.corp.test"], [*quiet, "shop.test"]
    store(*(dated(*names, by="CDN CA") for names in (quiet, *loud)), dated("b.cdn.corp.test"))
    names = "*.cdn", "a.cdn", "b.cdn", "pay.cdn", "www"
    assert matched() == sorted([*(f"{name}.corp.test" for name in names), "shop.test"])
    (silenced,) = listed("--silenced")
    assert silenced["silenced_rule"] == '.cdn.corp.test issuer="CDN CA"'
    watchlist(".corp.test")
    assert matched() == ["a.cdn.corp.test"]


def test_a_renewal_is_silenced_once_its_predecessor_is_acknowledged(store, matched, cli, listed):
    store(dated("a.corp.test", "b.corp.test", age=60), dated("open.corp.test", age=60))
    matched(RENEWALS)
    first = next(alert["id"] for alert in listed() if "a.corp.test" in alert["matched"])
    cli("watch", "--ack", first)
    store(
        dated("A.corp.test", intermediate="R2"),
        dated("b.corp.test", "new.corp.test"),
        dated("b.corp.test", by="Other CA"),
        dated("open.corp.test"),
    )
    assert matched(RENEWALS) == ["b.corp.test", "b.corp.test", "new.corp.test", "open.corp.test"]
    (silenced,) = listed("--silenced")
    assert silenced["silenced_by"] == "renewal"
    assert f"after {first[:12]}]" in cli("watch", "--silenced").out
    cli("watch", "--reopen", first)
    assert matched(RENEWALS) == ["A.corp.test"]


def test_reopening_reaches_past_a_renewal_that_has_expired(store, matched, cli, past_first_day):
    store(dated("corp.test", age=180))
    matched()
    cli("watch", "--ack", "all")
    store(dated("corp.test", age=120), dated("corp.test", age=60))
    assert (matched(RENEWALS), matched(RENEWALS)) == ([], [])
    cli("watch", "--reopen", "all")
    assert matched(RENEWALS) == ["corp.test"]


def test_renewals_alert_once_the_rule_is_gone(store, matched, cli):
    store(dated("corp.test", age=60))
    matched()
    cli("watch", "--ack", "all")
    store(dated("corp.test"))
    assert (matched(RENEWALS), matched()) == ([], ["corp.test"])


def test_certificates_do_not_vouch_for_each_other(store, matched):
    store(dated("corp.test"), dated("corp.test", days=89))
    assert matched(RENEWALS, "--expect-issuer", "Good CA") == []
    assert matched(RENEWALS) == ["corp.test"] * 2


def test_an_excluded_certificate_vouches_for_nothing(store, watchlist, matched, past_first_day):
    watchlist(".corp.test", "!a.corp.test")
    store(dated("a.corp.test", age=100))
    matched(RENEWALS)
    watchlist(".corp.test")
    store(dated("a.corp.test"))
    assert matched(RENEWALS) == ["a.corp.test"]


def test_a_lookalike_is_never_a_renewal(store, watchlist, matched, cli):
    watchlist("~paypal.com")
    store(dated("paypa1.com", age=60))
    matched()
    cli("watch", "--ack", "all")
    store(dated("paypa1.com"))
    assert matched(RENEWALS) == ["paypa1.com"]


def test_an_alert_says_first_what_is_new(store, alerts):
    store(
        dated("old.corp.test", "new.corp.test", age=1),
        dated("old.corp.test", age=2, by="Other CA"),
        dated("old.corp.test", age=3),
        dated("old.corp.test", age=400),
    )
    renewal, moved, grown = alerts()
    assert [each["new_names"] for each in (renewal, moved, grown)] == [[], [], ["new.corp.test"]]
    assert moved["earlier_issuers"] == {"old.corp.test": ["Good CA"]}
    assert renewal["text"].startswith("Certificate for")
    assert moved["text"].startswith("New CA for the known name (earlier: `Good CA`). Certificate")
    assert grown["text"].startswith("New name `new[.]corp[.]test`. Certificate for `new[.]")


def test_an_alert_links_to_its_page(store, alerts, watch):
    store("corp.test")
    (alert,) = alerts("--server-url", "https://ct.corp.test/")
    assert alert["url"] == f"https://ct.corp.test/alerts?id={alert['id'][:12]}"
    assert alert["text"].endswith(f" {alert['url']}")
    assert "https://" in watch("--server-url", "ct.corp.test", code=2).line
    assert "no path" in watch("--server-url", "https://ct.corp.test/ct/", code=2).line


def test_a_name_that_begins_with_the_mark_of_an_exclusion_can_be_watched(store, watchlist, matched):
    store("!odd.test")
    watchlist(r"\!odd.test")
    assert matched() == ["!odd.test"]
