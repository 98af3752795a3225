"""What people type and paste, through the command line, by a scan and by the index."""

import base64
from pathlib import Path

import pytest

from ctingest import Client
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from tests.support.named import entry, made, precertificate

NAMED = [
    entry("corp.example", serial=0x04A1B2C3D4E5),
    entry("vpn.corp.example", serial=0x9708E7010203040506),
    entry("host7.corp.example", addresses=["192.0.2.7"]),
    entry("c0rp.example", addresses=["2001:db8::53"]),
    entry("api-eu.shop.example"),
    entry("www.shop.test"),
    entry("xn--i-7iq.example"),
    entry("192.0.2.9"),
    entry("2001:DB8::ab"),
    entry("login.fabrikam.test"),
    entry("herokuapp-login.test"),
    precertificate("vpn.corp.example", serial=0x9708E7010203040506),
]


def build_table(serve, is_indexed):
    Client().run(log=(log := serve(NAMED)).url, from_=0)
    if is_indexed:
        Client().index()
    return log


@pytest.fixture(params=["scan", "index"])
def search(request, cli, shared, scanned):
    shared(build_table, request.param == "index")
    yield lambda *words: indexes(cli("search", *words, "--json"))
    assert request.param == "scan" or scanned() == 0


def indexes(result):
    return sorted(row["cert_index"] for row in result.json["results"])


def alert_ids(cli, item):
    Path("watched.txt").write_text(item)
    alerts = cli("watch", "--watchlist", "watched.txt", "--json").json["alerts"]
    return {alert["cert_index"]: alert["id"] for alert in alerts}


def test_each_form_finds_what_its_writer_meant(search):
    expected = {
        "04:A1:B2:C3:D4:E5": [0],
        "serial=9708E7010203040506": [1, 11],
        "00:97:08:e7:01:02:03:04:05:06": [1, 11],
        "host%.corp.example": [2],
        "~corp.example": [3],
        "~herokuapp.com": [10],
        "vpn.corp[.]example": [1, 11],
        "corp.example; www.shop.test": [0, 5],
        "192.0.2.7 2001:db8::53": [2, 3],
        "vpn.corp.example;Corp;Springfield": [1, 11],
        "api-*.shop.example": [4],
        "*.shop.*": [4, 5],
        "i\u2764\ufe0f.example": [6],
        "192.0.2.0/24": [2, 7],
        "2001:db8::/32": [3, 8],
        "2001:db8:0::AB": [8],
    }
    assert {text: search(text) for text in expected} == expected


def test_thousands_of_wildcards_are_one_search(search):
    lines = [f"*.customer{n}.example" for n in range(5000)]
    Path("scope.txt").write_text("\n".join([*lines, "*.corp.example"]))
    assert search("@scope.txt") == [1, 2, 11]


def test_a_labelled_hash_is_a_pattern_and_a_value_of_its_flag(search):
    (row,) = Client().sql("SELECT * FROM ct WHERE cert_index = 0").to_pylist()
    pin = base64.b64encode(bytes.fromhex(row["spki_sha256"])).decode()
    for flag, text in (
        ("--sha256", f"sha256 Fingerprint={row['sha256']}"),
        ("--sha256", f"sha256:{row['sha256'].replace(':', '').lower()}"),
        ("--sha1", f"SHA1 Fingerprint={row['sha1']}"),
        ("--serial", "serial=04A1B2C3D4E5"),
        ("--serial", "Serial Number: 5092535424229 (0x4a1b2c3d4e5)"),
    ):
        assert search(flag, text) == search(text) == [0]
    assert search("--spki", f"sha256//{pin}") == list(range(len(NAMED)))


def test_an_alerts_id_finds_its_certificate_and_the_precertificate(cli, search, scanned):
    (alert_id,) = alert_ids(cli, "vpn.corp.example").values()
    scanned()
    assert search(alert_id) == [1, 11]


@pytest.mark.parametrize("columns", ["all", "metadata", "names,sha256"])
def test_the_id_of_an_unparsed_entry_finds_it(cli, serve, columns):
    leaves = [leaf_of(MIDNIGHT, b"no certificate"), leaf_of(MIDNIGHT, made("a.test")[:-90]), b"?"]
    log = serve([entry("a.test"), *(LogEntry(leaf, None, ()) for leaf in leaves)])
    cli("run", "--log", log.url, "--from", 0, "--columns", columns)
    ids = alert_ids(cli, "a.test")
    found = {index: indexes(cli("search", each, "--json")) for index, each in ids.items()}
    assert found == {index: [index] for index in range(4)}


def test_an_id_from_a_table_without_fingerprints_is_found_or_the_cause_is_said(cli, serve):
    log = serve([entry("a.test")])
    cli("run", "--log", log.url, "--from", 0, "--columns", "names,tbs_sha256")
    (alert_id,) = alert_ids(cli, "a.test").values()
    assert indexes(cli("search", alert_id, "--json")) == [0]
    for patterns in (["ab" * 32], [alert_id, "ab" * 32]):
        line = cli("search", *patterns, "-q", code=2).line
        assert "needs sha256" in line
        assert "show --log URL --index N" in line


def test_a_search_says_what_it_skipped_and_what_else_may_be_meant(cli, search):
    assert "'Corp', 'Springfield'" in cli("search", "vpn.corp.example;Corp;Springfield").err
    assert "search for '*fabrikam*'" in cli("search", "fabrikam").err
    assert search("*fabrikam*") == [9]
    assert search("corp.example") == [0]
    for others in ([], ["192.0.2.7"]):
        assert "search for .corp.example" in cli("search", "corp.example", *others).err
    assert "subdomains" not in cli("search", "corp.example", "*.corp.example").err
    assert "Names are exact" in cli("search", *(f"{n}.example" for n in "abcd")).err


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--", "-vpn.corp.example"], "write vpn.corp.example without the -"),
        (["admin@corp.example"], "is an e-mail address"),
        (["192.0.2.999"], "is not an IP address"),
        (["@scope.txt"], "has 2 bad lines"),
        (["--sha256", f"tbs:{'ab' * 32}"], "give this one as a pattern"),
        (["--serial", f"sha1 Fingerprint={'ab' * 20}"], "give this one as a pattern"),
        (["--sha256", "sha256:abcd"], "give all 64 hex digits"),
    ],
)
def test_what_would_be_misread_is_refused(cli, words, expected):
    Path("scope.txt").write_text("a.example\n192.0.2.999\nb.example\n-c.example\n")
    assert expected in cli("search", *words, code=2).line
