import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from ctingest import Error
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.local import LocalStore
from ctingest_demo.server import Reply
from tests.support.commands import Result, contents
from tests.support.tables import assert_equals_log, data_files, indexes, keys, rows, write_foreign


def before_first_page(log, action):
    """Do something after a run has planned and before it can commit."""
    pending = [action]

    def fault(request, _):
        if request.kind == "entries" and pending:
            pending.pop()()

    log.fault = fault


def test_each_file_is_one_log_and_one_date_in_order(cli, serve):
    logs = [serve(600, page_size=70), serve(600, tiled=True)]
    cli("run", "--log", logs[0].url, "--log", logs[1].url, "--from", 0, "--table", "ct")
    assert {path.parent.name[10:] for path in data_files("ct")} == {"2026-04-30", "2026-05-01"}
    sparse = 0
    for path in data_files("ct"):
        file = pq.ParquetFile(path).read()
        found = file["cert_index"].to_pylist()
        assert found == sorted(set(found))
        assert len(set(file["source_url"].to_pylist())) == 1
        assert {str(seen.date()) for seen in file["seen"].to_pylist()} == {path.parent.name[10:]}
        assert file.schema.field("chain").type == pa.list_(pa.string())
        sparse += found[-1] - found[0] >= len(found)
    assert sparse, "timestamps run out of order, so the files at midnight have holes"


def test_planning_reads_no_row_of_our_files_and_sees_into_sparse_ones(
    cli, serve, fill, monkeypatch
):
    log = serve(600)
    fill(log, "ct", (0, 600))
    lost = {
        row["cert_index"] for row in rows("ct", "seen_date") if row["seen_date"] == "2026-05-01"
    }
    DeltaTable("ct").delete("seen_date = '2026-05-01'")
    monkeypatch.setattr("ctingest_delta_sink.files.inspection.scan_keys", None)
    found = cli("gaps", "--table", "ct", "--from", 0, "--json").spans("gaps")
    assert {index for span in found for index in range(*span)} == lost
    assert len(found) > 1


def test_other_readers_can_filter_on_any_column(log, fill):
    fill(log, "ct", (0, 40))
    row = rows("ct")[7]
    predicate = f"sha256 = '{row['sha256']}' AND source_url = '{log.url}' AND cert_index = 7"
    assert len(log.url) > 64
    assert pa.table(DeltaTable("ct").scan(predicate=predicate).read_all()).to_pylist() == [row]


def test_planning_survives_a_checkpoint(cli, log, fill):
    fill(log, "ct", (0, 10), (20, 30))
    DeltaTable("ct").create_checkpoint()
    for version in range(2):
        Path(f"ct/_delta_log/{version:020}.json").unlink()
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(10, 20)]


def test_keys_that_land_during_a_run_are_not_added_again(cli, log):
    before_first_page(
        log, lambda: write_foreign("ct", keys(log.url + "/", [3, 4, 30]), nullable=False)
    )
    result = cli("run", "--log", log.url, "--from", 0, "--table", "ct", "--json")
    assert (result.json["planned"], result.json["written"], result.json["missing"]) == (40, 37, [])
    assert sorted(indexes("ct")) == list(range(40))
    assert len(data_files("ct")) == len(DeltaTable("ct").file_uris())


@pytest.mark.parametrize("mishap", ["lost the race", "landed", "nothing stored"])
def test_a_commit_that_raises_is_settled_by_reading_the_table(cli, log, monkeypatch, mishap):
    commit = LocalStore.create

    def once(*args):
        monkeypatch.setattr(LocalStore, "create", commit)
        if mishap == "lost the race":
            write_foreign("ct", keys(log.url, [5]), nullable=False)
        if mishap != "nothing stored":
            commit(*args)
        raise Error("the connection dropped", remedy="try again")

    monkeypatch.setattr(LocalStore, "create", once)
    result = cli("run", "--log", log.url, "--from", 0, "--table", "ct", "--json", code=None)
    expected = {"lost the race": (0, 39, 40), "landed": (0, 40, 40), "nothing stored": (1, 0, 0)}
    assert (result.code, result.json["written"], len(indexes("ct"))) == expected[mishap]
    assert len(data_files("ct")) == len(DeltaTable("ct").file_uris())


def test_a_table_replaced_during_a_run_is_not_committed_to(cli, log):
    def replace():
        shutil.rmtree("ct")
        write_foreign("ct", keys("https://other.example", [1]))

    before_first_page(log, replace)
    assert "was replaced" in cli("run", "--log", log.url, "--from", 0, "--table", "ct", code=1).err
    assert indexes("ct") == [1]


def test_racing_runs_of_one_range_store_each_entry_once(spawn, serve):
    log = serve(1500, page_size=100)
    log.fault = lambda request, reply: Reply(reply.body, delay=0.1)
    command = ("run", "--log", log.url, "--from", 0, "--table", "ct", "--json")
    results = [Result.of(run) for run in [spawn(*command) for _ in range(3)]]
    assert [result.code for result in results] == [0, 0, 0]
    assert sum(result.json["written"] for result in results) == 1500
    assert_equals_log("ct", log)


