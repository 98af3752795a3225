"""How results are printed."""

import csv

import pytest

from ctingest import Client
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of
from ctingest_search import formats
from tests.support.named import entry, misleading
from tests.support.tables import keys, write_foreign


@pytest.mark.parametrize(
    ("issuer", "expected"),
    [
        ("/C=US/CN=R13/O=Let's Encrypt", "Let's Encrypt (R13)"),
        ("/CN=Root/O=Example A/S/OU=Web", "Example A/S (Root)"),
        ("/CN=Example Trust R3/O=Example Trust", "Example Trust R3"),
        ("/CN=R13", "R13"),
        ("/O=Example", "Example"),
        ("/C=US", "/C=US"),
        ("/CN=Evil CA/O=Evil/CN=R11", 'O="Evil/CN=R11", CN=Evil CA'),
        ("/CN=R11/O=Good/OU=/O=Evil", 'O=Good, OU="/O=Evil", CN=R11'),
    ],
)
def test_the_table_names_the_issuers_organisation(issuer, expected):
    row = dict.fromkeys(formats.COLUMNS) | {"all_domains": [], "issuer_aggregated": issuer}
    assert list(formats.as_table([row]))[1].strip() == expected


def test_certificate_text_stays_text_in_every_format(cli):
    write_foreign("ct-table", keys("https://ct.example/", [1, 1]), mark='=CMD("x",1)\x1b[2J\n')
    shown = {form: cli("search", "=*", "--format", form).out for form in ("table", "csv", "names")}
    assert all("\x1b" not in text for text in shown.values())
    assert shown["names"] == '=cmd("x",1)\\x1b[2j\\n\n'
    (row,) = csv.DictReader(shown["csv"].splitlines())
    assert row["all_domains"] == row["sha256"] == "'" + '=CMD("x",1)\\x1b[2J\\n'
    write_foreign("ct-table", keys("https://ct.example/", [2]), mark="token=abc.test")
    assert cli("search", "token*", "--format", "names").out == "token=abc.test\n"
    assert cli("search", "nothing.test").out == "No certificate matches.\n"


def build_with_addresses(serve, columns):
    entries = [
        entry("a.test", addresses=["192.0.2.1", "198.51.100.1"]),
        entry(addresses=["192.0.2.2"], serial=2, time=MIDNIGHT + 1),
        entry(addresses=["2001:db8::1"], serial=3, time=MIDNIGHT + 2),
    ]
    Client().run(log=(log := serve(entries)).url, from_=0, columns=columns)
    return log


@pytest.mark.parametrize("columns", ["all", "metadata"])
@pytest.mark.parametrize("has_index", [False, True])
def test_addresses_are_in_every_format(cli, shared, columns, has_index):
    shared(build_with_addresses, columns)
    if has_index:
        cli("index")

    def names(*words):
        return cli("search", *words, "--format", "names").out.split()

    def addresses(*words):
        rows = csv.DictReader(cli("search", *words, "--format", "csv").out.splitlines())
        return [row["ip_addresses"] for row in rows]

    for words in (["192.0.2.1"], ["a.test"], ["a.test", "--limit", 1], ["*", "--limit", 3]):
        for view in ("--unique", "--entries"):
            assert "a.test 192.0.2.1 198.51.100.1" in cli("search", *words, view).out
    assert addresses("192.0.2.0/24") == ["192.0.2.2", "192.0.2.1 198.51.100.1"]
    for words in (["*"], ["--issuer", "CA"], ["*", "--unique"]):
        assert addresses(*words)[:2] == ["2001:db8::1", "192.0.2.2"]
    assert addresses("a.test") == ["192.0.2.1 198.51.100.1"]
    assert addresses("*", "--limit", 1) == ["2001:db8::1"]
    assert names("192.0.2.0/24") == ["192.0.2.1", "192.0.2.2", "a.test"]
    assert names("--serial", "01") == ["192.0.2.1", "198.51.100.1", "a.test"]
    assert names("a.test") == ["a.test"]
    assert {"192.0.2.2", "2001:db8::1", "a.test"} <= set(names("*"))


def test_dates_are_dates_and_an_unreadable_one_has_not_expired(cli, serve):
    Client().run(log=serve([LogEntry(leaf_of(MIDNIGHT, misleading()), None, ())]).url, from_=0)
    (row,) = csv.DictReader(cli("search", "*", "--unexpired", "--format", "csv").out.splitlines())
    assert (row["not_before"], row["not_after"]) == ("1970-01-01T00:00:01+00:00", "")
    assert "1970" not in cli("search", "*").out
