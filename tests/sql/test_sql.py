"""`sql`."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

import ctingest
from ctingest_delta_sink.files import reading
from ctingest_shared.duckdb import connect
from ctingest_sql import formats
from tests.support.aged import aged
from tests.support.commands import contents
from tests.support.tables import data_files, delta, keys, rows, write_foreign


@pytest.fixture
def table(shared):
    """Five days, with four rows and a file for each."""

    def build(serve):
        log = serve(aged(*((4, days) for days in (40, 30, 20, 10, 0))))
        ctingest.Client().run(log=log.url, from_=0)
        return log

    shared(build)
    return rows("ct-table")


@pytest.fixture
def reads(monkeypatch):
    """The date and the columns of each file that is read."""
    found, read = [], reading.read

    def record(store, file, schema, near):
        found.append((file.partition["seen_date"], set(schema.names)))
        return read(store, file, schema, near)

    monkeypatch.setattr(reading, "read", record)
    return found


def sql(query, **settings):
    return ctingest.Client().sql(query, **settings).to_pylist()


def test_a_query_has_the_stored_and_the_derived_columns(table):
    assert (
        sql("SELECT * EXCLUDE (chain) FROM ct ORDER BY cert_index")[3].items()
        >= {name: value for name, value in table[3].items() if name != "chain"}.items()
    )
    counts = sql("SELECT issuer_organization AS o, count(*) AS n FROM ct GROUP BY 1")
    assert counts == [{"o": "Example Trust", "n": 20}]


def test_the_table_can_be_scanned_twice_in_one_query(table):
    kinds = Counter(row["update_type"] for row in table)
    (found,) = sql("SELECT count(*) AS n FROM ct a JOIN ct b USING (update_type)")
    assert found["n"] == sum(count**2 for count in kinds.values())


def test_only_the_needed_columns_and_dates_are_read(table, reads):
    found = sql("SELECT sha1 FROM ct WHERE seen > now() - INTERVAL 15 DAY AND NOT is_ca")
    assert len(found) == 8
    assert sorted(date for date, _ in reads) == [table[12]["seen_date"], table[16]["seen_date"]]
    assert reads[0][1] == {"cert_index", "sha1", "seen", "is_ca"}


@pytest.mark.parametrize("seed", range(3))
def test_skipping_dates_never_changes_the_answer(table, reads, seed):
    rng = random.Random(seed)

    def condition(depth):
        row, sign = rng.choice(table), rng.choice(["=", "<", "<=", ">", ">=", "<>"])
        time, date = row["seen"].isoformat(), row["seen_date"]
        if depth and rng.random() < 0.6:
            joined = f"{condition(depth - 1)} {rng.choice(['AND', 'OR'])} {condition(depth - 1)}"
            return f"{rng.choice(['', '', 'NOT '])}({joined})"
        return rng.choice(
            [
                f"seen {sign} '{time}'",
                f"'{date}' {sign} seen_date",
                f"seen::DATE {sign} '{date}'",
                f"seen_date {sign} '{date[:7]}'",
                f"seen_date IN ('{date}', '{rng.choice(table)['seen_date']}')",
                f"seen BETWEEN '{time}' AND now()",
                f"cert_index {sign} 9",
            ]
        )

    with connect() as db:
        db.execute("SET TimeZone = 'UTC'")
        db.register("ct", pa.Table.from_pylist(table))
        for _ in range(12):
            query = f"SELECT cert_index FROM ct WHERE {condition(2)} ORDER BY 1"
            assert sql(query) == db.sql(query).to_arrow_table().to_pylist(), query
    assert len(reads) < 12 * 5


def test_each_scan_gets_its_own_dates(table):
    first, last = table[0]["seen_date"], table[-1]["seen_date"]
    query = f"FROM ct WHERE seen_date = '{first}' UNION ALL FROM ct WHERE seen_date = '{last}'"
    assert len(sql(query)) == 8
    assert sql(f"FROM (FROM ct ORDER BY cert_index LIMIT 4) WHERE seen_date = '{last}'") == []


def test_the_formats(cli, table):
    query = "SELECT 'a,b' AS t, -sum(cert_index) AS n, [1] AS l, NULL AS t, 'ab'::BLOB AS b FROM ct"
    row = {"t": "a,b", "n": -190, "l": [1], "t_": None, "b": "YWI="}
    assert cli("sql", query).out == "t       n  l    t_  b\na,b  -190  [1]      YWI=\n"
    assert cli("sql", query, "--format", "csv").out == 't,n,l,t_,b\n"a,b",-190,[1],,YWI=\n'
    assert cli("sql", query, "--format", "jsonl").json == row
    assert cli("sql", query, "--json").json == {
        "columns": [*row],
        "rows": [row],
        "complete": True,
        "covers_since": None,
    }


def test_certificate_text_stays_text(cli):
    mark = '=CMD("x",1)\x1b[2J\x7f\n'
    write_foreign("ct-table", keys("https://ct.example/", [1]), mark=mark, base64_der=True)
    query = "SELECT sha1, as_der::VARCHAR AS der FROM ct"
    shown = {form: cli("sql", query, "--format", form).out for form in ("table", "csv", "jsonl")}
    assert all("\x1b" not in text for text in shown.values())
    assert json.loads(shown["jsonl"]) == {"sha1": mark, "der": "der"}
    assert next(csv.DictReader(shown["csv"].splitlines()))["sha1"].startswith("'=CMD")


@pytest.mark.parametrize(
    ("query", "says", "code"),
    [
        ("DELETE FROM ct", "only reads", 2),
        ("COPY ct TO 'out.csv'", "only reads", 2),
        ("INSTALL httpfs", "only reads", 2),
        ("SELECT 1; SELECT 2", "one query", 2),
        ("SELEC 1", "syntax error", 2),
        ("SELECT sha3 FROM ct", "did you mean sha1?", 2),
        ("FROM read_text('secret.txt')", "disabled", 1),
        ("SELECT sha1::INT FROM ct", "Could not convert", 1),
        ("SELECT DATE '12000-01-01'", "cast it to VARCHAR", 1),
    ],
)
def test_a_wrong_query_is_one_line_and_changes_nothing(cli, table, query, says, code):
    Path("secret.txt").write_text("secret")
    before = contents()
    assert says in cli("sql", query, code=code).line
    assert contents() == before


@pytest.mark.parametrize(
    ("column", "says"), [("spki_sha256", "from as_der"), ("sha1", "needs sha1")]
)
def test_a_column_that_the_table_lacks_is_named(cli, log, column, says):
    cli("run", "--log", log.url, "--from", 0, "--columns", "names")
    assert says in cli("sql", f"SELECT {column} FROM ct", code=2).line


def test_gaps_are_reported(cli, log, fill, place):
    fill(log, f"{place}/ct", (0, 10), (20, 30))
    result = cli("sql", "SELECT count(*) AS n FROM ct", "--table", f"{place}/ct", "--json")
    assert (result.json["rows"], result.json["complete"]) == ([{"n": 20}], False)
    assert "10 entries missing" in result.err


def test_a_damaged_file_is_named(cli, table):
    path = data_files("ct-table")[2]
    path.write_bytes(bytes(path.stat().st_size))
    assert path.name in cli("sql", "SELECT max(sha1) FROM ct", code=1).line


def test_a_missing_table_is_an_error(cli):
    assert "check --table" in cli("sql", "SELECT count(*) FROM ct", code=1).line


def test_a_closed_pipe_ends_it_quietly(spawn, table):
    process = spawn("sql", "SELECT a.sha1 FROM ct a, range(1000000)", "--format", "jsonl")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_long_query_can_be_interrupted(table, monkeypatch):
    client, read = ctingest.Client(), reading.read
    # The table is read only once the query is running.
    monkeypatch.setattr(reading, "read", lambda *each: client.interrupt() or read(*each))
    with pytest.raises(ctingest.Error, match="interrupted"):
        client.sql("SELECT sum(hash(range, sha1)) FROM ct, range(1000000000000)")


@pytest.mark.parametrize("catalog", [None, "sqlite:///catalog.db"])
def test_an_earlier_version(cli, log, fill, monkeypatch, catalog):
    if catalog:
        monkeypatch.setenv("CTINGEST_CATALOG", catalog)
    fill(log, "ct-table", (0, 5))
    version = delta("ct-table").version()
    fill(log, "ct-table", (5, 40))
    cli("optimize")
    at, client = ("--at-version", version), ctingest.Client()
    assert sql("SELECT count(*) AS n FROM ct", at_version=version) == [{"n": 5}]
    assert len(client.read(at_version=version).read_all()) == 5
    assert len(cli("search", "*", *at, "--json").json["results"]) == 5
    assert sql("SELECT count(*) AS n FROM ct") == [{"n": 40}]
    assert "has no version 99" in cli("sql", "SELECT 1", "--at-version", 99, code=2).line
    cli("optimize", "--vacuum", "--retention", 0)
    assert "can no longer be read" in cli("sql", "FROM ct", *at, code=1).line


def test_values_that_json_or_arrow_lack_are_printed_exactly(cli, table):
    expected = {
        "INTERVAL '63.5 seconds'": "PT63.5S",
        "[INTERVAL '1 month 2 days 1 minute']": ["P1M2DT60S"],
        f"{2**128 - 1}::UHUGEINT": str(2**128 - 1),
        f"{2**100}::HUGEINT": 2**100,
        "12::BIGNUM": "12",
        "'101'::BIT": "101",
        "'12:00:00+02'::TIMETZ": "12:00:00+02",
        "1.10": 1.1,
        "12345678901234567890.123456789::DECIMAL(38, 9)": "12345678901234567890.123456789",
        "{'a': 1 / 0}": {"a": "inf"},
        "'nan'::DOUBLE": "nan",
    }
    (row,) = cli("sql", f"SELECT {', '.join(expected)}", "--json").json["rows"]
    assert list(row.values()) == list(expected.values())


def test_a_cast_to_text_keeps_the_order_and_the_names(table):
    query = "SELECT cert_index::UHUGEINT a, 2 a, 3 a_ FROM ct ORDER BY cert_index DESC"
    assert sql(query) == [{"a": str(n), "a__": 2, "a_": 3} for n in range(19, -1, -1)]


def test_a_query_that_is_not_utf8_is_refused(table):
    with pytest.raises(ctingest.UsageError, match="UTF-8"):
        sql("SELECT '\udcff'")


def test_running_out_of_memory_is_one_short_line(cli, table, monkeypatch):
    monkeypatch.setattr("ctingest_sql.query._MEMORY_LIMIT", "20MB")
    line = cli("sql", "SELECT list(range) FROM range(100000000)", code=1).line
    assert line.startswith("error: the query needs too much memory; select fewer")


def test_large_rows_become_python_objects_a_few_at_a_time():
    batch = pa.record_batch({"text": ["x" * 600_000] * 8 + [""], "n": [0] * 8 + [2**62]})
    batch = batch.set_column(1, "n", batch["n"].cast(pa.timestamp("s")))
    # The last row cannot be converted, so the first comes only if they are converted apart.
    assert len(next(formats.records([batch]))["text"]) == 600_000
