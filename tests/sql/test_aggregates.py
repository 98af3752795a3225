"""The views `certificates` and `names`, and `sql --match`."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import ctingest
from ctingest_ct_source.schema import schema_of
from ctingest_delta_sink.table import scan
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_certificate
from ctingest_shared.duckdb import connect
from tests.support.aged import aged
from tests.support.named import POISON, entry, precertificate
from tests.support.tables import EARLIER_NAMES, delta, keys, rows, write_foreign

START = datetime(2026, 3, 1, tzinfo=UTC)
LOGS = ["https://a.example", "https://A.example/", "https://b.example", "https://c.example"]
NAMES = ["a.test", "A.test", "*.a.test", "www.a.test", "b.test", "c.test", ""]
STORED = [
    *EARLIER_NAMES.split(","),
    "source_url",
    "cert_index",
    "serial_number",
    "tbs_sha256",
    "sha1",
]


def sql(query, **settings):
    return ctingest.Client().sql(query, **settings).to_pylist()


def write_random_table(seed):
    """Copies lie days and files apart. All share an issuer and a serial number, and keys repeat."""
    rng, entries = random.Random(seed), []
    for number in range(60):
        certificate = {
            "tbs_sha256": rng.choice([f"{number:064x}"] * 6 + ["", None]),
            "all_domains": rng.sample(NAMES, rng.randrange(3)) + ["(unparsed)"] * (number % 9 == 0),
            "ip_addresses": rng.choice([[], None, ["192.0.2.1"]]),
            "not_before": 1_700_000_000,
            "not_after": 1_800_000_000 + number if number % 11 else 0,
            "issuer_aggregated": "/CN=CA",
            "serial_number": "01",
        }
        for _ in range(rng.randint(1, 6)):
            seen = START + timedelta(days=rng.randrange(4), seconds=len(entries))
            entry = {"source_url": rng.choice(LOGS), "cert_index": rng.randrange(150)}
            entry |= {"seen": seen, "seen_date": str(seen.date()), "sha1": str(len(entries))}
            entry["update_type"] = rng.choice(["X509LogEntry", "PrecertLogEntry"])
            entries.append(certificate | entry)
    rng.shuffle(entries)
    schema = pa.schema(field.with_nullable(True) for field in schema_of(STORED))
    for part in entries[::2], entries[1::2]:
        data = pa.Table.from_pylist(part, schema)
        write_deltalake("ct-table", data, mode="append", partition_by=["seen_date"])
    return entries


def copies_of_each(entries):
    found = defaultdict(list)
    for number, row in enumerate(entries):
        is_parsed = row["not_after"] and "(unparsed)" not in row["all_domains"]
        found[(is_parsed and row["tbs_sha256"]) or number].append(row)
    return list(found.values())


def as_time(seconds):
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def times_of(entries):
    return {
        "first_seen": min(r["seen"] for r in entries),
        "last_seen": max(r["seen"] for r in entries),
    }


def model_of_certificates(entries):
    found = []
    for copies in copies_of_each(entries):
        finals = [row for row in copies if row["update_type"] == "X509LogEntry"]
        row = min(finals or copies, key=lambda row: row["seen"])
        described = row.keys() - {"source_url", "cert_index", "seen", "seen_date"}
        logs = {ctingest.canonical_url(each["source_url"]) for each in copies}
        found.append(
            {name: row[name] for name in described}
            | {name: as_time(row[name]) for name in ("not_before", "not_after")}
            | {**times_of(copies), "entries": len(copies), "logs": len(logs)}
        )
    return sorted(found, key=lambda row: row["sha1"])


def model_of_names(entries):
    holders = defaultdict(list)
    for copies in copies_of_each(entries):
        names = copies[0]["all_domains"] + (copies[0]["ip_addresses"] or [])
        for name in set(map(str.lower, names)) - {"", "(unparsed)"}:
            holders[name].append(copies)
    return [
        {"name": name, **times_of([row for copies in held for row in copies])}
        | {"certificates": len(held), "not_after": as_time(max(c[0]["not_after"] for c in held))}
        for name, held in sorted(holders.items())
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_views_agree_with_a_model(seed):
    entries = write_random_table(seed)
    certificates, names = model_of_certificates(entries), model_of_names(entries)
    assert sql("FROM certificates ORDER BY sha1") == certificates
    assert sql("FROM names ORDER BY name") == names
    counts = "SELECT (SELECT count(*) FROM certificates) AS c, (SELECT count(*) FROM names) AS n"
    assert sql(counts) == [{"c": len(certificates), "n": len(names)}]


@pytest.mark.parametrize("column", ["first_seen", "last_seen"])
def test_a_filter_on_a_view_skips_no_row_that_it_needs(column):
    entries, time = write_random_table(3), START + timedelta(days=2)
    for sign, is_later in (">=", True), ("<", False):
        for view, order, model in (
            ("certificates", "sha1", model_of_certificates),
            ("names", "name", model_of_names),
        ):
            found = sql(f"FROM {view} WHERE {column} {sign} '{time}' ORDER BY {order}")
            assert found == [row for row in model(entries) if (row[column] >= time) == is_later]


def test_a_filter_on_ct_leaves_a_view_in_the_same_query_whole():
    entries = write_random_table(4)
    today = {row["sha1"] for row in entries if row["seen_date"] == "2026-03-02"}
    query = "FROM certificates SEMI JOIN (FROM ct WHERE seen_date = '2026-03-02') USING (sha1)"
    expected = [row for row in model_of_certificates(entries) if row["sha1"] in today]
    assert sql(f"{query} ORDER BY sha1") == expected


@pytest.mark.parametrize("is_indexed", [False, True])
def test_match_agrees_with_a_model(cli, is_indexed):
    entries = write_random_table(5)
    if is_indexed:
        cli("index")
    Path("list").write_text("b.test\n")
    matching = [r for r in entries if "b.test" in r["all_domains"] or r["ip_addresses"]]
    match = ["@list", "192.0.2.0/24"]
    assert sql("FROM certificates ORDER BY sha1", match=match) == model_of_certificates(matching)
    assert sql("FROM names ORDER BY name", match=match) == model_of_names(matching)
    assert sql("SELECT count(*) AS n FROM ct", match="none.test") == [{"n": 0}]


def test_copies_in_two_logs_are_one_certificate(serve, fill):
    entries = aged((3, 9), (3, 1))
    for log in serve(entries), serve(entries[2:]):
        fill(log, "ct-table", (0, log.size))
    found = sql("SELECT entries, logs, count(*) AS n FROM certificates GROUP BY ALL ORDER BY 1")
    assert found == [{"entries": 1, "logs": 1, "n": 2}, {"entries": 2, "logs": 2, "n": 4}]
    assert {row["as_der"] for row in sql("FROM certificates")} == {
        row["as_der"] for row in rows("ct-table")
    }


@pytest.mark.parametrize("columns", ["all", "metadata", "names"])
def test_each_set_of_columns_gives_the_same_counts(serve, columns):
    """One certificate is in three logs on three days. The others only resemble it or each other."""
    rng, day = random.Random(0), 86_400_000
    unsigned, final = make_certificate(rng, MIDNIGHT, ["a.test"])
    same_serial = [entry("b.test"), precertificate("b.test"), entry("B.test", "c.test")]
    junk = [LogEntry(leaf, None, ()) for leaf in (b"no leaf", leaf_of(MIDNIGHT, b"junk"))]
    logs = [
        serve([unsigned, *same_serial, *junk]),
        serve([unsigned.logged_at(MIDNIGHT + day), final.logged_at(MIDNIGHT + day), *junk]),
        serve([final.logged_at(MIDNIGHT + 2 * day)]),
    ]
    ctingest.Client().run(log=[log.url for log in logs], from_=0, columns=columns)
    query = """
        SELECT all_domains, entries, logs, day(last_seen - first_seen), update_type
        FROM certificates WHERE not_after IS NOT NULL ORDER BY entries DESC
    """
    assert [tuple(row.values()) for row in sql(query)] == [
        (["a.test"], 4, 3, 2, "X509LogEntry"),
        (["b.test"], 2, 1, 0, "X509LogEntry"),
        (["B.test", "c.test"], 1, 1, 0, "X509LogEntry"),
    ]
    assert sql("SELECT entries FROM certificates WHERE not_after IS NULL") == [{"entries": 1}] * 4
    found = sql("SELECT name, certificates FROM names ORDER BY 1")
    assert [tuple(row.values()) for row in found] == [("a.test", 1), ("b.test", 2), ("c.test", 1)]
    described = (
        "SELECT issuer_organization, key_algorithm, key_bits FROM {} WHERE 'a.test' IN all_domains"
    )
    assert sql(described.format("certificates")) * 4 == sql(described.format("ct"))


@pytest.mark.parametrize("columns", ["all", "names"])
def test_certificates_that_differ_only_where_they_cannot_be_read_stay_apart(serve, columns):
    """Each ends its extensions with a stray byte, which the TBS hash leaves out."""
    log = serve([entry("a.test", extra=POISON + end) for end in (b"\x30", b"\x31")])
    ctingest.Client().run(log=log.url, from_=0, columns=columns)
    assert len(sql("SELECT DISTINCT tbs_sha256 FROM ct")) == 1
    assert sql("SELECT entries FROM certificates") == [{"entries": 1}] * 2


def test_unreadable_rows_of_another_program_stay_apart():
    write_foreign("ct-table", keys("https://ct.example/", [1, 2, 2]), base64_der=True)
    assert (
        sql("SELECT entries, not_after FROM certificates")
        == [{"entries": 1, "not_after": None}] * 3
    )
    assert sql("SELECT name, certificates FROM names") == [{"name": "foreign", "certificates": 3}]


@pytest.mark.parametrize("value", [b"hash", 3, "text"])
def test_another_programs_own_derived_columns_fail_no_query(value):
    row = {"source_url": LOGS[0], "cert_index": 1, "seen": START, "seen_date": "2026-03-01"}
    row |= {"update_type": "X509LogEntry", "all_domains": ["a.test"], "not_after": 2**62}
    row |= {"tbs_sha256": value, "ip_addresses": value}
    write_deltalake("ct-table", pa.Table.from_pylist([row]), partition_by=["seen_date"])
    assert sql("SELECT tbs_sha256 FROM ct") == [{"tbs_sha256": value}]
    assert sql("SELECT entries, not_after FROM certificates") == [{"entries": 1, "not_after": None}]


@pytest.mark.parametrize("view", ["certificates", "names"])
def test_a_time_before_the_table_makes_a_view_incomplete(cli, serve, fill, view):
    fill(serve(aged((3, 30), (3, 10), (3, 0))), "ct-table", (3, 9))
    whole = cli("sql", "SELECT count(*) FROM ct", "--json").json
    assert whole["covers_since"]
    for column in "first_seen", "last_seen":
        for days, is_complete in (20, False), (5, True):
            query = f"SELECT count(*) FROM {view} WHERE {column} > now() - INTERVAL {days} DAY"
            found = cli("sql", query, "--match", ".example", "--json").json
            assert (found["complete"], found["covers_since"]) == (
                is_complete,
                whole["covers_since"],
            )


def test_a_view_that_the_columns_cannot_give_is_refused(cli, log):
    cli("run", "--log", log.url, "--from", 0, "--columns", "all_domains,not_after")
    line = cli("sql", "SELECT count(*) FROM Certificates", code=2).line
    assert "the view certificates needs tbs_sha256, seen, update_type, which" in line
    line = cli("sql", "FROM names", code=2).line
    assert "the view names needs tbs_sha256, seen, ip_addresses, which" in line
    line = cli("sql", "FROM ct", "--match", "192.0.2.1", "-q", code=2).line
    assert "--match needs ip_addresses" in line


@pytest.mark.parametrize("view", ["certificates", "names"])
@pytest.mark.parametrize(
    ("columns", "lacking"),
    [
        (EARLIER_NAMES, "tbs_sha256"),
        ("tbs_sha256,seen,update_type,ip_addresses", "all_domains, not_after"),
    ],
)
def test_a_view_is_refused_if_it_could_not_tell_certificates_apart(
    cli, log, view, columns, lacking
):
    cli("run", "--log", log.url, "--from", 0, "--columns", columns)
    assert f"the view {view} needs {lacking}, which" in cli("sql", f"FROM {view}", code=2).line


@pytest.mark.parametrize("columns", ["all", "all_domains"])
def test_a_query_can_use_the_names_of_the_views_itself(cli, log, columns):
    cli("run", "--log", log.url, "--from", 0, "--columns", columns)
    query = "WITH names AS (FROM ct LIMIT 2) SELECT count(*) names FROM names, ct AS certificates"
    assert sql(query) == [{"names": 80}]


def test_a_view_runs_on_one_thread_so_that_its_memory_does_not_grow_with_the_machine(filled):
    filled(40, table="ct-table")
    query = "SELECT current_setting('threads') AS threads, count(*) AS names FROM {}"
    with connect() as db:
        ((default,),) = db.execute("SELECT current_setting('threads')").fetchall()
    found = [sql(query.format(view))[0]["threads"] for view in ("certificates", "names", "ct")]
    assert found == [1, 1, default]


def test_a_query_that_redefines_ct_does_not_change_a_view(filled):
    filled(40, table="ct-table")
    query = "WITH ct AS (SELECT 1) SELECT sum(entries)::INT AS n FROM certificates, ct"
    assert sql(query) == [{"n": 40}]


def test_match_reads_what_the_index_finds_and_what_it_lacks(cli, serve, fill, monkeypatch):
    log = serve(aged((4, 30), (4, 20), (4, 10), (4, 0)))
    fill(log, "ct-table", (0, 12))
    cli("index")
    version = delta("ct-table").version()
    fill(log, "ct-table", (12, 16))
    stored = sql("SELECT tbs_sha256, seen_date FROM ct ORDER BY cert_index")
    dates, read_footer = set(), scan.cached_footer

    def record(store, file):
        dates.add(file.partition["seen_date"])
        return read_footer(store, file)

    monkeypatch.setattr(scan, "cached_footer", record)
    query, match = (
        "SELECT cert_index FROM ct ORDER BY 1",
        [stored[n]["tbs_sha256"] for n in (5, 13)],
    )
    result = cli("sql", query, "--match", match[0], "--match", match[1], "--format", "csv")
    assert result.out.split() == ["cert_index", "5", "13"]
    assert "Filters: --match" in result.err
    assert dates == {stored[n]["seen_date"] for n in (5, 13)}
    assert sql(query, match=match, at_version=version) == [{"cert_index": 5}]


def test_match_scans_if_the_index_finds_too_much(cli, filled, monkeypatch):
    filled(40, table="ct-table")
    cli("index")
    expected = len(cli("search", ".example", "--json").json["results"])
    monkeypatch.setattr("ctingest_search.searcher.MOST_ENTRIES", 2)
    assert len(sql("SELECT 1 FROM ct", match=".example")) == expected > 2


@pytest.mark.parametrize("origin", ["variable", "file", "client"])
def test_a_match_that_is_meant_for_a_sink_narrows_no_query(filled, monkeypatch, origin):
    filled(40, table="ct-table")
    if origin == "variable":
        monkeypatch.setenv("CTINGEST_MATCH", "none.test")
    elif origin == "file":
        Path("ctingest.toml").write_text('match = ["none.test"]')
    client = ctingest.Client(**({"match": "none.test"} if origin == "client" else {}))
    assert len(client.sql("SELECT 1 FROM ct")) == 40
    assert len(client.sql("SELECT 1 FROM ct", match="other.test")) == 0


@pytest.mark.parametrize("match", ["@empty", "@absent", "192.0.2.999"])
def test_a_match_with_no_usable_pattern_is_refused(cli, filled, match):
    filled(40, table="ct-table")
    Path("empty").write_text("# nothing\n")
    assert match.lstrip("@") in cli("sql", "FROM ct", "--match", match, "-q", code=2).line
