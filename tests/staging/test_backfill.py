"""The staging workflow, from end to end."""

import json
import signal
from pathlib import Path

import pytest
from deltalake import DeltaTable

from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.factory import locate
from tests.support.commands import Result, asked, contents, write_state
from tests.support.tables import assert_equals_log, data_files, indexes, keys, rows, write_foreign

STAGED = ("--plugin", "staging", "--staging-path", "stg", "--table", "ct")
MERGE = ("merge", "--staging-path", "stg", "--table", "ct", "--json")


def test_staging_is_a_table_of_the_twenty_columns_partitioned_by_date(cli, log):
    cli("run", *STAGED, "--log", log.url, "--from", 0)
    staging = DeltaTable("stg")
    assert [field.name for field in staging.schema().fields] == SCHEMA.names
    assert len(SCHEMA) == 20
    assert not any(field.nullable for field in staging.schema().fields)
    assert staging.metadata().partition_columns == ["seen_date"]


def test_a_staged_catch_up_writes_the_holes_to_staging_and_leaves_main_alone(cli, log, fill):
    fill(log, "ct", (10, 12), (15, 17))
    before = contents("ct")
    result = cli("run", *STAGED, "--json")
    assert (result.json["planned"], result.json["written"]) == (3, 3)
    assert indexes("stg") == asked(log) == [12, 13, 14]
    assert contents("ct") == before


def test_a_staged_historical_run_writes_all_that_main_lacks(cli, log, fill):
    fill(log, "ct", (10, 30))
    cli("run", *STAGED, "--from", 5)
    assert indexes("stg") == [*range(5, 10), *range(30, 40)]
    assert indexes("ct") == list(range(10, 30))


def test_a_staging_path_alone_means_the_same(cli, log):
    cli("run", "--staging-path", "stg", "--table", "ct", "--log", log.url, "--from", 0)
    assert indexes("stg") == list(range(40))
    assert not Path("ct").exists()


def test_the_staging_plugin_without_a_path_is_a_usage_error(cli):
    assert "--staging-path" in cli("run", "--plugin", "staging", code=2).line


def test_a_second_staged_run_fetches_nothing_twice(cli, log):
    cli("run", *STAGED, "--log", log.url, "--from", 0, "--to", 25)
    assert cli("run", *STAGED, "--from", 0, "--json").json["planned"] == 15
    assert cli("run", *STAGED, "--from", 0, "--json").json["planned"] == 0
    assert asked(log) == list(range(40))


def test_a_staged_run_stops_at_the_live_services_ceiling(cli, log, fill):
    fill(log, "ct", (10, 13))
    fill(log, "stg", (13, 15), (25, 26))
    write_state(**{log.url: 20})
    result = cli("run", *STAGED)
    assert asked(log) == list(range(15, 20))
    assert "set by the state file" in result.err


def test_without_staging_a_run_writes_main(cli, log):
    cli("run", "--log", log.url, "--from", 0, "--table", "ct")
    assert_equals_log("ct", log)
    assert [path.name for path in Path().iterdir()] == ["ct"]


def test_merge_inserts_what_main_lacks_and_skips_the_rest(cli, log, fill, strategy):
    write_foreign("ct", keys(log.url, [*range(10), 20, 21]))
    fill(log, "stg", (0, 5), (8, 25), (30, 40))
    result = cli(*MERGE, "--strategy", strategy)
    assert result.merged == (23, 9)
    assert "23 rows inserted, 9 skipped" in result.err
    assert indexes("ct") == [*range(25), *range(30, 40)]
    untouched = [row["cert_index"] for row in rows("ct") if row["sha1"] == "foreign"]
    assert untouched == [*range(10), 20, 21]
    assert not Path("stg").exists()


def test_one_index_in_two_logs_is_two_rows(cli, serve, fill, strategy):
    one, other = serve(10), serve(10)
    fill(one, "ct", (0, 10))
    fill(other, "stg", (0, 10))
    assert cli(*MERGE, "--strategy", strategy).merged == (10, 0)
    assert_equals_log("ct", one)
    assert_equals_log("ct", other)


def test_merging_the_same_rows_again_changes_nothing(cli, log, fill, strategy):
    fill(log, "stg", (0, 40))
    cli(*MERGE, "--strategy", strategy)
    merged, version = rows("ct"), DeltaTable("ct").version()
    fill(log, "stg", (0, 40))
    assert cli(*MERGE, "--strategy", strategy).merged == (0, 40)
    assert (rows("ct"), DeltaTable("ct").version()) == (merged, version)


def test_a_missing_staging_table_is_nothing_to_merge(cli):
    result = cli(*MERGE)
    assert result.merged == (0, 0)
    assert "Nothing to merge" in result.err
    assert not list(Path().iterdir())


def test_an_empty_staging_table_is_nothing_to_merge(cli):
    DeltaTable.create("stg", SCHEMA, partition_by=["seen_date"])
    assert "Nothing to merge" in cli(*MERGE).err
    assert not list(Path().iterdir())


def test_a_missing_main_table_is_created(cli, log, strategy):
    cli("run", *STAGED, "--log", log.url, "--from", 0)
    assert cli(*MERGE, "--strategy", strategy).merged == (40, 0)
    assert_equals_log("ct", log)
    assert "ctingest.mainTable" not in DeltaTable("ct").metadata().configuration


def test_a_failed_merge_leaves_staging_intact_for_another_try(cli, log, fill, strategy):
    write_foreign("ct", keys(log.url, [100]))
    fill(log, "stg", (0, 40))
    staged = rows("stg")
    obstacle = Path("ct", data_files("stg")[-1].parent.name)
    obstacle.write_text("a file where the partition's folder has to go")
    assert "/ct" in cli(*MERGE, "--strategy", strategy, code=1).json["error"]
    assert rows("stg") == staged
    obstacle.unlink()
    assert sum(cli(*MERGE, "--strategy", strategy).merged) == 40
    assert indexes("ct") == [*range(40), 100]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_merge_leaves_staging_intact(cli, spawn, log, fill, stop):
    fill(log, "stg", (0, 40))
    staged = rows("stg")
    # Holding main's lock keeps the merge from its first write until the signal has arrived.
    with locate("ct").lock("writers"):
        merge = spawn(*MERGE)
        assert "Merging" in merge.stderr.readline()
        merge.send_signal(stop)
        assert "Stopping" in merge.stderr.readline()
    result = Result.of(merge)
    assert result.code == 1
    assert "interrupted" in json.loads(result.out)["error"]
    assert rows("stg") == staged
    cli(*MERGE)
    assert_equals_log("ct", log)


def test_merge_without_a_staging_path_is_a_usage_error(cli):
    assert "--staging-path" in cli("merge", "--table", "ct", code=2).line
