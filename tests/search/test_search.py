import csv
import random
import re

import pyarrow as pa
import pytest

from ctingest import Client
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, tlv
from ctingest_search import formats, searcher
from tests.ct_source.decode.test_certificate import alt_names, certificate
from tests.support.aged import aged
from tests.support.tables import data_files, keys, rows, write_foreign

NAMES = [
    "example.com",
    "WWW.Example.com.",
    "*.example.com",
    "a.b.example.com",
    "notexample.com",
    "example.com.evil.test",
    "exampleXcom",
    "xn--bcher-kva.example",
    "BÜCHER.example",
    "100%_it's.test",
]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("example.com", [0]),
        (" www.EXAMPLE.com. ", [1, 2]),
        ("b.example.com", [2]),
        ("x.b.example.com", []),
        (".example.com", [0, 1, 2, 3]),
        ("*.example.com", [1, 2, 3]),
        ("*example.com", [0, 1, 2, 3, 4]),
        ("example*", [0, 5, 6]),
        ("*", list(range(-2, 10))),
        ("bücher.example", [7, 8]),
        ("bu\u0308cher.example", [7, 8]),
        ("XN--BCHER-KVA.example", [7, 8]),
        ("*üch*", [7, 8]),
        ("b*er.example", [7, 8]),
        ("xn--*", [7, 8]),
        ("100%_it's.test", [9]),
        ("%", []),
        ("e_ample.com", []),
        ("(.+)", []),
        ("\\E[", []),
    ],
)
def test_patterns(pattern, expected):
    table = pa.table({"all_domains": [[], None, *(["other.test.x", name] for name in NAMES)]})
    found = [row - 2 for row, keep in enumerate(Pattern(pattern)(table)) if keep]
    assert found == expected


def test_stars_agree_with_a_plain_regular_expression():
    rng = random.Random(0)
    names = ["".join(rng.choices("ab.", k=rng.randrange(6))).strip(".") for _ in range(300)]
    for _ in range(200):
        text = (
            "a" * rng.randrange(2)
            + "*"
            + "".join(rng.choices("ab.*", k=rng.randrange(4))).rstrip(".")
        )
        expected = [
            n
            for n, name in enumerate(names)
            if re.fullmatch(".*".join(map(re.escape, text.split("*"))), name)
        ]
        assert Pattern(text).names.hits(pa.array(names)).tolist() == expected, text


def found(result):
    return [row["cert_index"] for row in result.json["results"]]


def test_search_equals_a_filter_of_the_rows_and_says_if_the_table_has_holes(
    cli, serve, fill, place
):
    log, table = serve(600), f"{place}/ct"
    fill(log, table, (0, 250), (300, 600))
    search = ("search", "www.*", "--table", table, "--json")
    expected = [r for r in rows(table) if any(n.startswith("www.") for n in r["all_domains"])]
    expected.sort(key=lambda row: (row["seen"], row["cert_index"]), reverse=True)

    def having(test):
        chosen = [row["cert_index"] for row in expected if test(row)]
        assert 0 < len(chosen) < len(expected)
        return chosen

    result = cli(*search)
    assert [(r["cert_index"], r["all_domains"]) for r in result.json["results"]] == [
        (r["cert_index"], r["all_domains"]) for r in expected
    ]
    assert not result.json["complete"]
    assert "may be incomplete" in result.err
    assert f"{log.url} [0, 600)" in result.err
    assert found(cli(*search, "--limit", 3)) == found(result)[:3]
    assert found(cli(*search, "--issuer", "example e")) == having(
        lambda r: "Example E" in r["issuer_aggregated"]
    )
    assert found(cli(*search, "--since", "2026-05-01")) == having(
        lambda r: r["seen_date"] == "2026-05-01"
    )
    assert found(cli(*search, "--until", "2026-05-01")) == having(
        lambda r: r["seen_date"] < "2026-05-01"
    )
    cli("run", "--table", table, "--staging-path", "stg")
    assert cli(*search, "--staging-path", "stg").json["complete"]


def test_unique_folds_copies_and_the_precertificate_and_unexpired_filters(cli, serve):
    def made(serial):
        return certificate(serial=serial, extensions=alt_names(b"a.test"))

    tbs = made(b"\1")[3:]
    tbs = tbs[: 2 + tbs[1]] if tbs[1] < 128 else tbs[: 3 + tbs[2]]
    lasting = made(b"\2").replace(tlv(0x17, b"700101000002Z"), tlv(0x17, b"490101000000Z"))
    precertificate = LogEntry(leaf_of(MIDNIGHT, tbs, bytes(32)), made(b"\1"), ())
    final, other = (
        LogEntry(leaf_of(MIDNIGHT + 1, data), None, ()) for data in (made(b"\1"), lasting)
    )
    for log in (serve([precertificate, final, other]), serve([precertificate, final])):
        cli("run", "--log", log.url, "--from", 0)
    search = ("search", "a.test", "--format", "json")
    assert len(found(cli(*search))) == 5
    assert sorted(found(cli(*search, "--unique"))) == [1, 2]
    assert found(cli(*search, "--unexpired")) == [2]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("all", [0, 1]),
        ("metadata", [0, 1]),
        ("names,tbs_sha256", [0, 1]),
        ("names,serial_number,sha256", [0]),
    ],
)
def test_unique_tells_apart_certificates_with_one_serial_number(cli, serve, columns, expected):
    made = [certificate(extensions=alt_names(name)) for name in (b"a.test", b"b.test", b"a.test")]
    log = serve([LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in made])
    cli("run", "--log", log.url, "--from", 0, "--columns", columns)
    assert sorted(found(cli("search", ".test", "--unique", "--json"))) == expected


def test_unique_does_not_fold_different_entries_that_do_not_parse(cli, serve):
    leaves = [b"no leaf", b"nor this", *(leaf_of(MIDNIGHT, data) for data in (b"a", b"b", b"a"))]
    cli("run", "--log", serve([LogEntry(leaf, None, ()) for leaf in leaves]).url, "--from", 0)
    assert sorted(found(cli("search", "*", "--unique", "--json"))) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("issuer", "expected"),
    [
        ("/C=US/CN=R13/O=Let's Encrypt", "Let's Encrypt (R13)"),
        ("/CN=Root/O=Example A/S/OU=Web", "Example A/S (Root)"),
        ("/CN=Example Trust R3/O=Example Trust", "Example Trust R3"),
        ("/CN=R13", "R13"),
        ("/O=Example", "Example"),
        ("/C=US", "/C=US"),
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


def test_what_cannot_be_searched_is_one_line(cli):
    assert "no rows to search" in cli("search", "a.test", code=1).line
    assert "PATTERN" in cli("search", code=2).line
    assert "is not a pattern" in cli("search", "a" * 513, code=2).line


def test_a_large_scan_for_the_newest_rows_stops_at_the_day_that_has_enough(serve, monkeypatch):
    ct = Client()
    ct.run(log=serve(aged(*((3, days) for days in (9, 1, 5, 0, 2, 7)))).url, from_=0)
    everything = ct.search("*").rows
    monkeypatch.setattr(searcher, "_LARGE_SCAN", 1)
    for limit in (1, 3, 4, 13, 19):
        assert ct.search("*", limit=limit).rows == everything[:limit]
    oldest = data_files("ct-table")[0]
    oldest.write_bytes(bytes(oldest.stat().st_size))
    assert ct.search("*", limit=12).rows == everything[:12]
