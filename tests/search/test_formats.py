"""How results are printed."""

import csv

import pytest

from ctingest_search import formats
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
