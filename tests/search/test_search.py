import pytest

from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, tlv
from tests.ct_source.decode.test_certificate import alt_names, certificate
from tests.support.tables import EARLIER_NAMES, rows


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
        (f"{EARLIER_NAMES},serial_number,sha256", [0, 1]),
    ],
)
def test_unique_tells_apart_certificates_with_one_serial_number(cli, serve, columns, expected):
    made = [certificate(extensions=alt_names(name)) for name in (b"a.test", b"b.test", b"a.test")]
    log = serve([LogEntry(leaf_of(MIDNIGHT, data), None, ()) for data in made])
    cli("run", "--log", log.url, "--from", 0, "--columns", columns)
    assert sorted(found(cli("search", ".test", "--unique", "--json"))) == expected


def test_unique_does_not_fold_entries_that_do_not_parse(cli, serve):
    leaves = [b"no leaf", b"nor this", *(leaf_of(MIDNIGHT, data) for data in (b"a", b"b", b"a"))]
    cli("run", "--log", serve([LogEntry(leaf, None, ()) for leaf in leaves]).url, "--from", 0)
    assert sorted(found(cli("search", "*", "--unique", "--json"))) == [0, 1, 2, 3, 4]


def test_what_cannot_be_searched_is_one_line(cli):
    assert "no rows to search" in cli("search", "a.test", code=1).line
    assert "PATTERN" in cli("search", code=2).line
    assert "is not a pattern" in cli("search", "a" * 513, code=2).line
