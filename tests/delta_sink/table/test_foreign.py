"""Tables that certstream-server-rust wrote."""

import base64

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tests.support.commands import asked
from tests.support.tables import indexes, keys, rows, write_foreign


@pytest.mark.parametrize("base64_der", [False, True])
def test_a_foreign_table_is_planned_filled_and_merged(cli, serve, strategy, base64_der):
    one, other = serve(40), serve(300, tiled=True)
    spelt = one.url.replace("http://127.0.0.1", "http://LocalHost") + "/"
    write_foreign(
        "ct", keys(spelt, [0, 1, 1, 9]) + keys(other.url, [5, 290]), base64_der=base64_der
    )
    write_foreign("ct", keys(spelt, [9, 10, 20]) + keys(other.url, [7]), base64_der=base64_der)
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [
        (6, 7),
        (8, 290),
        (2, 9),
        (11, 20),
    ]

    cli("run", "--table", "ct", "--staging-path", "stg")
    assert asked(one) == list(range(2, 20))  # both gaps, by one request
    assert asked(other) == list(range(300)), "each tile is fetched once"
    assert DeltaTable("stg").schema() == DeltaTable("ct").schema()

    # Meanwhile the live service stores one of the staged entries, under the day of its download.
    write_foreign("ct", keys(spelt, [4]), base64_der=base64_der)
    merged = cli("merge", "--staging-path", "stg", "--strategy", strategy, "--json")
    assert merged.merged == (298, 1)
    assert indexes("ct", spelt) == sorted([*range(21), 1, 9])
    assert indexes("ct", other.url) == list(range(5, 291))
    as_der = next(
        r["as_der"] for r in rows("ct") if (r["source_url"], r["cert_index"]) == (spelt, 2)
    )
    entry = one.entries[2]
    assert (base64.b64decode(as_der) if base64_der else as_der) in (
        entry.precertificate or entry.leaf
    )


def test_a_direct_run_keeps_the_tables_spelling_and_types(cli, log):
    write_foreign("ct", keys(log.url + "/", [0, 5]), base64_der=True)
    cli("run", "--log", log.url, "--from", 0, "--table", "ct")
    assert indexes("ct", log.url + "/") == list(range(40))
    assert all(base64.b64decode(row["as_der"], validate=True) for row in rows("ct"))


def test_staged_rows_take_mains_spelling_and_types(cli, log, fill, strategy):
    write_foreign("ct", keys(log.url + "/", [0, 5]), base64_der=True)
    fill(log, "stg", (0, 10), (20, 30))
    staged = {row["cert_index"]: row["as_der"] for row in rows("stg")}
    cli("merge", "--staging-path", "stg", "--table", "ct", "--strategy", strategy)
    assert indexes("ct", log.url + "/") == indexes("ct") == list(staged)
    assert base64.b64decode(rows("ct")[-1]["as_der"]) == staged[29]


def test_base64_in_staging_is_decoded_for_a_main_table_of_bytes(cli, log, fill):
    fill(log, "ct", (0, 5))
    write_foreign("stg", keys(log.url, [7]), base64_der=True)
    cli("merge", "--staging-path", "stg", "--table", "ct")
    assert rows("ct")[-1]["as_der"] == b"der"


def test_keys_repeated_within_staging_are_inserted_once(cli, strategy):
    url, other = "https://ct.example/it's", "https://ct.example/other"
    write_foreign("stg", keys(url, [1, 1, 2]) + keys(url + "/", [2, 3]) + keys(other, [1]))
    write_foreign("stg", keys(url, [3, 4]))
    merged = cli(
        "merge", "--staging-path", "stg", "--table", "ct", "--strategy", strategy, "--json"
    )
    assert merged.merged == (5, 3)
    assert indexes("ct") == [1, 2, 3, 4, 1]


def test_a_file_rewritten_by_another_program_is_read_and_not_trusted(cli, log, fill):
    fill(log, "ct", (0, 40))
    DeltaTable("ct").delete("cert_index = 17")
    DeltaTable("ct").optimize.compact()
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(17, 18)]
    assert pa.table(DeltaTable("ct").get_add_actions()).num_rows <= 2
