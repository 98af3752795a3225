"""No name hides from `watch`, whatever the table's columns, and whichever release stored it."""

import json

import pytest
from deltalake import DeltaTable

from ctingest_certificates.x509 import columns as decoded_columns
from ctingest_certificates.x509 import der
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, tlv
from ctingest_watch.rules.unparsed import UnparsedRows
from tests.ct_source.decode.test_certificate import attribute, certificate
from tests.ct_source.decode.test_hidden_names import NAME, OTHER, WATCHED, san
from tests.support import captured
from tests.support.commands import Result, wait_until
from tests.support.following import polled
from tests.support.named import POISON, entry, made
from tests.support.tables import EARLIER_NAMES


def unexpired(extensions, subject=b""):
    data = certificate(subject=subject, extensions=extensions)
    return data.replace(b"700101000002Z", b"490101000000Z")


def logged(data):
    return LogEntry(leaf_of(MIDNIGHT, data), None, ())


COMMON_NAME = attribute(3, b"other.test")
MANY = b"".join(tlv(0x82, b"%d.test" % number) for number in range(der.MAX_ELEMENTS))
# With each, the reason of its alert. The last leaves no sign in a row of an earlier release.
HIDING = [
    (unexpired(san(b"\x82\x0e" + NAME)), "match"),
    (unexpired(san(tlv(0x82, b"other.test", WATCHED))), "match"),
    (unexpired(san(MANY, WATCHED)), "match"),
    (unexpired(san(tlv(0xA2, tlv(0x04, NAME)))), "unparsed"),
    (unexpired(san(OTHER, b"\x82\x7fbad", WATCHED), COMMON_NAME), "match"),
]
ENTRIES = [*(logged(data) for data, _ in HIDING), entry("a.test"), entry(addresses=["192.0.2.1"])]
REASONS = {index: reason for index, (_, reason) in enumerate(HIDING)}


@pytest.fixture(autouse=True)
def watched(watchlist):
    watchlist("www.corp.test")


def reasons(alerts):
    return {alert["cert_index"]: alert["reason"] for alert in alerts}


@pytest.fixture
def store_as_earlier(store, monkeypatch):
    def run(*entries, **flags):
        with monkeypatch.context() as patch:
            for name in ("all_domains", "ip_addresses"):
                value = decoded_columns.VALUES[name]
                earlier = lambda found, value=value: value(found.as_read_earlier())  # noqa: E731
                patch.setitem(decoded_columns.VALUES, name, earlier)
            return store(*entries, **flags)

    return run


@pytest.mark.parametrize("columns", ["all", "metadata", "names", "all_domains,ip_addresses"])
def test_a_hidden_name_is_matched_or_reported(store, alerts, columns):
    store(*ENTRIES, columns=columns)
    found = alerts()
    assert reasons(found) == REASONS
    assert "(unparsed)" not in json.dumps(found)


@pytest.mark.parametrize("where", ["--no-table", "--table=ct"])
def test_the_same_holds_in_a_follower(serve, spawn, watchlist, hook, where):
    log = serve([*ENTRIES, entry(), entry("www.corp.test")])
    words = "--log", log.url, "--from", 0, "--commit-every", 0, "--notify", hook.url
    size, log.size = log.size, 0  # a first backfill would give one summary
    follower = spawn("follow", *words, "--poll", 0.05, "--watchlist", "list", where)
    polled(log)
    log.size = size
    wait_until(lambda: len(hook.alerts) > len(REASONS))
    follower.terminate()
    assert Result.of(follower).code == 0
    assert reasons(hook.alerts) == REASONS | {log.size - 1: "match"}


def test_rows_that_an_earlier_release_has_checked_are_read_again(
    store_as_earlier, alerts, monkeypatch, make_version_1, cli
):
    store_as_earlier(*ENTRIES, "www.corp.test")
    with monkeypatch.context() as patch:
        patch.setattr(UnparsedRows, "reread_columns", [])
        assert reasons(alerts()) == {len(ENTRIES): "match"}
    make_version_1()
    assert reasons(alerts()) == REASONS
    assert alerts() == []
    assert cli("verify", "--deep", "--json").json["verified"] == len(ENTRIES) + 1


def test_a_deep_repair_lets_a_search_find_the_names_that_were_hidden(store, store_as_earlier, cli):
    chained = [LogEntry(each.leaf, each.precertificate, (made("ca"),)) for each in ENTRIES]
    store(*chained, table="new")
    store_as_earlier(*chained)

    def found(*flags):
        return cli("search", ".corp.test", "(unparsed)", "--format", "names", *flags).out.split()

    assert found() != found("--table", "new")
    assert cli("verify", "--deep", "--json").json["incomplete"]
    cli("verify", "--deep", "--repair")
    assert found() == found("--table", "new")
    assert "(unparsed)" not in found()


def test_a_changed_name_in_such_a_row_is_still_bad(store_as_earlier, cli):
    store_as_earlier(LogEntry(ENTRIES[4].leaf, None, (made("ca"),)))
    DeltaTable("ct-table").update({"all_domains": "['other.test', 'www.corp.test']"})
    assert cli("verify", "--deep", "--json", code=1).spans("bad") == [(0, 1)]


@pytest.mark.parametrize("columns", ["metadata", EARLIER_NAMES])
def test_a_thin_table_of_an_earlier_release_is_judged_by_its_signs(
    store_as_earlier, alerts, columns
):
    store_as_earlier(*ENTRIES, columns=columns)
    assert reasons(alerts()) == dict.fromkeys(range(4), "unparsed")


@pytest.mark.parametrize("columns", ["all", "metadata"])
def test_a_sound_precertificate_does_not_cover_for_a_damaged_leaf(
    store_as_earlier, alerts, columns
):
    tbs = der.encode(der.SEQUENCE, der.first(der.first(HIDING[-1][0])))
    disguised = LogEntry(leaf_of(MIDNIGHT, tbs, bytes(32)), made("other.test", extra=POISON), ())
    store_as_earlier(disguised, columns=columns)
    assert reasons(alerts()) == {0: "match"}


def test_such_a_certificate_is_never_silenced(store, alerts):
    store(ENTRIES[0])
    assert reasons(alerts("--expect-issuer", "CA")) == {0: "match"}


@pytest.mark.parametrize("columns", ["all", "metadata", "names"])
def test_real_certificates_give_no_alert(store, alerts, real, columns):
    store("a.test", columns=columns)
    alerts()
    store(*map(logged, captured.certificates(real)), *captured.page_entries(real))
    # One has an expiry that is no time.
    assert [(alert["reason"], alert["not_after"]) for alert in alerts()] == [("unparsed", "")]


def test_a_table_that_could_not_show_it_is_refused(store, watchlist, watch):
    store("a.test", columns="ip_addresses,not_after")
    watchlist("192.0.2.1")
    assert "needs all_domains," in watch(code=2).line