@pytest.mark.parametrize("name", ["a b#c?d", "é'\"[x]*", "100%^", "deep/er/still"])
def test_a_path_is_taken_as_it_is_written(cli, log, name):
    cli("run", "--log", log.url, "--from", 20, "--table", name)
    cli("run", "--from", 0, "--table", Path(name).absolute().as_uri(), "--staging-path", name + "2")
    cli("merge", "--staging-path", name + "2", "--strategy", "merge-into")
    assert_equals_log(name, log)


@pytest.mark.parametrize(
    "uri", ["gs://bucket/ct", "s3://", "file://host/ct", "a%20b", "a|b", "a\\b"]
)
def test_a_place_that_cannot_hold_a_table_is_refused(cli, uri):
    assert uri in cli("gaps", "--table", uri, code=2).line


@pytest.mark.parametrize("table", ["file", "file/ct", "/proc/ct", "read-only/ct"])
def test_a_path_that_cannot_be_written_is_one_line(cli, log, table):
    Path("file").write_text("mine")
    Path("read-only").mkdir(mode=0o555)
    if table == "read-only/ct" and os.geteuid() == 0:
        table = "/sys/ct"  # root may write anywhere else
    assert table in cli("run", "--log", log.url, "--from", 0, "--table", table, code=1).line
    assert contents() == {Path("file"): b"mine"}
    assert not any(request.kind == "entries" for request in log.requests)


def altered(name, field):
    position = SCHEMA.get_field_index(name)
    return SCHEMA.set(position, field) if field else SCHEMA.remove(position)


@pytest.mark.parametrize(
    ("schema", "partition", "says"),
    [
        (altered("cert_index", None), "seen_date", "cert_index is missing"),
        (
            altered("is_ca", pa.field("is_ca", pa.string())),
            "seen_date",
            "is_ca is string, not boolean",
        ),
        (
            altered("chain", pa.field("chain", pa.list_(pa.binary()))),
            "seen_date",
            "chain is array of binary",
        ),
        (SCHEMA, "source_name", "partitioned by source_name"),
    ],
)
def test_a_table_with_another_schema_is_refused_naming_the_columns(
    cli, log, schema, partition, says
):
    write_deltalake("other", schema.empty_table(), partition_by=[partition])
    before = contents()
    assert says in cli("run", "--log", log.url, "--from", 0, "--table", "other", code=1).line
    assert says in cli("merge", "--staging-path", "other", "--table", "ct", code=1).line
    assert contents() == before


def test_columns_may_be_in_any_order(cli, log, fill):
    write_deltalake("ct", pa.schema(reversed(list(SCHEMA))).empty_table(), partition_by="seen_date")
    fill(log, "ct", (0, 40))
    assert_equals_log("ct", log)


def test_an_unknown_column_that_may_not_be_null_stops_writing(cli, log):
    schema = SCHEMA.append(pa.field("note", pa.string(), nullable=False))
    write_deltalake("ct-table", schema.empty_table(), partition_by="seen_date")
    before = contents()
    assert "lacks note" in cli("run", "--log", log.url, "--from", 0, code=2).line
    assert contents() == before


def test_a_table_whose_rules_our_commits_would_bypass_is_refused(cli, log, fill):
    fill(log, "ct", (0, 5))
    DeltaTable("ct").alter.add_constraint({"small": "cert_index < 10"})
    assert "delta.constraints.small" in cli("run", "--from", 0, "--table", "ct", code=1).line


def test_a_table_from_a_newer_release_is_refused(cli, log, fill):
    fill(log, "ct", (0, 5))
    first = Path(f"ct/_delta_log/{0:020}.json")
    first.write_text(first.read_text().replace('"ctingest.format":"1"', '"ctingest.format":"3"'))
    assert "upgrade ctingest" in cli("gaps", "--table", "ct", code=1).line


DAMAGE = {
    "torn commit": lambda: Path(f"ct/_delta_log/{2:020}.json").write_text(
        json.dumps({"add": {}})[:-3]
    ),
    "empty commit": lambda: os.truncate(f"ct/_delta_log/{1:020}.json", 0),
    "lost commit": lambda: Path(f"ct/_delta_log/{1:020}.json").unlink(),
    "lost log": lambda: shutil.rmtree("ct/_delta_log"),
    "lost data file": lambda: data_files("ct")[0].unlink(),
    "cut data file": lambda: os.truncate(data_files("ct")[0], 100),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_one_line_and_is_left_as_it_is(cli, filled, damage):
    log = filled(40, (0, 10), (20, 30))
    DAMAGE[damage]()
    before = contents()
    for command in ("run", "gaps"):
        line = cli(command, "--log", log.url, "--from", 0, "--table", "ct", code=1).line
        assert "from a backup" in line
        assert len(line) < 700
    assert contents() == before


def test_the_remedy_for_a_torn_commit_works(cli, filled):
    log = filled(40, (0, 10), (20, 30))
    DAMAGE["torn commit"]()
    assert f"_delta_log/{2:020}.json, is torn" in cli("gaps", "--table", "ct", code=1).line
    Path(f"ct/_delta_log/{2:020}.json").unlink()
    cli("run", "--from", 0, "--table", "ct")
    assert_equals_log("ct", log)


def test_the_remedy_for_a_lost_data_file_works(cli, log, fill):
    fill(log, "ct", (0, 40))
    DAMAGE["lost data file"]()
    DeltaTable("ct").repair()
    cli("run", "--log", log.url, "--from", 0, "--table", "ct")
    assert_equals_log("ct", log)
