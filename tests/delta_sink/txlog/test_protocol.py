"""What other writers may put in a Delta log."""

import json
import math
import os
import time
from pathlib import Path

import pytest

from ctingest_delta_sink.txlog.checkpoints import seconds_in
from tests.support.tables import data_files, delta, indexes, keys, write_foreign

URL = "https://log.example"


def commit(table, action):
    Path(table, f"_delta_log/{delta(table).version() + 1:020}.json").write_text(json.dumps(action))


def test_a_writer_feature_stops_only_writing(cli, log, fill):
    fill(log, "ct-table", (0, 10), (20, 30))
    features = {"minWriterVersion": 7, "writerFeatures": ["rowTracking"]}
    commit("ct-table", {"protocol": {"minReaderVersion": 1, **features}})
    assert cli("gaps", "--json").spans("gaps") == [(10, 20)]
    assert cli("search", "*", "--json").json["results"]
    assert cli("verify", "--json").json["verified"] == 20
    cli("run", "--staging-path", "stg")
    for words in (
        ["run"],
        ["optimize"],
        ["merge", "--staging-path", "stg"],
        ["catalog", "import", "--table", "ct-table", "--catalog", "sqlite:///c.db"],
    ):
        assert "does not write (rowTracking)" in cli(*words, code=1).line


def test_a_reader_feature_stops_reading(cli):
    write_foreign("ct-table", keys(URL, [1]))
    features = dict.fromkeys(("readerFeatures", "writerFeatures"), ("deletionVectors",))
    commit("ct-table", {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert "does not read (deletionVectors)" in cli("gaps", code=1).line


def test_a_refusal_names_every_feature_to_drop(cli):
    write_foreign("ct-table", keys(URL, [1]))
    features = {"readerFeatures": ["deletionVectors"]}
    features["writerFeatures"] = ["deletionVectors", "rowTracking"]
    commit("ct-table", {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert "drop them (and for writing, rowTracking too)" in cli("gaps", code=1).line


def protect_before(version):
    """As `ALTER TABLE DROP FEATURE` leaves a table."""
    name = "delta.requireCheckpointProtectionBeforeVersion"
    delta("ct-table").alter.set_table_properties({name: str(version)}, raise_if_not_exists=False)
    features = {"minWriterVersion": 7, "writerFeatures": ["checkpointProtection"]}
    commit("ct-table", {"protocol": {"minReaderVersion": 1, **features}})


def test_a_table_that_has_dropped_a_feature_can_be_written(cli, log, fill, strategy):
    fill(log, "ct-table", (0, 10))
    protect_before(2)
    fill(log, "ct-table", (10, 20))
    fill(log, "stg", (15, 40))
    cli("merge", "--staging-path", "stg", "--strategy", strategy)
    cli("optimize", "--vacuum")
    cli("catalog", "import", "--table", "ct-table", "--catalog", "sqlite:///c.db")
    assert indexes("ct-table") == list(range(40))


def test_protected_history_expires_only_all_at_once(cli, log, fill):
    def commits_after_vacuum():
        cli("optimize")
        for path in Path("ct-table/_delta_log").iterdir():
            os.utime(path, (0, 0))
        cli("optimize", "--vacuum")
        return sorted(int(path.stem) for path in Path("ct-table/_delta_log").glob("*.json"))

    fill(log, "ct-table", (0, 10))
    protect_before(4)
    assert commits_after_vacuum() == [0, 1, 2, 3]
    fill(log, "ct-table", (10, 20))
    assert commits_after_vacuum() == [delta("ct-table").version()]


@pytest.mark.parametrize("catalog", [(), ("--catalog", "sqlite:///c.db")], ids=["plain", "catalog"])
def test_no_row_is_removed_from_an_append_only_table(cli, log, fill, catalog):
    fill(log, "ct-table", (0, 10), (10, 20))
    delta("ct-table").update({"seen": "'2020-01-01T00:00:00Z'"}, predicate="cert_index = 7")
    delta("ct-table").alter.set_table_properties({"delta.appendOnly": "true"})
    if catalog:
        cli("catalog", "import", "--table", "ct-table", *catalog)
    files = data_files("ct-table")
    assert "delta.appendOnly" in cli("verify", "--repair", *catalog, code=1).err
    assert data_files("ct-table") == files
    cli("run", "--from", 0, *catalog)
    cli("optimize", *catalog)
    assert indexes("ct-table") == list(range(40))


@pytest.mark.parametrize("prefix", ["", "file:", "file://", "file://localhost"])
def test_a_commit_may_name_a_file_by_an_absolute_path(cli, prefix):
    write_foreign("ct-table", keys(URL, [1, 3]))
    first = Path(f"ct-table/_delta_log/{0:020}.json")
    first.write_text(
        first.read_text().replace('"path":"', f'"path":"{prefix}{os.getcwd()}/ct-table/')
    )
    assert cli("gaps", "--json").spans("gaps") == [(2, 3)]
    assert cli("optimize", "--vacuum", "--retention", "0s", "--json").json["vacuumed"] == 1
    assert indexes("ct-table") == [1, 3]


@pytest.mark.parametrize("by", ["run", "merge"])
def test_deltalake_deletes_no_log_file(cli, log, fill, by):
    fill(log, "ct", (0, 1))
    delta("ct").alter.set_table_properties({"delta.checkpointInterval": "2"})
    fill(log, "ct", (1, 2), (2, 3))
    old, long_ago = sorted(Path("ct/_delta_log").glob("0*")), time.time() - 40 * 86_400
    for path in old:
        os.utime(path, (long_ago, long_ago))
    for start in (3, 4):
        fill(log, "ct" if by == "run" else "stg", (start, start + 1))
        cli("merge", "--table", "ct", "--staging-path", "stg", "--strategy", "merge-into")
    assert [path for path in old if not path.exists()] == []


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("interval 1 week 2 days", 9 * 86_400),
        ("INTERVAL 30 DAYS", 30 * 86_400),
        ("2 hours 500 milliseconds", 7200.5),
        (None, 0),
        ("interval", math.inf),
        ("interval 1 month", math.inf),
        ("interval -1 day", math.inf),
    ],
)
def test_a_retention_property(text, seconds):
    assert seconds_in(text) == seconds
