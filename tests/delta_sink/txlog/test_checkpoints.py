"""What a checkpoint says of each file, and the pointer to the latest one."""

from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctingest import Error
from ctingest_delta_sink.sink import DeltaSink
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from tests.delta_sink.readers import chdb_indexes
from tests.support.tables import delta, forget_commits, indexes, keys, write_foreign

URL = "https://log.example"
LOG = Path("ct/_delta_log")
CATALOG = ("--catalog", "sqlite:///c.db")
AS_STRUCT = {"delta.checkpoint.writeStatsAsStruct": "true"}
ONLY_STRUCT = AS_STRUCT | {"delta.checkpoint.writeStatsAsJson": "false"}
KEYS = pa.schema({"source_url": pa.string(), "cert_index": pa.int64()})


def latest_checkpoint():
    return max(LOG.glob("*.checkpoint.parquet"))


def statistics():
    """What deltalake knows of each file, by its path."""
    actions = pa.table(delta("ct").get_add_actions(flatten=True)).to_pylist()
    return {action["path"]: action for action in actions}


@pytest.mark.parametrize("catalog", [(), CATALOG], ids=["plain", "catalog"])
@pytest.mark.parametrize("later", ["struct", "json", "json, after Spark's times"])
def test_statistics_that_were_stored_as_a_struct_are_kept(cli, log, catalog, later):
    write_foreign("ct", keys(URL, [1, 3]))
    delta("ct").alter.set_table_properties(ONLY_STRUCT | {"delta.checkpointInterval": "1"})
    forget_commits("ct", before=1)
    theirs, before = pq.read_table(latest_checkpoint()), statistics()
    assert [(file["num_records"], file["max.seen"].day) for file in before.values()] == [(2, 9)]
    if "Spark" in later:
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(theirs, latest_checkpoint(), **options)
    if later != "struct":
        swapped = dict(zip(ONLY_STRUCT, ("false", "true"), strict=True))
        delta("ct").alter.set_table_properties(swapped)
        (LOG / f"{2:020}.checkpoint.parquet").unlink()  # It has the statistics as JSON.
        (LOG / "_last_checkpoint").unlink()
    if catalog:
        cli("catalog", "import", "--table", "ct", *catalog)
    cli("run", "--table", "ct", "--log", log.url, "--from", 0, "--to", 5, *catalog)
    ours = pq.read_table(latest_checkpoint())
    assert int(latest_checkpoint().name[:20]) >= 2 + (later != "struct")
    wanted = {"stats_parsed", "partitionValues_parsed"} if later == "struct" else {"stats"}
    assert {name for name in ours["add"].type.names if "stats" in name or "_" in name} == wanted
    assert {path: statistics()[path] for path in before} == before
    assert [file["num_records"] > 0 for file in statistics().values()] == [True] * 3
    assert chdb_indexes("ct", "cert_index >= 3 AND seen > '2020-01-01'") == [3, 3, 4]
    cli("gaps", "--table", "ct", "--log", log.url, "--to", 5, "--check", *catalog)


def test_a_statistic_that_does_not_fit_its_column_is_left_out_of_the_struct(cli, log):
    write_foreign("ct", keys(URL, [1, 3]))
    first = LOG / f"{0:020}.json"
    first.write_text(first.read_text().replace("2026-06-09T00:00:00Z", "+292278994-08-17"))
    delta("ct").alter.set_table_properties(AS_STRUCT | {"delta.checkpointInterval": "1"})
    cli("run", "--table", "ct", "--log", log.url, "--from", 0, "--to", 1)
    adds = pq.read_table(latest_checkpoint())["add"].drop_null().to_pylist()
    (least,) = (add["stats_parsed"]["minValues"] for add in adds if "part-" in add["path"])
    assert (least["seen"], least["cert_index"]) == (None, 1)


@pytest.fixture
def append():
    """Commit one row at a time from a sink that stays open, as a follower's does."""
    with closing(DeltaSink(OpenTable(locate("ct"), KEYS), None, KEYS)) as sink:
        writer = sink.writer()
        delta("ct").alter.set_table_properties({"delta.checkpointInterval": "3"})

        def append(index):
            sink.commit([writer.write(pa.table([[URL], [index]], schema=KEYS))])

        append(0)
        append(1)
        yield append


def test_a_writer_mends_a_pointer_to_a_checkpoint_that_is_gone(append):
    latest_checkpoint().unlink()
    append(2)
    assert indexes("ct") == chdb_indexes("ct") == [0, 1, 2]


def test_a_writer_stops_if_the_commits_before_that_checkpoint_are_gone_too(append):
    latest_checkpoint().unlink()
    (LOG / f"{0:020}.json").unlink()
    with pytest.raises(Error, match="is damaged"):
        append(2)
    assert not (LOG / f"{4:020}.json").exists()


def test_a_mirror_reports_that_its_last_checkpoint_is_gone(cli, log):
    run = ("run", "--table", "ct", "--log", log.url, "--from", 0, *CATALOG)
    cli(*run, "--to", 1, "--checkpoint-every", 1)
    latest_checkpoint().unlink()
    assert (
        "reconcile --rebuild" in cli(*run, "--to", 2, "--checkpoint-every", 9, "--drain", 0.5).err
    )
    cli("catalog", "reconcile", "--rebuild", *CATALOG)
    assert indexes("ct") == [0, 1]
